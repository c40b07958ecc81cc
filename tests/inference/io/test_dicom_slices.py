import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, dcmread, uid

from benchmarks import dicom_series
from pdlightning.inference.io import read_scan
from pdlightning.inference.io.dicom_frames import frames_of
from pdlightning.inference.io.dicom_slices import parse_slice

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def saved(syntax=uid.ExplicitVRLittleEndian, **tags):
    file = dicom_series.slice_header()
    file.file_meta.TransferSyntaxUID = syntax
    mapping = Dataset()
    mapping.RealWorldValueSlope = tags.pop("slope", 2.0)
    dicom_series.add_sequence(mapping, 0x004008EA, [Dataset(), Dataset()])
    dicom_series.add_sequence(file, 0x00409096, [mapping])
    file.update(tags)
    file.save_as(stream := io.BytesIO(), enforce_file_format=True)
    return stream.getvalue()


def public_tags(data):
    return {tag for tag in dcmread(io.BytesIO(data)).keys() if not tag.is_private}  # noqa: SIM118


SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
FILES = [
    saved(syntax, **tags)
    for syntax in SYNTAXES
    for tags in (
        {"PatientID": "Ж1", "SpecificCharacterSet": "ISO_IR 144"},
        {"PatientID": "¶1"},  # the same bytes in Latin-1
        {"PatientID": "longer", "InstanceNumber": 12, "slope": 3.0},
    )
]


@given(st.lists(st.sampled_from(range(len(FILES))), min_size=2, max_size=5))
def test_a_file_reads_as_in_pydicom_whatever_came_before_it(numbers):
    for data in map(FILES.__getitem__, numbers):
        ours, theirs = parse_slice(data, header_only=False), dcmread(io.BytesIO(data))
        assert set(ours.keys()) == public_tags(data) and ours.PixelData == theirs.PixelData
        for keyword in ("PatientID", "InstanceNumber", "ImageType", "Rows", "RealWorldValueMappingSequence"):
            assert ours.get(keyword) == theirs.get(keyword)


@pytest.mark.parametrize("data", [FILES[0], FILES[-1]], ids=["explicit", "implicit"])
def test_a_file_that_is_cut_short_leaves_no_trace_in_the_next(data):
    tags = public_tags(data)
    for length in [*range(130, 420), *range(420, len(data) - 12_000, 23)]:
        cut = parse_slice(data[:length], header_only=False)
        assert cut is None or "PixelData" not in cut
        assert set(parse_slice(data, header_only=False).keys()) == tags


def test_a_series_of_slices_has_its_voxels(tmp_path):
    voxels = dicom_series.write_series(tmp_path, volumes=2)
    np.testing.assert_allclose(read_scan(tmp_path).voxels, 1.9 * voxels, rtol=1e-6)


@pytest.mark.parametrize("signed", [0, 1])
@pytest.mark.parametrize("bits", [8, 12, 16])
def test_unused_bits_are_dropped_as_in_pydicom(bits, signed):
    noise = np.random.default_rng(0).bytes(2 * dicom_series.SIDE**2)
    tags = {"BitsStored": bits, "HighBit": bits - 1, "PixelRepresentation": signed, "PixelData": noise}
    data = saved(slope=1.0, RescaleSlope=1, ImagePositionPatient=[0, 0, 0], **tags)
    ours, theirs = frames_of(parse_slice(data, header_only=False)), dcmread(io.BytesIO(data))
    np.testing.assert_array_equal(ours.pixels[0], theirs.pixel_array, strict=True)
