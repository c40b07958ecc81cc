"""How well and how fast scans are aligned, beside a SimpleITK baseline (pip install SimpleITK).

OMP_NUM_THREADS=1 python -m benchmarks.alignment ANATOMY [--scans 50] [--seed 500000]
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from benchmarks import dat_scans
from pdlightning.inference.dat.align import align
from pdlightning.inference.dat.measures import binding_ratios
from pdlightning.inference.errors import InputError
from pdlightning.inference.io import Scan, read_scan

MAIN_RATIOS = ["putamen_left", "putamen_right", "caudate_left", "caudate_right"]


def ours(file):
    aligned = align(read_scan(file))
    assert aligned.voxels.any()
    return aligned


class Baseline:
    """A similarity transform by mutual information. Its template has the simulation's own anatomy."""

    def __init__(self, anatomy):
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
        site, rng = dat_scans.SITES["fine"], np.random.default_rng(0)
        picture = dat_scans.activity(anatomy, site, rng, 0, np.zeros(3))[0]
        corner = np.array([before for before, _ in dat_scans.PAD])
        self.template = sitk.GetImageFromArray(picture[tuple(map(slice, corner, corner + (91, 109, 91)))])
        self.template.SetSpacing([dat_scans.MM] * 3)
        self.centre = dat_scans.anatomy(anatomy)["centre"] - dat_scans.MM * corner

    def __call__(self, file):
        scan = sitk.ReadImage(str(file), sitk.sitkFloat32)
        moments = sitk.CenteredTransformInitializerFilter.MOMENTS
        transform = sitk.CenteredTransformInitializer(
            self.template, scan, sitk.Similarity3DTransform(), moments
        )
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsMattesMutualInformation(32)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(0.2, seed=1)
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.01, 100)
        method.SetOptimizerScalesFromPhysicalShift()
        method.SetShrinkFactorsPerLevel([4, 2])
        method.SetSmoothingSigmasPerLevel([4, 2])
        method.SetInitialTransform(transform)
        method.Execute(self.template, scan)
        sitk.Resample(scan, self.template, transform)
        rotation = np.reshape(transform.GetMatrix(), (3, 3))[::-1, ::-1] / transform.GetScale()
        return rotation, np.array(transform.TransformPoint(self.centre[::-1].tolist()))[::-1]


def errors(truth, rotation, centre):
    degrees = np.degrees(Rotation.from_matrix(truth.rotation.T @ rotation).magnitude())
    return {"mm": np.linalg.norm(centre - truth.centre), "degrees": degrees}


def rows_for(anatomy, arguments, file):
    baseline = Baseline(anatomy)
    for number, (name, site) in enumerate(dat_scans.SITES.items()):
        share = 5 if name == "wide" else 1  # its scans take long to simulate
        for index in range(arguments.scans // share):
            truth = dat_scans.simulate(anatomy, site, arguments.seed + 1000 * number + index)
            dat_scans.save_nifti(truth.voxels, truth.spacing, file)
            true = min(truth.binding["putamen_left"], truth.binding["putamen_right"])
            row = {"site": name, "true": true, "paired": index < arguments.scans // 4 // share}
            start = time.process_time()
            try:
                aligned = ours(file)
                row["seconds"] = time.process_time() - start
                ratios = binding_ratios(aligned)
                row["measured"] = min(ratios["putamen_left"], ratios["putamen_right"])
                row |= errors(truth, aligned.rotation, aligned.centre)
            except InputError as error:
                print(f"{name} {index}, true binding {true:.1f}: {error}")
            yield row | {"method": "pdlightning"}
            if row["paired"]:
                start = time.process_time()
                pose = baseline(file)
                seconds = time.process_time() - start
                yield row | {"method": "SimpleITK", "seconds": seconds} | errors(truth, *pose)


def summary(rows):
    is_close = (rows["mm"] <= 3) & (rows["degrees"] <= 5)
    return pd.Series(
        {
            "scans": len(rows),
            "within 3 mm and 5°": is_close.sum(),
            "refused": rows["mm"].isna().sum(),
            "beyond 6 mm or 10°": ((rows["mm"] > 6) | (rows["degrees"] > 10)).sum(),
            **{
                f"{how} {unit}": rows[unit].agg(how)
                for unit in ("mm", "degrees")
                for how in ("median", "max")
            },
            "CPU seconds": rows["seconds"].mean(),
            "rank correlation": rows["true"].corr(rows["measured"], method="spearman"),
        }
    )


def answer(voxels, spacing):
    try:
        return align(Scan(voxels, spacing))
    except InputError:
        return None


def refusals(anatomy, seed):
    """Counts the volumes that get an answer, of those that should get none."""
    answered, tried = Counter(), Counter()
    for index in range(24):
        site = list(dat_scans.SITES.values())[index % 7]
        truth = dat_scans.simulate(anatomy, site, seed + index)
        voxels, middle = truth.voxels, int(truth.centre[0] / site.spacing[0])
        spoilt = {
            "upside down": voxels[::-1],
            "back to front": voxels[:, ::-1],
            "cut off": voxels[middle:] if index % 4 < 2 else voxels[: middle + 1],
        }
        cases = [(name, each, site.spacing) for name, each in spoilt.items()]
        for name, each, spacing in [
            *cases,
            *(dat_scans.impostors(anatomy, seed + index) if index < 8 else ()),
        ]:
            tried[name] += 1
            answered[name] += answer(each, spacing) is not None
    return pd.DataFrame({"tried": tried, "answered": answered})


def poses(anatomy, seed):
    """Returns by how much one person's ratios differ from their mean, over four poses and gains."""
    quiet = dat_scans.Site((64, 96, 96), (3.9, 3.9, 3.9), 8, 0)
    for stage in (0, 0.4, 0.7):
        scans = (dat_scans.simulate(anatomy, quiet, seed, stage, pose) for pose in range(4))
        gained = (answer(scan.voxels * 10.0 ** (index - 2), scan.spacing) for index, scan in enumerate(scans))
        ratios = pd.DataFrame(map(binding_ratios, gained))[MAIN_RATIOS]
        yield stage, ratios.mean().min(), (ratios / ratios.mean() - 1).abs().max().max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("anatomy", type=Path, help="The folder with grey, white, putamen and caudate.nii.gz.")
    parser.add_argument("--scans", type=int, default=50, help="For each site.")
    parser.add_argument("--seed", type=int, default=500_000)
    arguments = parser.parse_args()
    anatomy = arguments.anatomy
    fdopa = align(read_scan(anatomy / "fdopa-mean.nii.gz"))  # also builds the template, which isn't timed
    print("F-DOPA:", fdopa, f"tilt {fdopa.tilt:.1f}", pd.Series(binding_ratios(fdopa))[MAIN_RATIOS].to_dict())
    with tempfile.TemporaryDirectory() as folder:
        rows = pd.DataFrame(rows_for(anatomy, arguments, Path(folder, "scan.nii")))
    own = rows[rows["method"] == "pdlightning"]
    print(own[(own["mm"] > 3) | (own["degrees"] > 5)].round(1).to_string())
    tables = [
        own.groupby("site").apply(summary),
        own.groupby(own["true"] < 0.5).apply(summary).rename({True: "advanced", False: "the others"}),
        rows[rows["paired"]].groupby("method").apply(summary).drop(columns="rank correlation"),
        refusals(anatomy, arguments.seed + 50_000),
        pd.DataFrame(poses(anatomy, arguments.seed), columns=["stage", "lowest ratio", "largest deviation"]),
    ]
    for table in tables:
        print(table.round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
