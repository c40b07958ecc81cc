"""Applies a stored model to files and folders."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from pdlightning.console import notice, progress_bar
from pdlightning.data.inputs import list_inputs, picture_paths
from pdlightning.inference.model import Model
from pdlightning.outputs import OutputKind, PictureKind

PREDICTIONS = OutputKind.table("table of predictions", r'path,prediction(,"?p_.*)?,model,error')
_OVERLAY = PictureKind("overlay")


def predict_files(model: Model, inputs: Sequence[Path], explain: Path | None = None) -> pd.DataFrame:
    """Returns the model's row for each input, and saves overlays in the folder `explain`."""
    overlays = _OVERLAY.check_all(picture_paths(inputs, explain), inputs) if explain else []
    explained = 0

    with progress_bar("Predicting", len(inputs)) as advance:

        def on_input(index: int, prepared: Any) -> None:
            nonlocal explained
            picture = model.predictor.explain(prepared) if explain and prepared is not None else None
            if picture is not None:
                _OVERLAY.save(Image.fromarray(picture), overlays[index])
                explained += 1
            advance()

        table = model.predict(inputs, on_input)
    if explain:
        notice(f"Saved {explained} overlays in {explain}." if explained else "This model gave no overlays.")
    return table


def inputs_in(model: Model, path: Path) -> list[Path]:
    """Returns the file itself or the model's inputs in a folder, and says what was passed over."""
    return list_inputs(path, model.predictor.inputs_in)
