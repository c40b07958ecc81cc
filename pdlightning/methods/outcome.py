"""What every method hands back, for the run to score and record."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

from pdlightning.inference.predictor import Predictor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Outcome:
    predictor: Predictor | None  # None where there is no model to register
    test: pd.DataFrame | None  # predictions; None when `outputs.test` is off
    val: pd.DataFrame | None  # predictions on rows that were neither fitted nor in that fold's test set
    procedure: str  # one sentence for the model card: how the predictor was fitted and chosen
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # stored as tables/NAME.csv
    figures: dict[str, Callable[[], "Figure"]] = field(default_factory=dict)  # stored as figures/NAME.png
    split: pd.DataFrame | None = None  # replaces split.csv, where a paper's procedure makes its own
