"""How fast a series of single-slice DICOM files is read, beside dcm2niix (which must be on the PATH).

python -m benchmarks.dicom_series [--volumes 140]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset, Sequence, uid

from pdlightning import read_scan

SLICES, SIDE = 39, 80
READ = "import sys, pdlightning; pdlightning.read_scan(sys.argv[1])"


def with_private_tags(dataset, group, count):
    block = dataset.private_block(group, "A scanner's own", create=True)
    for number in range(count):
        block.add_new(number, *[("FL", 1.5), ("CS", "N"), ("SS", 0), ("IS", 3), ("SL", 7)][number % 5])
    return dataset


def add_sequence(dataset, tag, items):
    dataset.add_new(tag, "SQ", Sequence(items))
    dataset[tag].is_undefined_length = True
    for item in items:
        item.is_undefined_length_sequence_item = True


def slice_header():
    """A header as bulky as a classic Philips file: about 500 elements, and sequences of no stated length."""
    file = Dataset()
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    file.update(
        {
            "SpecificCharacterSet": "ISO_IR 100",
            "ImageType": ["ORIGINAL", "PRIMARY", "M_FFE", "M", "FFE"],
            "SOPClassUID": uid.MRImageStorage,
            "SOPInstanceUID": uid.generate_uid(),
            "Modality": "MR",
            "Manufacturer": "Philips",
            "PatientID": "phantom",
            "StudyDate": "20200101",
            "StudyTime": "120000",
            "StudyInstanceUID": uid.generate_uid(),
            "SeriesInstanceUID": uid.generate_uid(),
            "SeriesNumber": 401,
            "AcquisitionNumber": 4,
            "SliceThickness": 3,
            "RepetitionTime": 2000,
            "EchoTime": 30,
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "PixelSpacing": [3, 3],
            "RescaleSlope": 1.9,
            "RescaleIntercept": 0,
        }
    )
    for group, count in ((0x0019, 110), (0x2001, 70), (0x2005, 150)):
        with_private_tags(file, group, count)
    for tag in (0x00081111, 0x00081140, 0x00400260):
        add_sequence(file, tag, [with_private_tags(Dataset(), 0x2005, 6) for _ in range(3)])
    add_sequence(file, 0x200510F0, [with_private_tags(Dataset(), 0x2005, 60)])
    file.set_pixel_data(np.zeros((SIDE, SIDE), np.uint16), "MONOCHROME2", 12)
    return file


def write_series(folder, volumes):
    """Writes the files, and returns their voxels."""
    voxels = np.random.default_rng(0).integers(0, 4000, (volumes, SLICES, SIDE, SIDE), np.uint16)
    file = slice_header()
    file.NumberOfTemporalPositions = volumes
    for number, (z, t) in enumerate(np.ndindex(SLICES, volumes), 1):
        file.SOPInstanceUID, file.InstanceNumber = uid.generate_uid(), number
        file.TemporalPositionIdentifier, file.ImagePositionPatient = t + 1, [-120, -120, 3 * z]
        file.AcquisitionTime = file.ContentTime = f"12{2 * t // 60 % 60:02}{2 * t % 60:02}.00"
        file.SliceLocation, file.WindowCenter, file.WindowWidth = 3 * z, number % 997, number % 1999 + 1
        file[0x200510F0][0].AcquisitionDateTime = f"20200101{file.AcquisitionTime}"
        file[0x200510F0][0].InStackPositionNumber = z + 1
        file.PixelData = voxels[t, z].tobytes()
        file.save_as(folder / f"IM_{number:04}", enforce_file_format=True)
    return voxels


def seconds_of(*command):
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--volumes", type=int, default=140)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as out:
        voxels = write_series(Path(folder), parser.parse_args().volumes)
        theirs = seconds_of("dcm2niix", "-b", "n", "-z", "n", "-o", out, folder)
        ours = seconds_of(sys.executable, "-c", READ, folder)
        np.testing.assert_allclose(read_scan(folder).voxels, 1.9 * voxels, rtol=1e-6)
    print(f"{len(voxels) * SLICES} files: dcm2niix {theirs:.2f} s, read_scan {ours:.2f} s with its imports")
    print(f"{ours / theirs:.1f} times dcm2niix's time")


if __name__ == "__main__":
    main()
