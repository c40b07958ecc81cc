"""Reads images, DICOM and NIfTI. Anything that can't be used raises InputError with the cause."""

from .finding import find_inputs
from .reading import Source, read, read_scan, sample_hash
from .scan import Scan

__all__ = ["Scan", "Source", "find_inputs", "read", "read_scan", "sample_hash"]
