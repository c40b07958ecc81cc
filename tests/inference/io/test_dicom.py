import copy
import itertools
import zipfile

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from pdlightning.inference.errors import InputError
from pdlightning.inference.io import dicom, find_inputs, read, read_scan, sample_hash
from pdlightning.phantoms.dicom import as_enhanced_pet, as_projections, item
from tests.scans import nm, save_dicom, save_nifti, series, transcoded, volume

VOXELS = volume()
TOWARD = np.eye(3)[::-1]  # where z, y and x lead, in DICOM's (left, back, head)


def voxels_of(dataset):
    return read_scan(save_dicom(dataset, "scan.dcm")).voxels


def pet(voxels=VOXELS):
    return as_enhanced_pet(series(), voxels)


def slice_files(folder, voxels=VOXELS, without=()):
    """One file per slice, with names and InstanceNumbers in other orders than the slices."""
    for z, plane in enumerate(voxels):
        dataset = series().dataset(uid.PositronEmissionTomographyImageStorage, "PT", instance=len(voxels) - z)
        dataset.set_pixel_data(plane, "MONOCHROME2", 16, generate_instance_uid=False)
        dataset.update({"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "ImagePositionPatient": [0, 0, 2 * z]})
        dataset.update({"PixelSpacing": [2, 2], "NumberOfSlices": len(voxels)})
        if z not in without:
            save_dicom(dataset, folder / f"IM{z * 5 % 7}")
    return folder


def test_the_plain_form_keeps_its_values_and_its_type():
    scan = read_scan(save_dicom(nm(VOXELS), "dossier été/no extension"))
    np.testing.assert_array_equal(scan.voxels, VOXELS, strict=True)
    assert (scan.spacing, scan.modality, scan.patient_id) == ((2, 2, 2), "NM", "900001")
    assert "900001" not in repr(scan)


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_every_orientation_gives_the_same_voxels(axes):
    sizes = np.array([4.0, 3.0, 2.0])
    for signs in itertools.product((1, -1), repeat=3):
        dataset = nm(VOXELS.transpose(axes)[:: signs[0], :: signs[1], :: signs[2]].copy())
        through, down, across = TOWARD[list(axes)] * np.array(signs)[:, None]
        dataset.DetectorInformationSequence[0].ImageOrientationPatient = [*across, *down]
        dataset.SpacingBetweenSlices = float(np.cross(across, down) @ through * sizes[axes[0]])
        dataset.PixelSpacing = list(sizes[list(axes[1:])])
        scan = read_scan(save_dicom(dataset, "scan.dcm"))
        np.testing.assert_array_equal(scan.voxels, VOXELS)
        assert scan.spacing == (4, 3, 2)


def test_a_negative_spacing_means_that_frames_run_toward_the_feet():
    dataset = nm(VOXELS[::-1].copy())
    dataset.SpacingBetweenSlices = -2
    np.testing.assert_array_equal(voxels_of(dataset), VOXELS)


@given(st.permutations(range(len(VOXELS))))
def test_frames_may_come_in_any_order(order):
    plain, enhanced = nm(VOXELS[order]), pet(VOXELS[order])
    plain.SliceVector = [index + 1 for index in order]
    enhanced.PerFrameFunctionalGroupsSequence = [enhanced.PerFrameFunctionalGroupsSequence[i] for i in order]
    np.testing.assert_array_equal(voxels_of(plain), VOXELS)
    np.testing.assert_array_equal(voxels_of(enhanced), VOXELS)


def test_the_scale_is_found_wherever_it_stands():
    mapping = item(RealWorldValueSlope=0.25, RealWorldValueIntercept=-2.0)
    stored = VOXELS * 4 + 8
    rescaled, mapped, both, shared, per_frame = nm(stored), nm(stored), nm(stored), pet(stored), pet()
    for dataset in (rescaled, both):
        dataset.update({"RescaleSlope": 0.25, "RescaleIntercept": -2})
    for place in (mapped, both, shared.SharedFunctionalGroupsSequence[0]):
        place.RealWorldValueMappingSequence = mapping
    factors = np.array([1, 2, 4, 8, 1, 2], np.int16)
    per_frame.PixelData = (VOXELS * factors[:, None, None]).tobytes()
    for frame, factor in zip(per_frame.PerFrameFunctionalGroupsSequence, factors, strict=True):
        frame.PixelValueTransformationSequence = item(RescaleSlope=1 / factor, RescaleIntercept=0)
    for dataset in (rescaled, mapped, both, shared, per_frame):
        np.testing.assert_array_equal(voxels_of(dataset), VOXELS)


@pytest.mark.parametrize(
    "stored",
    [VOXELS, VOXELS.max() - VOXELS, 32767 - VOXELS, -1 - VOXELS, 65535 - VOXELS.astype(np.uint16)],
    ids=["only the tag", "from the maximum", "from int16's", "bitwise", "unsigned"],
)
def test_monochrome1_gives_the_same_voxels(stored):
    dataset = nm(stored)
    dataset.PhotometricInterpretation = "MONOCHROME1"
    np.testing.assert_array_equal(voxels_of(dataset), VOXELS)


@pytest.mark.parametrize(
    "syntax", ["JPEGLosslessProcess14_1", "JPEG2000Lossless", "JPEGLSLossless", "RLELossless"]
)
def test_compressed_pixels(syntax):
    signed = volume(shape=(4, 40, 36)) - 30
    file = transcoded(save_dicom(nm(signed), "plain.dcm"), syntax)
    assert pydicom.dcmread(file).file_meta.TransferSyntaxUID.is_compressed
    np.testing.assert_array_equal(read_scan(file).voxels, signed)


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRBigEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]
)
def test_other_encodings(syntax):
    dataset = nm(VOXELS)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = VOXELS.astype("<i2" if syntax.is_little_endian else ">i2").tobytes()
    np.testing.assert_array_equal(voxels_of(dataset), VOXELS, strict=True)


