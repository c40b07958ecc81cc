"""One time point of an fMRI series as a Siemens mosaic: all its slices tiled into one DICOM image."""

import math
import struct

import numpy as np
from pydicom import Dataset, uid

from pdlightning.phantoms.writing import Series

_MM = 3.3


def as_mosaic(series: Series, volume: np.ndarray, instance: int) -> Dataset:
    """Encodes a volume [z, y, x] as a Siemens mosaic: slices tiled from the feet, padded to a square."""
    slices, rows, columns = volume.shape
    side = math.ceil(math.sqrt(slices))
    tiles = np.pad(volume, [(0, side**2 - slices), (0, 0), (0, 0)]).reshape(side, side, rows, columns)
    image = tiles.swapaxes(1, 2).reshape(side * rows, side * columns)
    dataset = series.dataset(uid.MRImageStorage, "MR", instance)
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "M", "ND", "MOSAIC"]
    dataset.Manufacturer, dataset.ScanningSequence, dataset.RepetitionTime = "SIEMENS", "EP", 2400
    dataset.AcquisitionNumber = instance
    dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    # Siemens gives the corner of the whole mosaic, as if that were the first slice.
    dataset.ImagePositionPatient = [round(-_MM * size / 2, 2) for size in (*image.shape[::-1], slices)]
    dataset.PixelSpacing = [_MM, _MM]
    dataset.SliceThickness = dataset.SpacingBetweenSlices = _MM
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
