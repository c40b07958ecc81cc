"""The audit of a dataset, as `inspect` shows it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from pdlightning.caveats import CONFOUNDS
from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import ExperimentSource, Overrides, load_experiment, parse_overrides
from pdlightning.config.protocol import ProtocolConfig
from pdlightning.console import counted, notice, printable
from pdlightning.data.audit import leaked_subjects
from pdlightning.data.cohort import Cohort, load_cohort, select
from pdlightning.data.confounds import find_confounds
from pdlightning.data.contact_sheet import check_contact_sheet, save_contact_sheet
from pdlightning.data.layouts import POOLED_SUBJECT
from pdlightning.data.trainable import checked_caches, training_refusals
from pdlightning.inference.forms import InputForm
from pdlightning.inference.spreadsheet import to_csv
from pdlightning.outputs import OutputKind, check_distinct
from pdlightning.storage import atomic_write

MAPPING = OutputKind.table("mapping", "sample,subject,label,id,path")
_EXAMPLES = 3


class Inspection(dict[str, Any]):
    """A dataset's audit, with the keys of `inspect --json`. Printing it gives the command's text."""

    def __init__(self, cohort: Cohort) -> None:
        super().__init__(_audit(cohort))
        self._cohort = cohort

    def __str__(self) -> str:
        return "\n".join(_lines(self, self._cohort))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each file, which maps runs' hashes and pseudonyms back to files and IDs."""
        return _mapping(self._cohort)


def inspect(
    path: str | Path,
    overrides: Overrides | None = None,
    *,
    experiment: ExperimentSource | None = None,
    contact_sheet: str | Path | None = None,
    mapping: str | Path | None = None,
) -> Inspection:
    """Audits a dataset: classes, subjects, copies, leaks and skipped files.

    Args:
        path: The dataset's folder.
        overrides: Settings as `["key=value"]` or as a mapping.
        experiment: An experiment to take the settings from.
        contact_sheet: A PNG file for samples as the network will see them.
        mapping: A CSV file for the result's `table`.
    """
    given = parse_overrides(overrides) | {"data.root": path}
    settings = load_experiment(experiment or {}, given)
    picture, table = (Path(file) if file else None for file in (contact_sheet, mapping))
    if table:
        MAPPING.check(table, filter(None, [settings.data.labels]))
    if picture:
        check_contact_sheet(picture)
        check_distinct(picture, filter(None, [table]))
    names_method = experiment or "model.method" in given
    cohort = _load(settings, settings.method.inputs if names_method else tuple(InputForm))
    inspection = Inspection(cohort)
    if table:
        sheet = cohort.audit.discovery.sheet
        with atomic_write(MAPPING.check(table, [sheet.file] if sheet else [])) as partial:
            partial.write_text(to_csv(inspection.table), encoding="utf-8", errors="backslashreplace")
        notice(f"Saved {table}. It holds IDs and paths: keep it with the data.")
    if picture:
        is_drawn = cohort.layout == "drawings" or (cohort.table["kind"] != "").all()
        if is_drawn and not experiment and "protocol.base" not in given:
            own = settings.protocol.model_dump(exclude_unset=True)
            settings = settings.model_copy(update={"protocol": ProtocolConfig(base="spiral", **own)})
        save_contact_sheet(cohort, settings, picture)
        notice(f"Saved {picture}.")
    return inspection


def _load(experiment: Experiment, forms: Collection[InputForm]) -> Cohort:
    """Loads a cohort without notices, and keeps every class unless `data.task` names a task."""
    data = experiment.data
    task = "all" if data.task == "auto" else data.task
    whole = load_cohort(data, forms, quiet=True, caches=checked_caches(experiment))
    whole.audit.refusals = training_refusals(whole, experiment)
    return select(whole, data.model_copy(update={"task": task}))


def _audit(cohort: Cohort) -> dict[str, Any]:
    table, audit = cohort.table, cohort.audit
    sheet, by_class = audit.discovery.sheet, table.groupby("label")["subject"]
    return {
        "root": str(audit.root),
        "layout": cohort.layout,
        "sheet": sheet and {"file": str(sheet.file), "columns": sheet.headings},
        "samples": len(table),
        "subjects": table["subject"].nunique(),
        "classes": by_class.size().reindex(cohort.classes, fill_value=0).to_dict(),
        "subjects_per_class": by_class.nunique().reindex(cohort.classes, fill_value=0).to_dict(),
        "kinds": _counts(table["kind"]),
        "shapes": _counts("×".join(map(str, shape)) for shape in table["shape"]),
        "given_split": _counts(table["given"]),
        "duplicates": audit.duplicates,
        "near_copies": audit.near_copies,
        "conflicting_labels": audit.conflicts,
        "leaked_subjects": leaked_subjects(table),
        "subjects_in_two_classes": audit.subjects_in_two_classes,
        "confounds": {CONFOUNDS[one.tag]: one.balanced_accuracy for one in find_confounds(cohort)},
        "subjects_verified": cohort.subjects_verified,
        "subject_sources": [
            {
                "source": str(reading.column.source),
                "title": reading.title,
                "ids": len(reading.column.groups),
                "files": len(reading.column.cells),
                "guessed": reading.is_guess,
                "proves_a_person": reading.is_proof,
                "examples": [{"id": name, "paths": paths} for name, paths in reading.examples],
            }
            for reading in audit.readings
        ],
        "skipped": {str(path): reason for path, reason in sorted(audit.discovery.skipped.items())},
        "unmatched_rows": [row.number for row in audit.discovery.unmatched_rows],
        "train_refusals": audit.refusals,
        "warnings": list(_warnings(cohort)),
        "phantom": cohort.phantom,
        "digest": cohort.digest,
    }


