"""Reads images, DICOM and NIfTI. Anything that can't be used raises InputError with the cause."""

from .finding import find_inputs
from .reading import Decoded, Source, decode, read, read_scan, sample_hash
from .scan import Scan

__all__ = ["Decoded", "Scan", "Source", "decode", "find_inputs", "read", "read_scan", "sample_hash"]
