"""Applies a stored model to files and folders."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from pdlightning.console import counted, notice, printable, progress_bar
from pdlightning.data.identify import identify
from pdlightning.data.inputs import list_inputs, picture_paths
from pdlightning.evaluation.predictions import output_of
from pdlightning.inference.fusion import vote_by_group
from pdlightning.inference.model import Input, Model
from pdlightning.inference.spreadsheet import to_csv
from pdlightning.models.loading import load_model
from pdlightning.outputs import OutputKind, PictureKind, check_distinct
from pdlightning.parallel import in_processes_if_long
from pdlightning.storage import atomic_write

PREDICTIONS = OutputKind.table(
    "table of predictions",
    r'(path(,subject)?|subject,path,files,unanswered),prediction(,"?p_.*)?,model,error',
)
_OVERLAY = PictureKind("overlay")
_FILES_A_JOB = 16


def predict(
    model: str | Path,
    paths: str | Path | Iterable[str | Path],
    output: str | Path | None = None,
    explain: str | Path | None = None,
    *,
    by_subject: bool = False,
    subject_pattern: str | None = None,
    sheet: str | Path | None = None,
) -> pd.DataFrame:
    """Returns a model's answer for each file. A bad file gets its cause in `error`, and no prediction.

    Args:
        model: NAME@ALIAS, NAME/VERSION, a model URI, a run or a model's folder.
        paths: Files and folders.
        output: A CSV file to write the table to.
        explain: A folder to save each file's Grad-CAM overlay in.
        by_subject: Gives a row for each subject, from the vote of their files.
        subject_pattern: A regular expression on each file's path. Its first group is the subject.
        sheet: A sheet that lists each file's subject, if it is not in the folder.
    """
    given = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | Path) else paths)]
    loaded = load_model(model)
    files = [found for path in given for found in list_inputs(path, loaded.predictor.inputs_in)]
    owners = identify(given, files, subject_pattern, Path(sheet).expanduser() if sheet else None)
    inputs, subjects = [], []
    for file, owner in zip(files, owners, strict=True):
        for one in loaded.people_of(file):
            inputs.append(one)
            subjects.append(one.person or owner)

    pictures = picture_paths([Path(one.path) for one in inputs], Path(explain)) if explain else []
    target = PREDICTIONS.check(Path(output), files) if output else None
    if output and explain:
        check_distinct(Path(output), [Path(explain), *pictures])
    table = predict_files(loaded, inputs, _OVERLAY.check_all(pictures, files))
    table.insert(1, "subject", pd.Series(subjects, dtype=str))
    if by_subject:
        table = _by_subject(table, loaded)
    if target:
        with atomic_write(target) as unfinished:
            unfinished.write_bytes(to_csv(table).encode())
    return table


def predict_files(
    model: Model, inputs: Sequence[Input | Path], overlays: Sequence[Path] = ()
) -> pd.DataFrame:
    """Returns exactly one row for each input. Given a file for each, it saves their overlays there."""
    parts = [slice(start, start + _FILES_A_JOB) for start in range(0, len(inputs), _FILES_A_JOB)]
    jobs = [(inputs[part], overlays[part]) for part in parts or [slice(0)]]
    # Each worker would take seconds to import torch.
    mapping = map if "torch" in model.predictor.requirements() else in_processes_if_long
    tables, explained = [], 0
    with progress_bar("Predicting", len(inputs)) as advance:
        for table, pictures in mapping(partial(_answer, model), jobs):
            tables.append(table)
            explained += pictures
            for _ in range(len(table)):
                advance()
    if overlays:
        saved = f"Saved {explained} overlays in {overlays[0].parent}."
        notice(saved if explained else "This model gave no overlays.")
    return pd.concat(tables, ignore_index=True)


def _answer(model: Model, job: tuple[Sequence[Input | Path], Sequence[Path]]) -> tuple[pd.DataFrame, int]:
    """Returns the rows for some inputs, and how many overlays it has saved."""
    inputs, overlays = job
    saved = []

    def save_overlay(index: int, prepared: Any) -> None:
        if (picture := model.predictor.explain(prepared)) is not None:
            _OVERLAY.save(Image.fromarray(picture), overlays[index])
            saved.append(index)

    return model.answer(inputs, save_overlay if overlays else None), len(saved)


def _by_subject(table: pd.DataFrame, model: Model) -> pd.DataFrame:
    """Joins each subject's files by the vote that a run's results per subject use."""
    unnamed, failed = table["subject"] == "", table["error"] != ""
    if unnamed.any():
        notice(
            f"No subject was found for {counted(unnamed.sum(), 'file')}, so each has a row of its own. "
            "Say where the IDs are with --subject-pattern or --sheet."
        )
    keys = [subject or row for row, subject in enumerate(table["subject"])]
    groups = pd.factorize(np.array(keys, dtype=object))[0]
    answered_first = table.assign(group=groups).sort_values("error", kind="stable")
    rows = answered_first.groupby("group")[["subject", "path"]].first()
    rows["files"], rows["unanswered"] = (part.groupby(groups).sum() for part in (~failed, failed))
    if not failed.all():
        voters, answered = pd.factorize(groups[~failed])
        votes = output_of(table[~failed], model.classes)
        voted = vote_by_group("hard" if votes.probabilities is None else "soft", votes, voters)
        rows = rows.join(pd.DataFrame(model.calibration.columns(voted, model.classes), index=answered))
    if len(partly := table[failed & (rows["files"] > 0).to_numpy()[groups]]):
        notice(
            f"{counted(len(partly), 'file')} got no answer, and their subjects' other files decide. "
            f"{printable(partly['path'].iloc[0])}: {printable(partly['error'].iloc[0])}."
        )
    rows = rows.reindex(columns=["subject", "path", "files", "unanswered", *model.columns[1:]])
    errors = table["error"].groupby(groups).first().where(rows["files"] == 0, "")
    return rows.assign(
        prediction=rows["prediction"].astype(object).fillna(""), model=model.name, error=errors
    )