def test_a_file_without_a_preamble(tmp_path):
    dataset = nm(VOXELS)
    del dataset.file_meta
    dataset.save_as(tmp_path / "old", implicit_vr=True)
    np.testing.assert_array_equal(read_scan(tmp_path / "old").voxels, VOXELS)


def test_damage_that_crashes_the_jpeg_decoder_costs_only_that_file():
    voxels = volume(shape=(4, 40, 36))
    good = transcoded(save_dicom(nm(voxels), "plain.dcm"), "JPEGLosslessProcess14_1").read_bytes()
    precision = good.index(b"\xff\xc3\x00\x0b") + 4
    with pytest.raises(InputError, match="damaged"):
        read(good[:precision] + b"\x63" + good[precision + 1 :])
    np.testing.assert_array_equal(read_scan(good).voxels, voxels)


def test_one_file_per_slice_as_a_folder_or_a_zip(tmp_path):
    folder = slice_files(tmp_path / "patient" / "series")
    (folder / "IM0 (copy)").write_bytes((folder / "IM0").read_bytes())
    (folder / "._IM0").write_bytes(b"resource fork")
    with zipfile.ZipFile("series.zip", "w") as archive:
        for file in folder.iterdir():
            archive.write(file, f"series/{file.name}")
    for source in (folder, folder.parent, "series.zip", (tmp_path / "series.zip").read_bytes()):
        np.testing.assert_array_equal(read_scan(source).voxels, VOXELS)
    assert find_inputs(tmp_path) == [folder, tmp_path / "series.zip"]


@pytest.mark.parametrize(("missing", "cause"), [(2, "slices are missing"), (5, "5 of the 6 slices")])
def test_a_missing_slice_is_named(tmp_path, missing, cause):
    with pytest.raises(InputError, match=cause):
        read(slice_files(tmp_path, without=[missing]))


def test_one_slice_is_no_volume(tmp_path):
    with pytest.raises(InputError, match=r"1 of the 6|single slice"):
        read(slice_files(tmp_path) / "IM5")


def test_the_hash_ignores_format_and_number_type():
    scaled = nm(VOXELS * 2)
    scaled.RescaleSlope = 0.5
    files = [save_dicom(nm(VOXELS), "a"), save_dicom(scaled, "b"), save_nifti(VOXELS.astype("f8"), "c.nii")]
    (one,) = {sample_hash(read(file)) for file in files}
    assert one[0].isalpha()
    assert one != sample_hash(read(save_dicom(nm(volume(1)), "d")))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "TOMO", "EMISSION"]}, "raw projections"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "STATIC", "EMISSION"]}, "planar"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage}, "screen capture"),
        ({"DetectorInformationSequence": []}, "no orientation"),
        ({"PixelSpacing": [0, 0]}, "no usable orientation|single slice"),
        ({"PixelData": bytes(VOXELS.nbytes)}, "blank"),
        ({"PixelData": bytes(100)}, "cut short"),
        ({"Rows": 60000, "Columns": 60000}, "the limit is 400,000,000"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}, "CSA"),
    ],
)
def test_what_is_no_volume_gets_its_cause(changes, cause):
    dataset = nm(VOXELS)
    dataset.update(changes)
    with pytest.raises(InputError, match=cause):
        voxels_of(dataset)


def test_a_deflated_file_is_measured_before_it_is_inflated(monkeypatch):
    monkeypatch.setattr(dicom, "MAX_BYTES", 100_000)
    dataset = nm(np.zeros((50, 50, 50), np.int16))
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    with pytest.raises(InputError, match="the limit is 100,000"):
        voxels_of(dataset)


@pytest.mark.filterwarnings("ignore")
@given(st.floats(0, 0.999))
def test_a_file_cut_anywhere_is_refused(share):
    whole = save_dicom(pet(), "scan.dcm").read_bytes()
    with pytest.raises(InputError):
        read(whole[: int(share * len(whole))])


def test_whole_volumes_in_one_folder_are_inputs_of_their_own(tmp_path):
    """Even where an anonymiser gave them one series UID."""
    files = [save_dicom(nm(volume(seed)), tmp_path / f"{seed}.dcm") for seed in range(2)]
    assert find_inputs(tmp_path) == files
    with pytest.raises(InputError, match="2 DICOM series"):
        read(tmp_path)
    save_dicom(as_projections(series(), VOXELS), files[1])
    np.testing.assert_array_equal(read_scan(tmp_path).voxels, VOXELS)


def test_an_enhanced_time_series_in_one_file():
    times = np.stack([volume(seed) for seed in range(3)])
    dataset = pet(times.swapaxes(0, 1)[:, ::-1].reshape(-1, *VOXELS.shape[1:]))
    frames = [copy.deepcopy(frame) for frame in pet().PerFrameFunctionalGroupsSequence for _ in times]
    for index, frame in enumerate(frames):
        frame.FrameContentSequence = item(TemporalPositionIndex=3 - index % 3)
    dataset.update({"Modality": "MR", "PerFrameFunctionalGroupsSequence": frames})
    np.testing.assert_array_equal(voxels_of(dataset), times)
