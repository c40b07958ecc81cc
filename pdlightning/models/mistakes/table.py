"""Chooses the answers to look at, and finds their files and subjects in the run's data."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from pdlightning.config.loading import Overrides
from pdlightning.config.methods import input_forms
from pdlightning.console import counted, notice
from pdlightning.data.cohort import load_cohort
from pdlightning.data.identify import identify
from pdlightning.evaluation.predictions import is_correct, output_of
from pdlightning.inference.errors import UserError
from pdlightning.outputs import OutputKind
from pdlightning.tracking.stored_run import StoredRun
from pdlightning.training.resume import apply_resume_overrides

WRONG, UNCERTAIN = "wrong", "uncertain"
# Not `label`: saved in the data's folder, the table would pass for its label sheet.
_FIRST = ["answer", "subject", "path", "truth", "prediction", "probability"]
_LAST = ["times_wrong", "times_scored", "repeat", "fold", "sample"]
TABLE = OutputKind.table("table of mistakes", ",".join([*_FIRST, "(.*,)?" + ",".join(_LAST)]))


def choose_rows(scored: pd.DataFrame, classes: Sequence[str], uncertain: int) -> pd.DataFrame:
    """Returns the wrong answers, the surest first, and then the right ones that came nearest to being wrong.

    A sample that was scored in several repeats gets one row: that of its worst answer.
    """
    output, is_wrong = output_of(scored, classes), ~is_correct(scored)
    probability = margin = np.full(len(scored), np.nan)
    if output.probabilities is not None:
        probability = output.probabilities[np.arange(len(scored)), output.predicted]
        margin = np.diff(np.sort(output.probabilities)[:, -2:])[:, 0]
        if "threshold" in scored:
            margin = (scored["threshold"] - output.probabilities[:, 1]).abs().fillna(pd.Series(margin))
    rows = scored.assign(answer=np.where(is_wrong, WRONG, UNCERTAIN), probability=probability, wrong=is_wrong)
    by_sample = rows.groupby("sample")["wrong"]
    rows = rows.assign(times_wrong=by_sample.transform("sum"), times_scored=by_sample.transform("size"))
    rows = rows.assign(margin=np.where(is_wrong, -margin, margin))
    rows = rows.sort_values(["wrong", "margin"], ascending=[False, True]).drop_duplicates("sample")
    right = rows[~rows["wrong"] & rows["margin"].notna()]
    chosen = pd.concat([rows[rows["wrong"]], right.head(uncertain)])
    return chosen.drop(columns=["wrong", "margin"]).rename(columns={"label": "truth"})


def with_files(rows: pd.DataFrame, run: StoredRun, overrides: Overrides | None) -> pd.DataFrame:
    """Puts the path and the real ID in each row. A person's answer gets a row for each of their files."""
    files = pd.concat(_files_of(each, overrides) for each in _runs_with_data(run)).drop_duplicates("sample")
    if answers_for_people(run):
        assert run.split is not None
        rows = rows.drop(columns="sample").merge(run.split[["subject", "sample"]].drop_duplicates())
    table = rows.drop(columns="subject").merge(files, on="sample", how="left")
    if missing := table["path"].isna().sum():
        if missing == len(table):
            raise UserError(f"The data holds no sample of run {run.title}. Set data.root to the run's data.")
        notice(
            f"No file was found for {counted(missing, 'answer')}: it was changed or removed since the run."
        )
    between = [name for name in table if name not in (*_FIRST, *_LAST)]
    return table.fillna({"path": "", "subject": ""})[[*_FIRST, *between, *_LAST]]


def answers_for_people(run: StoredRun) -> bool:
    """Returns whether each of a run's answers is the vote of a person's spirals and waves."""
    scored = run.val if run.test is None else run.test
    has_kinds = run.split is not None and "kind" in run.split and run.split["kind"].nunique() > 1
    return run.type == "fusion" and has_kinds and scored is not None and "kind" not in scored


def members_of(run: StoredRun) -> list[StoredRun]:
    """Returns the runs that a fusion was made from, and none for any other run."""
    members = run.record.params.get("fusion.members", "").split()
    return [StoredRun(run.store, run.store.run(member)) for member in members]


def _runs_with_data(run: StoredRun) -> list[StoredRun]:
    return [one for member in members_of(run) for one in _runs_with_data(member)] or [run]


def _files_of(run: StoredRun, overrides: Overrides | None) -> pd.DataFrame:
    """Returns the sample, path and ID of each file in a run's data."""
    # An evaluation of version 0.1.0 has no config.yaml.
    settings = run.store.config(run.record.id) or {"data": {"root": run.record.params.get("data.root")}}
    data = apply_resume_overrides(settings, overrides).data
    if not data.root.exists():
        raise UserError(
            f"The data of run {run.title} is not in {data.root}. If it has moved, add data.root=FOLDER. "
            "Otherwise run this command on the machine that has the data."
        )
    cohort = load_cohort(data, input_forms(run.record.tags), quiet=True, for_stored_run=True)
    stated = {str(entry.path): entry.id for entry in cohort.audit.discovery.entries}
    paths = list(cohort.table["path"])
    ids = [stated[path] for path in paths]
    if not all(ids):
        ids = [
            own or found
            for own, found in zip(ids, identify([data.root], list(map(Path, paths))), strict=True)
        ]
    return pd.DataFrame({"sample": cohort.table["sample"], "path": paths, "subject": ids})
