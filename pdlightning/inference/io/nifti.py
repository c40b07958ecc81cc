"""NIfTI and Analyze volumes and time series."""

import math
from contextlib import ExitStack
from io import IOBase
from typing import IO, Any, cast

import numpy as np

from ..errors import InputError
from .limits import MAX_BYTES, MAX_VOXELS, check_limit
from .pairs import Pair, open_unpacked
from .scan import Scan, reorient

_MM_PER_UNIT = {"meter": 1000, "micron": 0.001}
NO_ORIENTATION = (
    "it is in the Analyze format, which doesn't say which side is left; convert its DICOM files to NIfTI"
)


def read_nifti(file: IO[bytes], version: int) -> Scan:
    """Reads a NIfTI-1 or NIfTI-2 stream as a scan, and refuses one without an orientation."""
    import nibabel

    image = (nibabel.Nifti1Image if version == 1 else nibabel.Nifti2Image).from_stream(cast(IOBase, file))
    return _scan_of(image)


def read_pair(pair: Pair) -> Scan:
    """Reads a .hdr and .img pair. Analyze needs the .mat file in which SPM keeps its orientation."""
    import nibabel

    kinds: dict[str, Any] = {"pair1": nibabel.Nifti1Pair, "pair2": nibabel.Nifti2Pair}
    paths = {"header": pair.header, "image": pair.voxels}
    if pair.format == "analyze":
        if not pair.matrix or not pair.matrix.stat().st_size:
            raise InputError(NO_ORIENTATION)
        paths["mat"] = pair.matrix
    kind = kinds.get(pair.format, nibabel.Spm2AnalyzeImage)
    with ExitStack() as stack:
        files = {name: stack.enter_context(open_unpacked(path)) for name, path in paths.items()}
        return _scan_of(kind.from_file_map(kind.make_file_map(files), mmap=False))


def _scan_of(image: Any) -> Scan:
    shape, header = image.shape, image.header
    is_nifti = hasattr(header, "get_sform")
    check_limit(math.prod(shape), MAX_VOXELS, "voxels")
    check_limit(math.prod(shape) * image.get_data_dtype().itemsize, MAX_BYTES, "bytes")
    if len(shape) < 3 or min(shape[:3]) < 2 or math.prod(shape[4:]) > 1:
        raise InputError(f"it is not a volume or a time series: its shape is {'×'.join(map(str, shape))}")
    if image.get_data_dtype().kind not in "iuf":
        raise InputError("it holds colours or complex numbers, not a scan's values")
    if is_nifti and not header["sform_code"] and not header["qform_code"]:
        raise InputError("its header gives no orientation (sform and qform are unset); convert it again")

    voxels = np.asarray(image.dataobj).reshape(*shape[:3], -1, order="F").T
    if voxels.dtype.kind == "f":
        # SPM writes NaN outside the field of view.
        voxels = np.nan_to_num(voxels.astype(np.float32), posinf=np.inf, neginf=-np.inf, copy=False)
    # NIfTI's axes lead right and to the front, where DICOM's lead left and to the back.
    steps = np.diag([-1, -1, 1]) @ image.affine[:3, 2::-1]
    return reorient(voxels, steps * (_MM_PER_UNIT.get(header.get_xyzt_units()[0], 1) if is_nifti else 1))
