"""Every view of every drawing, computed once for all folds, controls and processes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from pdlightning import inference
from pdlightning.console import counted, notice, printable, progress_bar
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.ink.drawing import KINDS, read_picture
from pdlightning.inference.ink.predictor import Page
from pdlightning.methods.ink.config import InkConfig
from pdlightning.storage import atomic_write, cache_folder, digest

if TYPE_CHECKING:
    from pdlightning.inference.ink.encoders import Encoder

_MOST_UNREADABLE = 0.2


@dataclass(frozen=True)
class Described:
    """Rows of a cohort with what the ink shows. No label has gone into it, so folds can share it."""

    rows: pd.DataFrame
    kinds: np.ndarray  # indices into KINDS, by the ink and not by the folder
    features: dict[str, np.ndarray]

    def where(self, chosen: np.ndarray) -> "Described":
        features = {view: values[chosen] for view, values in self.features.items()}
        return Described(self.rows[chosen], self.kinds[chosen], features)

    def among(self, *parts: pd.DataFrame) -> "Described":
        return self.where(self.rows["sample"].isin(pd.concat(parts)["sample"]).to_numpy())


class Describer:
    def __init__(self, settings: InkConfig, views: Sequence[str]) -> None:
        self.views = list(views)
        self._weights = {
            view: settings.dino_weights if view == "dino" else settings.resnet_weights
            for view in views
            if view != "measures"
        }
        self._encoders: dict[str, Encoder] = {}

    def encoder(self, view: str) -> "Encoder":
        if view not in self._encoders:
            from pdlightning.inference.ink.encoders import Encoder

            self._encoders[view] = Encoder.pretrained(view, self._weights[view])
        return self._encoders[view]

    def describe(self, table: pd.DataFrame) -> Described:
        """Leaves out, with a notice, the few pictures in which no drawing is found."""
        folder = self._folder()
        files = [folder / f"{sample}.npz" for sample in table["sample"]]
        self._compute_missing(dict(zip(files, table["path"], strict=True)))
        records = [dict(np.load(file)) for file in files]
        causes = [str(record.get("error", "")) for record in records]
        _report_unreadable(
            {path: why for path, why in zip(table["path"], causes, strict=True) if why}, len(table)
        )
        records = [record for record in records if "error" not in record]
        return Described(
            table[[not cause for cause in causes]],
            np.array([record["kind"] for record in records]),
            {view: np.stack([record[view] for record in records]) for view in self.views},
        )

    def _folder(self) -> Path:
        code = [file.read_bytes() for file in sorted(Path(inference.__file__).parent.glob("ink/*.py"))]
        weights = [
            (file, file.stat().st_size, file.stat().st_mtime_ns) if file and file.is_file() else file
            for file in self._weights.values()
        ]
        return cache_folder(f"ink/{digest(self.views, weights, code)}")

    def _compute_missing(self, paths: dict[Path, str]) -> None:
        missing = {file: path for file, path in paths.items() if not file.exists()}
        with progress_bar("Reading the ink", len(missing)) as advance:
            # Runs side by side share the work: each skips what another holds, and waits only at the end.
            for timeout in (0, -1):
                for file, path in list(missing.items()):
                    with suppress(Timeout), FileLock(file.with_suffix(".lock"), timeout=timeout):
                        if not file.exists():
                            self._compute(Path(path), file)
                        del missing[file]
                        advance()

    def _compute(self, path: Path, file: Path) -> None:
        try:
            grey = read_picture(path)
        except InputError as error:  # not cached: the file may come back
            raise UserError(f"model.method=ink can't use {printable(str(path))}: {error}.") from error
        record: dict[str, Any]
        try:
            page = Page.of(grey)
            record = {view: page.features(view, self.encoder) for view in self.views}
            record["kind"] = KINDS.index(page.drawing.kind)
        except InputError as error:
            record = {"error": str(error)}
        with atomic_write(file) as partial:
            np.savez(partial, **record)


def _report_unreadable(causes: dict[str, str], total: int) -> None:
    if not causes:
        return
    listed = "".join(f"\n  {printable(path)}: {cause}" for path, cause in list(causes.items())[:5])
    if len(causes) > _MOST_UNREADABLE * total:
        raise UserError(
            f"model.method=ink finds no spiral or wave in {len(causes)} of the {total} files. "
            f"Check data.root, or choose another method.{listed}"
        )
    notice(f"Left out {counted(len(causes), 'picture')} without a drawing, from scores too:{listed}")
