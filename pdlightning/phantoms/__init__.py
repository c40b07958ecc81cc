"""Synthetic scans and drawings, in the real file formats."""

import math
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from pdlightning.inference.errors import UserError
from pdlightning.phantoms.folder import staged_folder

# Each phantom carries this text in its header, so that it is still known after being copied or renamed.
WATERMARK = "pdlightning phantom"
MAX_SUBJECTS = 50_000
MAX_EFFECT = 10

_HEADER_BYTES = 4096
_WRITERS = {
    "small": ("datspect", "write_small"),
    "large": ("datspect", "write_large"),
    "ppmi": ("datspect", "write_ppmi"),
    "clinical": ("clinical", "write_clinical"),
    "drawings": ("drawings", "write_drawings"),
    "tablet": ("drawings", "write_tablet"),
    "fmri": ("fmri", "write_fmri"),
}


def synth(
    dataset: str,
    out: str | Path,
    subjects: int | None = None,
    seed: int = 0,
    effect: float = 1.0,
    *,
    full_size: bool = False,
    **options: object,
) -> Path:
    """Writes a dataset of phantoms, and returns its folder.

    `effect` scales the signs of disease, and 0 plants none. `full_size` makes fMRI series as large as PPMI's.
    """
    if full_size and dataset != "fmri":
        raise UserError("--full-size is for fmri; the other kinds always have their real size.")
    if dataset not in _WRITERS:
        raise UserError(f"There are no phantoms of kind {dataset!r}. Choose from {', '.join(_WRITERS)}.")
    if subjects is not None and not 2 <= subjects <= MAX_SUBJECTS:
        raise UserError(f"--subjects is {subjects}; give a number from 2 to {MAX_SUBJECTS:,}.")
    if not (math.isfinite(effect) and 0 <= effect <= MAX_EFFECT):
        raise UserError(f"--effect is {effect}; give a number from 0 (no signal) to {MAX_EFFECT}.")
    if seed < 0:
        raise UserError(f"--seed is {seed}; give 0 or more.")
    module, name = _WRITERS[dataset]
    write: Callable[..., None] = getattr(import_module(f"{__name__}.{module}"), name)
    folder = Path(out).expanduser()
    with staged_folder(folder) as empty:
        write(empty, subjects, seed, effect, **options, **({"full_size": True} if full_size else {}))
    return folder


def is_phantom(file: Path) -> bool:
    """Returns whether a file's header has the phantoms' watermark."""
    with file.open("rb") as opened:
        return WATERMARK.encode() in opened.read(_HEADER_BYTES)
