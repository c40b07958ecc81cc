"""A run's metrics as its logger knows them, and the points that bring the store up to date.

MLflow can't delete a point. So a later one at the same step replaces it, and NaN stands for none.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

EPOCH_SECONDS, LEARNING_RATE = "epoch/seconds", "epoch/learning_rate"
SYSTEM = "system/"
_CURVES = ("train/", "val/", EPOCH_SECONDS, LEARNING_RATE)

Point = tuple[str, float, int, int]  # key, value, time in milliseconds, step


def is_result(key: str) -> bool:
    """Returns whether a metric describes the chosen model, and so is no curve."""
    return key.startswith(("test/", "best_val/")) or key in ("temperature", "threshold")


def is_timing(key: str) -> bool:
    """Returns whether a metric measures the machine, and so differs between equal runs."""
    return key == EPOCH_SECONDS or key.startswith(SYSTEM)


class Points:
    """Each method that changes something returns the points to send."""

    def __init__(self, stored: Iterable[Point]) -> None:
        self._steps: dict[str, dict[int, tuple[float, int]]] = defaultdict(dict)
        for key, value, timestamp, step in sorted(stored, key=lambda point: point[2]):
            self._steps[key][step] = (value, timestamp)
        self._logged: dict[str, set[int]] = defaultdict(set)  # the steps that this attempt has passed
        self.has_replaced = False

    @property
    def has_trained(self) -> bool:
        """Whether this attempt has logged curves."""
        return bool(self._logged)

    def last(self) -> dict[str, Point]:
        """Returns the last point of each metric."""
        steps = {key: self._defined(key) for key in sorted(self._steps)}
        return {key: (key, *self._steps[key][max(at)], max(at)) for key, at in steps.items() if at}

    def add(self, metrics: Mapping[str, float | None], step: int) -> list[Point]:
        """Sets the curves' values at a step."""
        for key in metrics:
            self._logged[key].add(step)
        return [point for key, value in metrics.items() for point in self._set(key, step, value)]

    def end_curves(self) -> list[Point]:
        """Withdraws the points of an earlier attempt that this one didn't pass through."""
        if not self.has_trained:
            return []
        keys = [key for key in self._steps if key in self._logged or key.startswith(_CURVES)]
        stale = [(key, step) for key in keys for step in self._defined(key) - self._logged[key]]
        return [point for key, step in stale for point in self._set(key, step, None)]

    def set_results(self, metrics: Mapping[str, float | None]) -> list[Point]:
        """Makes these the only results. A new one is at step 0, which the UI draws as a bar."""
        points = []
        for key in {*metrics, *(key for key in self._steps if is_result(key) and key not in self._logged)}:
            last = max(self._steps[key], default=0)
            for step in {last, *self._steps[key]}:
                points += self._set(key, step, metrics.get(key) if step == last else None)
        return sorted(points)

    def _defined(self, key: str) -> set[int]:
        return {step for step, (value, _) in self._steps[key].items() if not math.isnan(value)}

    def _set(self, key: str, step: int, value: float | None) -> list[Point]:
        new = float(value) if value is not None and math.isfinite(value) else math.nan
        old, then = self._steps[key].get(step, (math.nan, 0))
        if new == old or (math.isnan(new) and math.isnan(old)):
            return []
        self.has_replaced |= step in self._steps[key]
        now = max(int(time.time() * 1000), then + 1)  # the other machine's clock may be ahead
        self._steps[key][step] = (new, now)
        return [(key, new, now, step)]
