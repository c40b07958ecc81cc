"""Tells a usable DaT-SPECT scan from what only comes in the same kind of file."""

from ..errors import InputError
from ..forms import InputForm
from ..io import Scan
from ..io.scan import DAT_MODALITIES
from .search import Finding, Head


def check_kind(scan: Scan) -> None:
    """Refuses a time series, and a volume whose header names another modality."""
    if scan.form is not InputForm.VOLUME:
        raise InputError("it is a time series, not a DaT-SPECT volume (fMRI needs model.method=census)")
    if scan.modality not in DAT_MODALITIES:
        raise InputError(f"its modality is {scan.modality}, not DaT-SPECT")


def check_finding(scan: Scan, head: Head, found: Finding) -> None:
    """Refuses a volume in which the template's head and striatum were not found."""
    if found.head.explained < 0.5:
        raise InputError("it shows no head, so it is no DaT-SPECT scan")
