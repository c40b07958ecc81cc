import io
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import matplotlib
import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import pdlightning
from pdlightning.config.loading import load_experiment
from pdlightning.data.cache import load_images, preprocessing_for, with_limits
from pdlightning.data.splits import load_task_cohort
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.io import Scan, read
from pdlightning.inference.preprocess import Preprocessing, preprocess, preprocess_file
from pdlightning.methods.sbr.features import load_measures
from pdlightning.phantoms.clinical import SITES, clinical_scan
from pdlightning.phantoms.dicom import as_nm
from pdlightning.phantoms.writing import Person
from pdlightning.tracking.store import open_store
from pdlightning.training.splitting import stored_splits
from tests.scans import save_dicom, series, volume

COMPRESSION = {
    "model.method": "compression",
    "compression.encoder": "none",
    "compression.classifier": "logistic",
    "compression.inner_folds": 2,
    "outputs.figures": False,
}
SITE = replace(SITES[0], grid=(40, 56, 56))


def save(file, voxels, spacing=SITE.spacing, number=0):
    return save_dicom(as_nm(series(number), np.ascontiguousarray(voxels), spacing), file)


@pytest.fixture(scope="module")
def hospital(built_once):
    """Twelve scans in any pose, with one of them also upside down, and a file of noise."""

    def build(folder):
        for number in range(12):
            group = ["Control", "PD"][number % 2]
            voxels = clinical_scan(Person(number, group, 0), SITE, 1.5)
            save(folder / group / f"{number}.dcm", voxels, number=number)
        save(folder / "PD" / "flipped.dcm", voxels[::-1], number=20)
        save(folder / "Control" / "noise.dcm", volume(0, SITE.grid), number=21)

    return built_once("hospital", build)


def cohort_and_spec(root, **settings):
    experiment = load_experiment({"data.root": root} | {f"data.{k}": v for k, v in settings.items()})
    cohort = load_task_cohort(experiment)[1]
    return cohort, preprocessing_for(experiment, cohort, 32)


@pytest.mark.slow
def test_a_run_leaves_out_what_is_no_scan_and_its_model_refuses_it(hospital, capfd):
    result = pdlightning.train({"data.root": hospital, **COMPRESSION})
    said = " ".join(capfd.readouterr().err.split())
    assert "1 volume (PD 1)" in said and "upside down" in said and "1 volume (Control 1)" in said
    assert len(open_store().table(result.run_id, "split.csv")) == 12
    elsewhere = save("other.dcm", clinical_scan(Person(1, "PD", 0), SITES[1], 1.5, take=1), SITES[1].spacing)
    files = [elsewhere, hospital / "Control" / "0.dcm", hospital / "PD" / "flipped.dcm"]
    answers = pdlightning.load_model(result.run_id).predict(files)
    assert list(answers["prediction"]) == ["PD", "Control", ""] and "upside down" in answers["error"][2]

    # A run that was stored without alignment goes on without it.
    store, experiment = open_store(), load_experiment({"data.root": hospital, **COMPRESSION})
    assert stored_splits(store, store.run(result.run_id), experiment).cohort.aligned
    store.client.delete_tag(result.run_id, "aligned")
    with pytest.raises(UserError, match="2 are new"):
        stored_splits(store, store.run(result.run_id), experiment)


def test_each_scan_is_aligned_once_and_as_a_model_would(hospital, monkeypatch):
    cohort, spec = cohort_and_spec(hospital)
    files = [Path(path) for path in cohort.table["path"][:2]]
    wanted = [preprocess_file(file, spec) for file in files]
    monkeypatch.setattr("pdlightning.inference.dat.align.find_head", None)
    assert np.array_equal(load_images(cohort.table, spec)[:2], wanted)
    means = load_measures(cohort.table)["putamen_worse"].groupby(cohort.table["label"].to_numpy()).mean()
    assert means["PD"] < 0.6 * means["Control"]


def test_inspect_names_what_training_would_leave_out(hospital, cli):
    warnings = cli("inspect", hospital, "--contact-sheet", "sheet.png", "--json").json["warnings"]
    assert any("upside down" in line and "noise.dcm" in line for line in warnings)


