"""The largest inputs that are read. Each is checked against a header, before anything is decoded."""

from ..errors import InputError

MAX_PIXELS = 80_000_000  # a phone's photo has 12 to 50 million
MAX_VOXELS = 400_000_000  # a PPMI fMRI series has 38 million
MAX_BYTES = 2 * 2**30  # of a file or a series, unpacked
MAX_TRACE_BYTES = 20 * 2**20  # a minute on a tablet gives 0.3 MB
MAX_FILES = 50_000  # in a series
LARGEST_SLICE = 2**18  # bytes. A smaller DICOM file's time goes into its header, so it is read in one go


def check_limit(count: int, limit: int, unit: str) -> None:
    """Raises InputError if the count is over the limit."""
    if count > limit:
        raise InputError(f"it is too large: {count:,} {unit}, and the limit is {limit:,}")
