"""Checks, by what the index knows, that a cohort's time series are alike."""

from collections import Counter

from pdlightning.console import printable
from pdlightning.data.cohort import Cohort
from pdlightning.data.index import Facts
from pdlightning.inference.census.geometry import Geometry, check_modality
from pdlightning.inference.errors import InputError, UserError


def common_geometry(cohort: Cohort, first_frames: int | None) -> Geometry:
    """Returns the geometry of most series. Raises UserError for any that differs, or alone shows no head."""
    facts, wants_heads = _facts_by_path(cohort), are_heads(cohort)
    found = {
        path: Geometry.of(tuple(one.shape), tuple(one.spacing), first_frames) for path, one in facts.items()
    }
    shape = Counter((one.frames, one.grid) for one in found.values()).most_common(1)[0][0]
    usual = Counter(one for one in found.values() if (one.frames, one.grid) == shape).most_common(1)[0][0]
    problems = []
    for path, geometry in found.items():
        try:
            check_modality(facts[path].modality)
            usual.check(geometry, "most series")
            if wants_heads and facts[path].why_no_head:
                raise InputError(facts[path].why_no_head)
        except InputError as error:
            problems.append(f"{printable(path)}: {error}.")
    if problems:
        count = f"{len(problems)} of {len(found)} series can't be used. Mend them, or take them out."
        raise UserError("\n".join([count, *problems[:5]]))
    return usual


def are_heads(cohort: Cohort) -> bool:
    """Returns whether most series pass for heads. If not, that test doesn't suit their protocol."""
    facts = _facts_by_path(cohort).values()
    return 2 * sum(not one.why_no_head for one in facts) >= len(facts)


def _facts_by_path(cohort: Cohort) -> dict[str, Facts]:
    facts = {str(entry.path): entry.facts for entry in cohort.audit.discovery.entries}
    return {path: facts[path] for path in cohort.table["path"]}
