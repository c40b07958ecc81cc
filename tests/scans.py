"""Small scans and datasets in the real formats, for tests."""

from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

from pdlightning.phantoms.dicom import as_nm
from pdlightning.phantoms.writing import Person, Series


def volume(seed=0, shape=(6, 10, 8)):
    """Random int16 voxels with air around them. No flip or swap of axes leaves them the same."""
    inner = np.random.default_rng(seed).integers(1, 2000, [size - 2 for size in shape])
    return np.pad(inner, 1).astype(np.int16)


def series(number=0, group="PD", visit=0):
    return Series(
        Person(number, group, 0), visit, 700001 + 4 * number + visit, "SPECT", "Reconstructed DaTSCAN"
    )


def nm(voxels, number=0):
    return as_nm(series(number), voxels)


def save_dicom(dataset, path):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def nifti(voxels):
    """In RAS order, as converters write it."""
    return nibabel.Nifti1Image(voxels.T[::-1, ::-1], np.diag([2, 2, 2, 1]))


def save_nifti(voxels, path):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nifti(voxels), path)
    return path


def picture(seed=0):
    return np.random.default_rng(seed).integers(0, 256, (12, 10), dtype=np.uint8)


def save_pictures(root, names, first_seed=0):
    """A different picture under each name, or the picture with the seed that a mapping gives."""
    seeds = names if isinstance(names, dict) else {name: seed for seed, name in enumerate(names, first_seed)}
    for name, seed in seeds.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(seed)).save(path)
    return Path(root).absolute()


def transcoded(path, syntax):
    """The DICOM file again, written by GDCM in the transfer syntax that it has under this name."""
    import gdcm

    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    target = path.with_name(f"{syntax}.dcm")
    writer.SetFileName(str(target))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    return target
