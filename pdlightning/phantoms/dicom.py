"""Encodes voxels, indexed like `Scan.voxels`, as the DICOM objects that PPMI holds. SPECT is int16."""

import math
import struct

import numpy as np
from pydicom import Dataset, uid

from pdlightning.phantoms.writing import Series

_AXIAL = [1, 0, 0, 0, 1, 0]
_CORNER = (-90, -90, -72)
_MOSAIC_MM = 3.3


def item(**attributes: object) -> list[Dataset]:
    """Returns a DICOM sequence with one item."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return [dataset]


def as_nm(series: Series, voxels: np.ndarray, spacing: tuple[float, ...] = (2, 2, 2)) -> Dataset:
    """Encodes a volume as a reconstructed Nuclear Medicine object."""
    dataset = _with_frames(series.dataset(uid.NuclearMedicineImageStorage, "NM"), voxels)
    dataset.ImageType = ["DERIVED", "PRIMARY", "RECON TOMO", "EMISSION"]
    dataset.PixelSpacing = list(spacing[1:])
    dataset.SliceThickness = dataset.SpacingBetweenSlices = spacing[0]
    dataset.NumberOfSlices = len(voxels)
    dataset.FrameIncrementPointer = "SliceVector"
    dataset.SliceVector = list(range(1, len(voxels) + 1))
    dataset.DetectorInformationSequence = item(
        ImageOrientationPatient=_AXIAL, ImagePositionPatient=list(_CORNER)
    )
    return dataset


def as_enhanced_pet(series: Series, voxels: np.ndarray) -> Dataset:
    """Encodes a volume as an Enhanced PET object, which keeps its geometry in functional groups."""
    dataset = _with_frames(series.dataset(uid.EnhancedPETImageStorage, "PT"), voxels)
    dataset.ImageType = ["DERIVED", "PRIMARY", "RECON TOMO", "EMISSION"]
    dataset.SharedFunctionalGroupsSequence = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=_AXIAL),
        PixelMeasuresSequence=item(PixelSpacing=[2, 2], SliceThickness=2),
        PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=0, RescaleType="US"),
    )
    x, y, z = _CORNER
    dataset.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=item(ImagePositionPatient=[x, y, z + 2 * index]))[0]
        for index in range(len(voxels))
    ]
    return dataset


def as_projections(series: Series, views: np.ndarray) -> Dataset:
    """Encodes a camera's views as a raw (TOMO) Nuclear Medicine object."""
    dataset = _with_frames(series.dataset(uid.NuclearMedicineImageStorage, "NM"), views)
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "TOMO", "EMISSION"]
    dataset.PixelSpacing = [4, 4]
    dataset.FrameIncrementPointer = "AngularViewVector"
    dataset.AngularViewVector = list(range(1, len(views) + 1))
    return dataset


def _with_frames(dataset: Dataset, frames: np.ndarray) -> Dataset:
    dataset.set_pixel_data(frames, "MONOCHROME2", bits_stored=16, generate_instance_uid=False)
    return dataset


def as_mosaic(series: Series, volume: np.ndarray, instance: int) -> Dataset:
    """Encodes a volume [z, y, x] as a Siemens fMRI mosaic: tiles from the feet, padded to a square."""
    slices, rows, columns = volume.shape
    side = math.ceil(math.sqrt(slices))
    tiles = np.pad(volume, [(0, side**2 - slices), (0, 0), (0, 0)]).reshape(side, side, rows, columns)
    image = tiles.swapaxes(1, 2).reshape(side * rows, side * columns)
    dataset = series.dataset(uid.MRImageStorage, "MR", instance)
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "M", "ND", "MOSAIC"]
    dataset.Manufacturer, dataset.ScanningSequence, dataset.RepetitionTime = "SIEMENS", "EP", 2400
    dataset.AcquisitionNumber = instance
    dataset.ImageOrientationPatient = _AXIAL
    # Siemens gives the corner of the whole mosaic, as if that were the first slice.
    dataset.ImagePositionPatient = [round(-_MOSAIC_MM * n / 2, 2) for n in (*image.shape[::-1], slices)]
    dataset.PixelSpacing = [_MOSAIC_MM, _MOSAIC_MM]
    dataset.SliceThickness = dataset.SpacingBetweenSlices = _MOSAIC_MM
    header = {
        "AcquisitionMatrixText": ("SH", [f"{rows}*{columns}"]),
        "NumberOfImagesInMosaic": ("US", [str(slices)]),
        "SliceNormalVector": ("FD", ["0.0", "0.0", "1.0"]),
    }
    dataset.private_block(0x0029, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", _csa(header))
    dataset.set_pixel_data(image, "MONOCHROME2", 12, generate_instance_uid=False)
    return dataset


def _csa(fields: dict[str, tuple[str, list[str]]]) -> bytes:
    """Encodes Siemens's private header in its second form: named fields of text, padded to 4 bytes."""
    parts = [b"SV10\x04\x03\x02\x01", struct.pack("<2I", len(fields), 77)]
    for name, (representation, values) in fields.items():
        count = len(values)
        parts.append(struct.pack("<64si4s3i", name.encode(), count, representation.encode(), 0, count, 77))
        for value in values:
            size = len(value) + 1
            parts.append(struct.pack(f"<4i{size + -size % 4}s", size, size, 77, size, value.encode()))
    return b"".join(parts)