def _lines(found: Inspection, cohort: Cohort) -> list[str]:
    audit = cohort.audit
    lines = [
        f"{audit.root}: {counted(found['samples'], 'sample')} of {counted(found['subjects'], 'subject')}"
        + " (phantoms)" * cohort.phantom,
        f"Layout: {cohort.layout}",
    ]
    if sheet := audit.discovery.sheet:
        lines.append(
            f"Labels: {sheet.file.name}, columns {', '.join(dict.fromkeys(sheet.headings.values()))}"
        )
    lines.append("Subjects come from:" + " nothing, so each file counts as one" * (not audit.readings))
    lines += [
        f"  {reading.describe()}" + ", which is no proof of a person" * (not reading.is_proof)
        for reading in audit.readings
    ]
    lines.append("Classes:")
    width = max(map(len, cohort.classes))
    for name, count in found["classes"].items():
        people = counted(found["subjects_per_class"][name], "subject")
        lines.append(f"  {name:{width}}  {counted(count, 'sample')}, {people}")
    for title, key in (("Kinds", "kinds"), ("Shapes", "shapes"), ("The folder's split", "given_split")):
        if found[key]:
            lines.append(
                f"{title}: {', '.join(_some([f'{name} ({n:,})' for name, n in found[key].items()]))}"
            )
    if found["given_split"]:
        lines.append(f"Subjects on two sides of it: {_verdict(found['leaked_subjects'], cohort)}")

    for title, groups in (
        ("Sets of copies", audit.duplicates),
        ("Pairs of near copies", audit.near_copies),
        ("Conflicting labels", audit.conflicts),
    ):
        lines.append(f"{title}: {len(groups):,}")
        lines += _some([" = ".join(_some(_below(audit.root, paths))) for paths in groups], indent="  ")
    lines.append(f"Skipped files: {len(audit.discovery.skipped):,}")
    for reason, paths in audit.skipped_by_reason().items():
        lines += [f"  {len(paths):,}: {reason}", *_some(_below(audit.root, paths), indent="    ")]
    return [printable(line) for line in lines + found["warnings"]]


def _mapping(cohort: Cohort) -> pd.DataFrame:
    readings = [reading for reading in reversed(cohort.audit.readings) if reading.is_guess]
    guessed = {
        entry: cell.prefix + cell.value for one in readings for entry, cell in one.column.cells.items()
    }
    files = pd.DataFrame(
        [
            (
                entry.facts.sample,
                entry.id or entry.facts.patient_id or guessed.get(entry, entry.scan_id),
                str(entry.path),
            )
            for entry in cohort.audit.discovery.entries
        ],
        columns=["sample", "id", "path"],
    )
    table = cohort.table[["sample", "subject", "label"]].merge(files)
    return table.sort_values(["subject", "sample", "path"], ignore_index=True)


def _verdict(leaked: int, cohort: Cohort) -> str:
    if leaked:
        return f"{leaked}, so training splits again by subject"
    return "0, so it is clean" if cohort.subjects_verified else "unknown, since the subjects are unverified"


def _warnings(cohort: Cohort) -> Iterator[str]:
    yield from cohort.audit.warnings()
    yield from cohort.audit.refusals
    yield from map(str, find_confounds(cohort))
    if pooled := cohort.table["pooled"].sum():
        yield (
            f"{POOLED_SUBJECT} appears to pool several people: splits by subject leave out its "
            f"{counted(pooled, 'drawing')}."
        )


def _counts(values: Iterable[str]) -> dict[str, int]:
    return dict(Counter(filter(None, values)).most_common())


def _below(root: Path, paths: Sequence[str | Path]) -> list[str]:
    return [str(Path(path).relative_to(root)) for path in paths]


def _some(items: Sequence[str], indent: str = "") -> list[str]:
    rest = [f"and {len(items) - _EXAMPLES:,} more"] if len(items) > _EXAMPLES else []
    return [indent + item for item in (*items[:_EXAMPLES], *rest)]
