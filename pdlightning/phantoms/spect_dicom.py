"""A volume as the DICOM objects that PPMI holds. Voxels are int16, indexed like `Scan.voxels`."""

import numpy as np
from pydicom import Dataset, uid

from pdlightning.phantoms.writing import Series

_AXIAL = [1, 0, 0, 0, 1, 0]
_CORNER = (-90, -90, -72)


def item(**attributes: object) -> list[Dataset]:
    """Returns a DICOM sequence with one item."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return [dataset]


def as_nm(series: Series, voxels: np.ndarray) -> Dataset:
    """Encodes a volume as a reconstructed Nuclear Medicine object."""
    dataset = _with_frames(series.dataset(uid.NuclearMedicineImageStorage, "NM"), voxels)
    dataset.ImageType = ["DERIVED", "PRIMARY", "RECON TOMO", "EMISSION"]
    dataset.PixelSpacing = [2, 2]
    dataset.SliceThickness = dataset.SpacingBetweenSlices = 2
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
