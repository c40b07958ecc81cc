"""Which files make a scan, and in which order."""

import gzip
import logging
import shutil
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from pydicom import uid

from pdlightning.config.data import DataConfig
from pdlightning.data.cohort import load_cohort
from pdlightning.inference.errors import InputError
from pdlightning.inference.io import find_inputs, read, read_scan
from pdlightning.inference.io.quiet import quiet_decoders
from pdlightning.phantoms.dicom import item
from tests.scans import nifti, nm, save_dicom, series, volume

VOXELS = volume()
TIMES = np.stack([volume(seed, (3, 6, 5)) + np.int16(seed) for seed in range(4)])
JUMBLED = np.random.default_rng(1).permutation(12).reshape(4, 3) + 1


def save_slice(path, plane, z, modality, series_uid, number, **tags):
    dataset = series().dataset(uid.MRImageStorage, modality, instance=1)
    dataset.set_pixel_data(plane, "MONOCHROME2", 16)
    for keyword in ("AcquisitionTime", "ContentTime"):
        dataset.pop(keyword, None)
    geometry = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "ImagePositionPatient": [0, 0, 2 * z]}
    dataset.update({"SeriesInstanceUID": series_uid, "InstanceNumber": int(number), "PixelSpacing": [2, 2]})
    dataset.update(geometry | tags)
    return save_dicom(dataset, path)


def save_slices(prefix, voxels, modality, series_uid="1.2", **tags):
    for z, plane in enumerate(voxels):
        save_slice(f"{prefix}{z}", plane, z, modality, series_uid, z + 1, **tags)


def save_times(tags=lambda t: {}, numbers=None, without=(), prefix="bold/IM"):
    for t, z in np.ndindex(TIMES.shape[:2]):
        if t not in without and (t, z) not in without:
            number = 3 * t + z + 1 if numbers is None else numbers[t, z]
            save_slice(f"{prefix}{t}{z}", TIMES[t, z], z, "MR", "1.9", number, **tags(t))
    return Path("bold")


def window(low, high):
    return item(EnergyWindowRangeSequence=item(EnergyWindowLowerLimit=low, EnergyWindowUpperLimit=high))