def test_named_slices_are_the_files_own_and_bind_a_model_to_their_voxel_size(hospital):
    for number in range(4):
        save(f"tiny/{'AB'[number % 2]}/{number}.dcm", volume(number, (24, 32, 32)), (4.42,) * 3, number)
    _, spec = cohort_and_spec("tiny", slices=[12])
    spec = Preprocessing.from_json(asdict(spec))
    assert preprocess(Scan(volume(9, (24, 32, 32)), (4.4,) * 3), spec).shape == (1, 32, 32)
    with pytest.raises(InputError, match=r"of 2\.2×2\.2×2\.2 mm, not 24×32×32 voxels of 4\.42"):
        preprocess(Scan(volume(9, (24, 32, 32)), (2.2,) * 3), spec)
    with pytest.raises(UserError, match="no usable DaT-SPECT scan"):
        cohort_and_spec("tiny")
    assert cohort_and_spec(hospital, slices=[40, 41], align=True)[1].align


def test_a_model_of_the_first_release_keeps_its_preprocessing():
    stored = {"geometry": "resize", "size": 8, "slices": [3], "large": True, "stack": False}
    spec = Preprocessing.from_json(stored | {"grids": [[6, 10, 8]]})
    assert not spec.align and preprocess(Scan(volume(), (7, 7, 7)), spec).shape == (1, 8, 8)


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(np.uint8(pixels)).save(file, "PNG")
    return file.getvalue()


def test_a_model_of_flat_scans_refuses_other_pictures_and_not_its_own(scans, volumes):
    cohort, spec = cohort_and_spec(scans)
    spec = with_limits(cohort.table.head(6), spec)
    for path in [*cohort.table["path"], next(volumes.rglob("*Reconstructed*.dcm"))]:
        assert preprocess_file(Path(path), spec).any()
    scan, noise = read(cohort.table["path"][0]), np.random.default_rng(0).random((109, 91))
    assert preprocess_file(png(np.dstack([scan] * 3)), spec).any()
    radius = np.hypot(*np.ogrid[-1.2:1.2:109j, -1.2:1.2:91j])
    mri = (radius < 0.85) * (110 + 70 * (gaussian_filter(noise, 2) > 0.5)) + 240 * (abs(radius - 0.97) < 0.04)
    coloured = {name: png(matplotlib.colormaps[name](scan, bytes=True)) for name in ("jet", "hot", "viridis")}
    for source, message in [
        (png(255 * noise), "no head"),
        (png(mri), "MRI"),
        *((each, "colour") for each in coloured.values()),
    ]:
        with pytest.raises(InputError, match=message):
            preprocess_file(source, spec)

    for number, path in enumerate(cohort.table["path"][:4]):
        file = Path("hot", "AB"[number % 2], f"{number}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(png(matplotlib.colormaps["hot"](read(path), bytes=True)))
    cohort, spec = cohort_and_spec("hot")
    assert preprocess_file(coloured["hot"], with_limits(cohort.table, spec)).any()


def test_measure_gives_the_patients_left_in_every_file_orientation():
    voxels = clinical_scan(Person(0, "Control", 0), SITE, 0)
    voxels[..., 31:] = voxels[..., 31:].clip(max=1.4 * np.median(voxels[20, 20:36, 20:36]))
    Path("files").mkdir()
    image = nibabel.Nifti1Image(voxels.T, np.diag([-3.9, -3.9, 3.9, 1]))
    for codes in ("RAS", "LPS", "LAI", "SRP"):
        turn = nibabel.orientations.ornt_transform(*map(nibabel.orientations.axcodes2ornt, ("LPS", codes)))
        nibabel.save(image.as_reoriented(turn), f"files/{codes}.nii")
    save("files/scan.dcm", voxels)
    table = pdlightning.measure("files")
    assert len(table) == 5 and (table["putamen_left"] < 0.7 * table["putamen_right"]).all()
    assert np.ptp(table["putamen_left"]) < 1e-3


def test_measure_writes_rows_and_pictures_and_replaces_no_input(hospital, cli):
    files = [shutil.copy(hospital / name, ".") for name in ("PD/1.dcm", "Control/noise.dcm")]
    for _ in range(2):  # its own earlier results may be replaced
        failure = cli("measure", *files, "-o", "ratios.csv", "--pictures", "regions", code=2)
    assert "1 of 2 inputs got no answer" in failure.err
    table = pd.read_csv("ratios.csv")
    assert list(table.columns[:5]) == [
        "path",
        "putamen_left",
        "putamen_right",
        "caudate_left",
        "caudate_right",
    ]
    assert table["putamen_left"][0] < table["caudate_left"][0] and np.isnan(table["putamen_left"][1])
    assert [file.name for file in Path("regions").iterdir()] == ["0001_1.png"]
    assert "is one of the inputs" in cli("measure", *files, "-o", files[0], code=2).err
    assert cli("measure", files[0], "--json").json[0]["error"] == ""
