import gzip
import shutil

import nibabel
import numpy as np
import pytest

from pdlightning.inference.errors import InputError
from pdlightning.inference.io import find_inputs, read, read_scan, sample_hash
from tests.scans import nifti, save_nifti, volume

VOXELS = volume()


@pytest.mark.parametrize(
    "name", ["ax_asc_35", "ax_asc_FH", "ax_asc_HF_reversed", "ax_jpeg_lossless", "enhanced_xa61"]
)
def test_real_series_equal_their_reference(real_data, name):
    folder = real_data / "mosaic" / name
    reference = nibabel.as_closest_canonical(nibabel.load(folder / "reference.nii"))
    scan = read_scan(folder / "dicom")
    np.testing.assert_array_equal(scan.voxels, reference.get_fdata()[::-1, ::-1].T)
    assert scan.spacing == pytest.approx(reference.header.get_zooms()[2::-1], abs=1e-3)
    assert sample_hash(scan) == sample_hash(read(folder / "reference.nii"))
    assert find_inputs(folder) == [folder / "dicom", folder / "reference.nii"]


@pytest.mark.parametrize("name", ["ax_asc_FH", "enhanced_xa61"])
def test_a_real_series_with_a_frame_missing(real_data, tmp_path, name):
    files = sorted((real_data / "mosaic" / name / "dicom").iterdir())
    for file in files[:2] + files[3:]:
        shutil.copyfile(file, tmp_path / file.name)
    with pytest.raises(InputError, match="frames are missing"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz"])
def test_volumes_and_time_series(name):
    times = np.stack([VOXELS, volume(1)])
    np.testing.assert_array_equal(read_scan(save_nifti(VOXELS, name)).voxels, VOXELS, strict=True)
    np.testing.assert_array_equal(read_scan(save_nifti(times, name).read_bytes()).voxels, times)
    np.testing.assert_array_equal(read_scan(save_nifti(VOXELS[None], name)).voxels, VOXELS)


@pytest.mark.parametrize("codes", ["LAS", "PSR", "IRA", "SPL"])
def test_any_axis_order(codes):
    change = nibabel.orientations.ornt_transform(*map(nibabel.orientations.axcodes2ornt, ("RAS", codes)))
    np.testing.assert_array_equal(read_scan(nifti(VOXELS).as_reoriented(change).to_bytes()).voxels, VOXELS)


def test_scale_byte_order_version_and_nan():
    plain = nifti(VOXELS)
    scaled = nifti(VOXELS * 2)
    scaled.header.set_slope_inter(0.5, 0)
    swapped = nibabel.Nifti1Image(plain.dataobj, plain.affine, plain.header.as_byteswapped(">"))
    masked = nifti(np.where(VOXELS == 0, np.nan, VOXELS))
    for image in (scaled, swapped, masked, nibabel.Nifti2Image(plain.dataobj, plain.affine)):
        np.testing.assert_array_equal(read_scan(image.to_bytes()).voxels, VOXELS)


def _huge_header():
    header = nifti(VOXELS).header
    header.set_data_shape((30000, 30000, 30000))
    return header.binaryblock + bytes(100)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(_huge_header()), "the limit is 400,000,000"),
        (nibabel.Nifti1Image(VOXELS, None).to_bytes(), "no orientation"),
        (nifti(VOXELS[2:3]).to_bytes(), "not a volume"),
        (nifti(np.where(VOXELS == 0, np.inf, VOXELS)).to_bytes(), "infinite"),
        (gzip.compress(nifti(VOXELS).to_bytes())[:-200], "cut short"),
        (gzip.compress(b"some text"), "not NIfTI"),
    ],
    ids=range(6),
)
def test_unusable_nifti_gets_its_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)
