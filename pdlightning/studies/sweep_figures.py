"""A sweep's history, and how much each key mattered."""

import warnings

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from optuna.importance import get_param_importances
from optuna.trial import TrialState

from pdlightning.config.sweep import Sweep
from pdlightning.evaluation.figures.style import COLOURS, legend, new_figure, plain
from pdlightning.studies.search import OptunaStudy


def history(sweep: Sweep, trials: pd.DataFrame, winner: int) -> Figure:
    """Draws each trial's objective, the best so far, and the winner."""
    figure, (ax,) = new_figure(panel=(6.4, 3.8))
    values = trials.set_index("trial").objective
    best = (values.cummin() if sweep.direction == "minimize" else values.cummax()).ffill()
    ax.step(best.index, best, where="post", color="0.4", linewidth=1.2, label="best so far")
    ax.plot(values.index, values, "o", color=COLOURS[0], markersize=5, label="complete")
    ax.plot(winner, values[winner], "*", color=COLOURS[1], markersize=14, label=f"winner (trial {winner})")
    # These have no final value, so they stand on the axis.
    for state, marker in (("pruned", "|"), ("failed", "x")):
        if len(numbers := trials.trial[trials.state == state]):
            style = {"color": "0.2", "transform": ax.get_xaxis_transform(), "label": state}
            ax.plot(numbers, [0.025] * len(numbers), marker, **style)  # type: ignore[arg-type]
    if sweep.objective == "loss" and 0 < 10 * values.min() < values.max():
        ax.set_yscale("log")
    ax.margins(y=0.12)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Trial", ylabel=f"Validation {sweep.objective.replace('_', ' ')}", title="Search history")
    legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def importance(search: OptunaStudy) -> Figure:
    """Draws Optuna's estimate of how much each key mattered."""
    complete = search.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    figure, (ax,) = new_figure(panel=(6.4, 1.4 + 0.35 * len(search.sweep.space)))
    ax.set(title=f"Importance, estimated from {len(complete)} complete trials", xlabel="Share", xlim=(0, 1.1))
    if len({trial.value for trial in complete}) < 2:
        ax.text(0.5, 0.5, "It takes two trials with different results.", ha="center", transform=ax.transAxes)
        ax.set_axis_off()
        return figure
    with warnings.catch_warnings(action="ignore"):
        shares = get_param_importances(search.study)
    bars = ax.barh([plain(key) for key in shares], list(shares.values()), color=COLOURS[0])
    ax.bar_label(bars, fmt="%.2f", padding=3, fontsize=9)
    ax.invert_yaxis()
    return figure