OTHERS = {
    "attenuation map": {"ImageType": ["DERIVED", "PRIMARY", "RECON TOMO", "TRANSMISSION"]},
    "an attenuation map": {"SeriesDescription": "DaT_MuMap"},
    "scatter window": {"EnergyWindowInformationSequence": window(117, 143)},
    "localiser": {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
    "MIP": {"ImageType": ["DERIVED", "SECONDARY", "MIP"]},
}


@pytest.mark.parametrize("places", [("A", "Z"), ("Z", "A"), ("nm/A", "Z"), ("A", "ct/Z"), ("b/A", "a/Z")])
@pytest.mark.parametrize("as_slices", [False, True])
def test_the_scan_is_found_among_what_is_taken_with_it(places, as_slices):
    own, other = (f"data/PD/900001/{place}" for place in places)
    save_slices(own, VOXELS, "PT") if as_slices else save_dicom(nm(VOXELS), own)
    save_slices(f"{other}ct", volume(1, (3, 5, 5)), "CT", "1.3")
    for number, changes in enumerate(OTHERS.values()):
        dataset = nm(volume(number + 2))
        dataset.update(changes)
        save_dicom(dataset, f"{other}x{number}")
    np.testing.assert_array_equal(read_scan("data/PD/900001").voxels, VOXELS)
    cohort = load_cohort(DataConfig(root="data"), quiet=True)
    assert list(cohort.table["shape"]) == [VOXELS.shape]
    reasons = list(cohort.audit.discovery.skipped.values())
    assert len(reasons) == 6 and all(cause in " ".join(reasons) for cause in [*OTHERS, "CT volume"])


@pytest.mark.parametrize("tags", [{"series_uid": "1.3"}, {"ReconstructionMethod": "FBP"}])
def test_two_series_in_one_folder_are_two_inputs(tags):
    save_slices("both/A", VOXELS, "PT")
    save_slices("both/B", volume(1), "PT", **tags)
    with pytest.raises(InputError, match="2 DICOM series"):
        read("both")
    found = find_inputs(Path("both"))
    assert [path.name for path in found] == ["A0#series", "B0#series"]
    np.testing.assert_array_equal([read_scan(path).voxels for path in found], [VOXELS, volume(1)])


@pytest.mark.parametrize("has_slice_vector", [True, False])
def test_of_several_energy_windows_the_photopeak_is_read(has_slice_vector):
    dataset = nm(np.concatenate([volume(1), VOXELS]))
    dataset.update({"NumberOfSlices": 6, "SliceVector": [1, 2, 3, 4, 5, 6] * 2 * has_slice_vector})
    with pytest.raises(InputError, match=r"volumes.*export one alone"):
        read(save_dicom(dataset, "scan"))
    dataset.EnergyWindowVector = [1] * 6 + [2] * 6
    with pytest.raises(InputError, match="doesn't single out the photopeak"):
        read(save_dicom(dataset, "scan"))
    dataset.EnergyWindowInformationSequence = window(130, 150) + window(151, 167)
    np.testing.assert_array_equal(read_scan(save_dicom(dataset, "scan")).voxels, VOXELS)


def test_secondary_captures_that_say_where_they_lie_are_slices():
    save_slices("captures/IM", VOXELS, "NM", SOPClassUID=uid.SecondaryCaptureImageStorage)
    np.testing.assert_array_equal(read_scan("captures").voxels, VOXELS)


@pytest.mark.parametrize(
    ("tag", "values"),
    [
        ("TemporalPositionIdentifier", [1, 2, 3, 4]),
        ("AcquisitionNumber", [1, 2, 3, 4]),
        ("AcquisitionTime", ["235956.5", "235958.9", "000001.3", "000003.7"]),
        ("AcquisitionDateTime", [f"2020010112000{second}" for second in (0, 2, 4, 6)]),
        ("TriggerTime", [0, 2000, 4000, 6000]),
        ("ContentTime", ["120058", "120100", "120103", "120105"]),
    ],
)
def test_time_tags_overrule_jumbled_instance_numbers(tag, values):
    folder = save_times(lambda t: {tag: values[t]}, JUMBLED)
    np.testing.assert_array_equal(read_scan(folder).voxels, TIMES)
    for file in folder.glob("IM2?"):
        file.unlink()
    with pytest.raises(InputError, match="frames are missing"):
        read(folder)


def test_a_tag_that_times_something_else_is_not_followed():
    folder = save_times(lambda t: {"TriggerTime": [30, 2, 900, 31][t], "AcquisitionNumber": 1})
    np.testing.assert_array_equal(read_scan(folder).voxels, TIMES)


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("loss", ["a volume", "a slice", "bytes"])
def test_a_series_that_ends_early_is_read_with_a_notice(tagged, loss, capsys):
    folder = save_times(
        lambda t: (
            {"NumberOfTemporalPositions": 4} | ({"TemporalPositionIdentifier": t + 1} if tagged else {})
        ),
        without={"a volume": [3], "a slice": [(3, 1)], "bytes": []}[loss],
    )
    if loss == "bytes":
        (folder / "IM32").write_bytes((folder / "IM32").read_bytes()[:-20])
    np.testing.assert_array_equal(read_scan(folder).voxels, TIMES[:3])
    assert " 3 " in capsys.readouterr().err


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("lost", [0, 1, (0, 0), (0, 2), (2, 1)])
def test_a_series_with_a_gap_before_its_end_is_refused(tagged, lost):
    folder = save_times(
        lambda t: (
            {"NumberOfTemporalPositions": 4} | ({"TemporalPositionIdentifier": t + 1} if tagged else {})
        ),
        without=[lost],
    )
    with pytest.raises(InputError, match="frames are missing"):
        read(folder)


def test_siemens_series_of_one_time_point_each_are_joined_or_named():
    def tags(t):
        return {"SeriesInstanceUID": f"1.{t}", "SeriesNumber": 7001 + t, "NumberOfTemporalPositions": 4}

    numbers = np.tile([1, 2, 3], (4, 1))
    with pytest.raises(InputError, match="Siemens"):
        read(save_times(tags, numbers))
    folder = save_times(
        lambda t: tags(t) | {"ImageType": ["ORIGINAL", "PRIMARY", "M", "MFSPLIT"]},
        numbers,
        prefix="bold/split/IM",
    )
    np.testing.assert_array_equal(read_scan(folder / "split").voxels, TIMES)
    assert find_inputs(folder / "split") == [folder / "split"]


def test_echoes_and_phase_images_are_no_time_points():
    folder = save_times(lambda t: {"TemporalPositionIdentifier": t + 1})
    save_times(lambda t: {"ImageType": ["ORIGINAL", "PRIMARY", "P"]}, prefix="bold/phase")
    save_slices("bold/T1", VOXELS, "MR")
    np.testing.assert_array_equal(read_scan(folder).voxels, TIMES)
    shutil.rmtree(folder)
    with pytest.raises(InputError, match="2 echoes"):
        read(save_times(lambda t: {"EchoTime": [14, 38][t % 2]}))


@pytest.mark.parametrize("kind", [nibabel.Nifti1Pair, nibabel.Nifti2Pair, nibabel.Spm2AnalyzeImage])
@pytest.mark.parametrize(
    "names", [("a.hdr", "a.img"), ("a.HDR", "a.IMG"), ("a.hdr.gz", "a.img.gz"), ("a.hdr", "a.img.gz")]
)
def test_a_header_and_its_voxels_are_one_input(kind, names):
    plain, folder = nifti(VOXELS), Path("pair")
    folder.mkdir()
    nibabel.save(kind(plain.dataobj, plain.affine), "a.img")
    for name, source in zip(names, ("a.hdr", "a.img"), strict=True):
        (folder / name).write_bytes(
            (gzip.compress if name.endswith("gz") else bytes)(Path(source).read_bytes())
        )
    if kind is nibabel.Spm2AnalyzeImage:
        with pytest.raises(InputError, match="Analyze"):
            read(folder / names[1])
        shutil.move("a.mat", folder)
    assert find_inputs(folder) == [folder / names[1]]
    for name in names:
        np.testing.assert_array_equal(read_scan(folder / name).voxels, VOXELS)
        with pytest.raises(InputError, match=r"half of a \.hdr and \.img pair|Analyze"):
            read(
                shutil.copy(folder / name, f"alone {name[1:].lower()}{'' if 'img' in name.lower() else '~'}")
            )


def test_dicom_that_is_named_as_voxels():
    np.testing.assert_array_equal(read_scan(save_dicom(nm(VOXELS), "scan.IMG")).voxels, VOXELS)


def test_the_decoders_warnings_stay_inside_and_the_filters_as_they_were(caplog):
    content = (
        save_dicom(nm(VOXELS), "scan")
        .read_bytes()
        .replace(b"1.2.840.10008.1.2.1\0", b"1.2.840.10008.1.2\0\0\0")
    )
    for name in "ab":
        Path("odd").mkdir(exist_ok=True)
        Path("odd", name).write_bytes(content)
    with pytest.warns(UserWarning):
        pydicom.dcmread("odd/a")
    caplog.clear()
    with warnings.catch_warnings(record=True, action="always") as shown, ThreadPoolExecutor(4) as pool:
        before = list(warnings.filters)
        assert len(list(pool.map(read, find_inputs(Path("odd")) * 8))) == 16
        with quiet_decoders():
            other = threading.Thread(target=warnings.warn, args=["the user's own"])
            other.start()
            other.join()
        assert warnings.filters == before and not logging.getLogger("pydicom").filters
    assert [str(warning.message) for warning in shown] == ["the user's own"] and not caplog.records
