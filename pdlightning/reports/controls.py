"""The verdict on shuffled-label controls."""

import numpy as np
import pandas as pd

from pdlightning.caveats import ONE_CLASS
from pdlightning.evaluation.controls import against_chance
from pdlightning.evaluation.paired import holm
from pdlightning.reports.formats import CAVEATS
from pdlightning.reports.parts import Section, Table
from pdlightning.reports.rows import ResultRow
from pdlightning.tracking.stored_run import StoredRun

_LEVEL = 0.05
_ENOUGH_PERMUTATIONS = 5


def sections(run: StoredRun, rows: list[ResultRow]) -> list[Section]:
    """Returns the test of each control against chance, with a warning if one beats it."""
    controls = [row for row in rows if row.is_control]
    if not controls:
        return []
    tests = [against_chance([each.scored() for each in row.runs], row.classes) for row in controls]
    corrected = holm(test.p for test in tests)
    frame = pd.DataFrame(
        {
            "Control": row.label,
            "Permutations": len(row.runs),
            "Balanced accuracy": float(np.mean(test.balanced_accuracies)),
            "Lowest": min(test.balanced_accuracies),
            "Highest": max(test.balanced_accuracies),
            "Chance": test.chance,
            "p": test.p,
            "p (Holm)": p,
            "Verdict": "suggests a leak" if p < _LEVEL else "no sign of a leak",
            CAVEATS: ", ".join(row.caveats),
        }
        for row, test, p in zip(controls, tests, corrected, strict=True)
    )
    table = Table(
        "Shuffled-label controls",
        frame,
        "One-sided: p is the larger of a t-test over the permutations and a z-test against guessing. "
        "Holm's correction is over the rows.",
    )
    leaking = [row.label for row, p in zip(controls, corrected, strict=True) if p < _LEVEL]
    warning = f"A control beats chance, which suggests a leak: {'; '.join(leaking)}." if leaking else ""
    return [Section("Controls", _note(controls, bool(leaking)), [table], warning=warning)]


def _note(controls: list[ResultRow], leaking: bool) -> str:
    note = "A control repeats the whole procedure with shuffled labels, so it has nothing to learn."
    if leaking:
        return f"{note} One beats chance all the same, so the procedure may inflate the real result too."
    note += " No control beats chance. That doesn't rule out a confound, such as the scanner."
    if min(len(row.runs) for row in controls) < _ENOUGH_PERMUTATIONS:
        note += f" With fewer than {_ENOUGH_PERMUTATIONS} permutations, only a gross leak would show."
    if all(ONE_CLASS in each.caveats for row in controls for each in row.runs):
        note += " Every control answered one class; a model that is trained too briefly can't show a leak."
    return note
