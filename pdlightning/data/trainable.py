"""What `train` would refuse in a cohort, before any run exists."""

import io
from collections.abc import Callable
from contextlib import redirect_stderr, suppress

from pdlightning.config.experiment import Experiment
from pdlightning.console import counted, printable
from pdlightning.data.aligned import describe_refusals, refusal_causes, with_alignment
from pdlightning.data.cache import ImageCache, load_images, preprocessing_for
from pdlightning.data.cohort import Cohort
from pdlightning.data.samples import samples_of
from pdlightning.data.series import common_geometry
from pdlightning.data.splits import load_task_cohort, split_cohort
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.forms import InputForm
from pdlightning.inference.preprocess import preprocess

_MOST_GRIDS = 20
_ANY_SIZE = 32  # the network's own would take torch to find


def checked_caches(experiment: Experiment) -> list[ImageCache]:
    """Returns the caches that `training_refusals` reads."""
    with suppress(UserError):  # it will say so
        return [ImageCache.expected(experiment, _ANY_SIZE)] * (InputForm.IMAGE in experiment.method.inputs)
    return []


def training_refusals(cohort: Cohort, experiment: Experiment) -> list[str]:
    """Returns a line for each reason why `train` would refuse the cohort with these settings."""
    checks: list[Callable[[Cohort, Experiment], object]] = [_check_split]
    if cohort.form is InputForm.TIME_SERIES:
        checks.append(_check_series)
    elif InputForm.IMAGE in experiment.method.inputs:
        checks += [_check_alignment, _check_preprocessing]
    lines = []
    for check in checks:
        try:
            with redirect_stderr(io.StringIO()):  # these notices are about a run, and there is none
                check(cohort, experiment)
        except UserError as error:
            lines.append(f"With these settings `train` would refuse: {' '.join(str(error).splitlines())}")
    return list(dict.fromkeys(lines))


def _check_split(cohort: Cohort, experiment: Experiment) -> None:
    whole, task = load_task_cohort(experiment, cohort)
    split_cohort(whole.table, task, experiment.split)


def _check_series(cohort: Cohort, experiment: Experiment) -> None:
    common_geometry(cohort, experiment.settings().get("census", {}).get("first_frames"))


def _check_alignment(cohort: Cohort, experiment: Experiment) -> None:
    if len(with_alignment(cohort, experiment.data).table) < len(cohort.table):
        lines = describe_refusals(cohort.table, refusal_causes(cohort.table))
        raise UserError(" ".join([*lines, "It would go on with the others."]))


def _check_preprocessing(cohort: Cohort, experiment: Experiment) -> None:
    """Preprocesses the task's samples. The result is cached, so that a second audit doesn't read them."""
    cohort = load_task_cohort(experiment, cohort)[1]
    if cohort.form is InputForm.VOLUME and not cohort.aligned:
        _check_grids(cohort, experiment)
    load_images(cohort.table, preprocessing_for(experiment, cohort, _ANY_SIZE))


def _check_grids(cohort: Cohort, experiment: Experiment) -> None:
    """Preprocesses one volume of each grid."""
    spec = preprocessing_for(experiment, cohort, _ANY_SIZE)
    for _, rows in list(cohort.table.groupby(["shape", "header"]))[:_MOST_GRIDS]:
        (sample,) = samples_of(rows.head(1))
        try:
            preprocess(sample.read(), spec)
        except InputError as error:
            others = f" (and {counted(len(rows) - 1, 'other')} on its grid)" * (len(rows) > 1)
            raise UserError(f"{printable(sample.path)}{others}: {error}.") from None
