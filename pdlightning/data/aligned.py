"""Aligns each DaT-SPECT volume of a cohort once, and leaves out those that are no usable scans."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pdlightning.cache import Arrays, Cache
from pdlightning.config.data import DataConfig
from pdlightning.console import counted, notice, printable, progress
from pdlightning.data.cohort import Cohort
from pdlightning.data.samples import Sample, samples_of
from pdlightning.inference import dat
from pdlightning.inference.dat.align import AlignedScan, align
from pdlightning.inference.dat.template import is_on_template_grid
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.forms import InputForm
from pdlightning.inference.io import Scan
from pdlightning.inference.preprocess import Grid, Preprocessing
from pdlightning.parallel import map_in_processes

_WORTH_PROCESSES = 40  # scans. Fewer are aligned in the time that workers take to start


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
    samples, cache = samples_of(table), _cache()
    missing = [sample for sample in samples if not cache.has_arrays(sample.key)]
    if len(missing) >= _WORTH_PROCESSES:
        for _ in progress(map_in_processes(_alignment_of, missing), "Aligning", len(missing)):
            pass
    found = cache.all_arrays({sample.key: partial(_find_alignment, sample) for sample in samples}, "Aligning")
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


def read_for(sample: Sample, spec: Preprocessing) -> Scan | AlignedScan | np.ndarray:
    """Reads a sample for `preprocess`, which then need not align it again."""
    return read_aligned(sample) if spec.align and sample.header else sample.read()  # an image has no header


def read_aligned(sample: Sample) -> AlignedScan:
    """Reads a volume, with its alignment from the cache."""
    found = _alignment_of(sample)
    if "error" in found:
        raise UserError(f"{printable(sample.path)}: {found['error']}.")
    pose = found["rotation"], found["centre"], found["size"]
    return AlignedScan(_read_scan(sample), *pose, float(found["reference"]), float(found["fit"]))


def map_aligned(function: Callable[..., Arrays], table: pd.DataFrame, *settings: Any) -> Iterator[Arrays]:
    """Yields `function(aligned, *settings)` for each row, as named arrays, one at a time.

    Results are cached by the settings and by the source of the function's module, so it must be a
    module's own function, and the settings JSON-like.
    """
    code = [dat, sys.modules[function.__module__]]
    cache = Cache("aligned", function.__qualname__, settings, code=code)

    def compute(sample: Sample) -> Arrays:
        return function(read_aligned(sample), *settings)

    return cache.all_arrays(
        {sample.key: partial(compute, sample) for sample in samples_of(table)}, "Measuring"
    )


def grids_of(cohort: Cohort) -> tuple[Grid, ...]:
    """Returns the shapes and voxel sizes that a cohort's volumes have."""
    facts = {str(entry.path): entry.facts for entry in cohort.audit.discovery.entries}
    used = (facts[path] for path in cohort.table["path"])
    return tuple(sorted({Grid(tuple(each.shape), tuple(each.spacing)) for each in used if each.spacing}))


def _cache() -> Cache:
    return Cache("alignments", code=[dat, sys.modules[__name__]])


def _alignment_of(sample: Sample) -> Arrays:
    return _cache().arrays(sample.key, partial(_find_alignment, sample))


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
