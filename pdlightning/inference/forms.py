"""The forms that an input can take."""

from collections.abc import Sequence
from enum import Enum
from typing import Self


class InputForm(Enum):
    """A flat image, a volume or a time series. Its value is its number of dimensions."""

    IMAGE = 2
    VOLUME = 3
    TIME_SERIES = 4

    @classmethod
    def of(cls, shape: Sequence[int]) -> Self:
        """Returns the form of pixels or voxels with this shape."""
        return cls(len(shape))

    def __str__(self) -> str:
        return {2: "a flat image", 3: "a volume", 4: "a time series"}[self.value]
