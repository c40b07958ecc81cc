"""Aligns each DaT-SPECT volume of a cohort once, and leaves out those that are no usable scans."""

import sys
from collections import defaultdict
from dataclasses import replace

import pandas as pd

from pdlightning.cache import Arrays, Cache
from pdlightning.config.data import DataConfig
from pdlightning.console import counted, notice, printable
from pdlightning.data.cohort import Cohort
from pdlightning.data.sample_cache import SampleArrays
from pdlightning.data.samples import Sample
from pdlightning.inference import dat
from pdlightning.inference.dat.align import AlignedScan, align
from pdlightning.inference.dat.template import is_on_template_grid
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.forms import InputForm
from pdlightning.inference.io import Scan
from pdlightning.inference.preprocess import Grid


def with_alignment(cohort: Cohort, data: DataConfig) -> Cohort:
    """Marks a cohort of volumes as aligned, unless `data` says not to, and leaves out what can't be."""
    if cohort.form is not InputForm.VOLUME or data.align is False:
        return cohort
    if data.slices and not data.align and not all(is_on_template_grid(*grid) for grid in grids_of(cohort)):
        notice(
            "data.slices names the files' own slices, so the scans are neither aligned nor checked. "
            "Leave it out, or set data.align=true to take those slices of the template."
        )
        return cohort
    table = cohort.table
    causes = refusal_causes(table)
    if (causes != "").all():
        raise UserError(
            f"{data.root} holds no usable DaT-SPECT scan. {printable(table['path'].iloc[0])}: "
            f"{causes.iloc[0]}. For other volumes, name their slices in data.slices."
        )
    for line in describe_refusals(table, causes):
        notice(f"Left out {line}")
    return replace(cohort.with_rows(table[causes == ""]), aligned=True)


def refusal_causes(table: pd.DataFrame) -> pd.Series:
    """Returns why each row is no usable DaT-SPECT scan, and "" where it is one."""
    found = _alignments().of_all(table, "Aligning")
    return pd.Series([str(entry.get("error", "")) for entry in found], table.index)


def describe_refusals(table: pd.DataFrame, causes: pd.Series) -> list[str]:
    """Returns a line for each cause, with the count by class: a loss from one class alone biases a result."""
    alike = defaultdict(list)
    for index, cause in causes[causes != ""].items():
        alike["".join(letter for letter in cause if not letter.isdigit())].append(index)
    lines = []
    for rows in (table.loc[indices] for indices in alike.values()):
        classes = ", ".join(f"{name} {count}" for name, count in rows.groupby("label").size().items())
        example = f"{'such as ' * (len(rows) > 1)}{rows['path'].iloc[0]}: {causes[rows.index[0]]}"
        lines.append(printable(f"{counted(len(rows), 'volume')} ({classes}), {example}."))
    return lines


def read_aligned(sample: Sample) -> AlignedScan:
    """Reads a volume, with its alignment from the cache."""
    found = _alignments().of(sample)
    if "error" in found:
        raise UserError(f"{printable(sample.path)}: {found['error']}.")
    pose = found["rotation"], found["centre"], found["size"]
    return AlignedScan(_read_scan(sample), *pose, float(found["reference"]), float(found["fit"]))


def grids_of(cohort: Cohort) -> tuple[Grid, ...]:
    """Returns the shapes and voxel sizes that a cohort's volumes have."""
    facts = {str(entry.path): entry.facts for entry in cohort.audit.discovery.entries}
    used = (facts[path] for path in cohort.table["path"])
    return tuple(sorted({Grid(tuple(each.shape), tuple(each.spacing)) for each in used if each.spacing}))


def _alignments() -> SampleArrays:
    return SampleArrays(Cache("alignments", code=[dat, sys.modules[__name__]]), _find_alignment)


def _read_scan(sample: Sample) -> Scan:
    content = sample.read()
    assert isinstance(content, Scan)
    return content


def _find_alignment(sample: Sample) -> Arrays:
    try:
        aligned = align(_read_scan(sample))
    except InputError as error:
        return {"error": str(error)}
    return {name: getattr(aligned, name) for name in ("rotation", "centre", "size", "reference", "fit")}
