"""A cohort: one row for each distinct, labelled sample of a dataset."""

from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from pdlightning import storage
from pdlightning.config.data import DataConfig
from pdlightning.config.experiment import Experiment
from pdlightning.console import counted, notice, printable
from pdlightning.data.audit import CONFLICT, Audit, audited
from pdlightning.data.classes import infer_task, sort_classes, task_labels
from pdlightning.data.discovery import discover
from pdlightning.data.sample_cache import SampleCache, filling
from pdlightning.data.subjects import Subjects, find_subjects, joined
from pdlightning.inference.errors import UserError
from pdlightning.inference.forms import InputForm


@dataclass(frozen=True, eq=False)
class Cohort:
    """The distinct samples of a dataset, with their classes and the audit of their files."""

    # sample, subject (a pseudonym), label, path, kind, shape; given: its side in the split that came with
    # the data ("test+train" for copies on both); pooled: its subject's code stands for several people;
    # site, scanner, sex, age: text from the sheet, the header or the source's folder, "" where unknown.
    table: pd.DataFrame
    classes: list[str]  # of two, the second is the positive one
    task: str = "all"
    phantom: bool = False
    subjects_verified: bool = True
    layout: str = "folders"
    audit: Audit = field(default_factory=Audit, repr=False)
    aligned: bool = False  # whether its volumes go through the aligner, which has accepted them all

    @cached_property
    def digest(self) -> str:
        """Hash of the samples, labels and subjects. Moving or renaming files doesn't change it."""
        return storage.digest(self.table[["sample", "label", "subject"]].to_numpy().tolist())

    @cached_property
    def cells(self) -> dict[str, Mapping[str, str]]:
        """Each sample's row of the label sheet, by heading. It is empty without a sheet."""
        return {entry.facts.sample: entry.row.cells for entry in reversed(self.audit.discovery.entries)}

    @property
    def form(self) -> InputForm:
        """The form that all of its samples have."""
        return InputForm.of(self.table["shape"].iloc[0])

    def positions(self, rows: pd.DataFrame) -> np.ndarray:
        """Returns where each of these rows stands in the table."""
        return pd.Index(self.table["sample"]).get_indexer(rows["sample"])

    def with_rows(self, table: pd.DataFrame) -> Self:
        """Returns a copy of the cohort that has this table."""
        return replace(self, table=table.reset_index(drop=True))


def load_cohort(
    data: DataConfig,
    forms: Collection[InputForm] = tuple(InputForm),
    *,
    quiet: bool = False,
    for_stored_run: bool = False,
    samples: Container[str] | None = None,
    caches: Iterable[SampleCache] = (),
) -> Cohort:
    """Reads the whole dataset. Where it mixes forms of input, `forms` says which are wanted.

    A stored run has its subjects already, so for one it is no error that they can't be read. It also keeps
    its `samples`, by default all, where a new run would leave them out.

    New files fill the `caches` as they are read.
    """
    found = discover(
        data,
        forms,
        (lambda entry: samples is None or entry.facts.sample in samples) if for_stored_run else None,
        filling(caches),
    )
    try:
        has_pattern = data.subject_pattern is not None
        parts = [find_subjects(entries, layout, has_pattern) for layout, entries in found.groups]
        subjects = joined(parts, share_ids=data.layout != "sources")
    except UserError:
        if not for_stored_run:
            raise
        subjects = Subjects()
        if not quiet:
            notice("It is not clear who is who in this data. The run keeps its stored subjects and split.")
    table, audit = audited(found, subjects, data.root)
    if table.empty:
        raise UserError(f"{data.root} holds no usable sample. {audit.conflicts[0][0]}: {CONFLICT}.")
    table["header"] = table["path"].map({str(entry.path): entry.facts.header for entry in found.entries})
    if not quiet:
        for line in audit.notices():
            notice(line)
    return Cohort(
        table,
        sort_classes(table["label"].unique()),
        phantom=any(entry.facts.phantom for entry in found.entries),
        subjects_verified=not audit.unverified,
        layout=found.layout.name,
        audit=audit,
    )


def load_cohort_for(experiment: Experiment, **options: Any) -> Cohort:
    """Reads an experiment's dataset with the options of `load_cohort`, and fills its method's caches."""
    method = experiment.method
    return load_cohort(experiment.data, method.inputs, caches=method.sample_caches(experiment), **options)


def resolve_task(cohort: Cohort, data: DataConfig) -> str:
    """Returns `data.task`, with `auto` replaced by the task that the cohort's classes imply."""
    if data.task != "auto":
        return data.task
    return infer_task(cohort.classes, is_time_series=cohort.form is InputForm.TIME_SERIES)


def select(cohort: Cohort, data: DataConfig) -> Cohort:
    """Keeps the samples of the task and of the kind of drawing, and gives them the task's labels."""
    task = resolve_task(cohort, data)
    labels = task_labels(cohort.classes, task)
    if data.task == "auto" and len(set(labels.values())) < len(labels):
        merged = " and ".join(name for name, label in labels.items() if label == "Non-PD")
        notice(f"The task is {task}: {merged} count as Non-PD. Set data.task for another.")

    table = _of_kind(cohort.table, data)
    inside = table["label"].isin(labels)
    if not inside.all():
        counts = table["label"][~inside].value_counts().sort_index()
        listed = printable(", ".join(f"{name} {count}" for name, count in counts.items()))
        notice(
            f"Left out {counted(counts.sum(), 'sample')} outside the task {task} ({listed}). "
            "data.task=all keeps every class."
        )
    table = table[inside].assign(label=table["label"][inside].map(labels))
    return replace(cohort.with_rows(table), classes=sort_classes(labels.values()), task=task)


def _of_kind(table: pd.DataFrame, data: DataConfig) -> pd.DataFrame:
    if data.kind is None:
        return table
    if (table["kind"] == "").all():
        notice(f"No folder or file name tells spirals from waves, so every sample counts as a {data.kind}.")
        return table.assign(kind=data.kind)
    wanted = table["kind"] == data.kind
    if not wanted.any():
        raise UserError(f"{data.root} holds no {data.kind} drawings. Change data.kind or data.root.")
    if not wanted.all():
        notice(f"Left out {counted((~wanted).sum(), 'sample')} of another kind than {data.kind}.")
    return table[wanted]
