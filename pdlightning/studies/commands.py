"""`study` and `sweep`. They check their file, and start the workers' imports, before their own heavy ones."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pdlightning.config.experiment import Experiment
from pdlightning.config.loading import Overrides
from pdlightning.config.study import load_study
from pdlightning.config.sweep import load_sweep
from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.studies.executors.local import start_importing
from pdlightning.studies.grid import expand_grid

if TYPE_CHECKING:
    import pandas as pd

    from pdlightning.studies.study import StudyResult
    from pdlightning.studies.sweep import SweepResult


_SCRIPT_NAMES = ("__file__", "__spec__")  # by which multiprocessing finds the main script


def study(
    file: str | Path, overrides: Overrides | None = None, *, dry_run: bool = False, force: bool = False
) -> "StudyResult | pd.DataFrame":
    """Runs a grid of experiments, or what is unfinished of it. A run that fails is named in `failed`.

    Args:
        file: A study file.
        overrides: Settings as `["key=value"]` or as a mapping.
        dry_run: Returns a table of the runs, and starts none.
        force: Takes the study over although it seems to run elsewhere.
    """
    definition = load_study(Path(file).expanduser(), overrides, needs_data=not dry_run)
    grid = expand_grid(definition)
    if dry_run:
        import pandas as pd

        runs = [(child.label, child.seed, child.role, child.row.values) for child in grid.children]
        return pd.DataFrame(runs, columns=["cell", "seed", "role", "values"])
    with workers_for("study", grid.experiments):
        from pdlightning.studies.study import run_study

        result = run_study(definition, grid, force)
    if result.failed:
        notice(
            f"{len(result.failed)} of {len(grid.children)} runs failed. The same command tries them again."
        )
        for name, cause in result.failed.items():
            notice(f"  {name}: {cause}")
    return result


def sweep(file: str | Path, overrides: Overrides | None = None, *, force: bool = False) -> "SweepResult":
    """Searches for the best settings on validation data, and tests only the winner. It continues too.

    Args:
        file: A sweep file.
        overrides: Settings as `["key=value"]` or as a mapping.
        force: Takes the sweep over although it seems to run elsewhere.
    """
    from pdlightning.studies.search import boundary_experiments

    definition = load_sweep(Path(file).expanduser(), overrides)
    experiments = boundary_experiments(definition)
    with workers_for("sweep", experiments):
        from pdlightning.studies.sweep import run_sweep

        return run_sweep(definition, experiments, force)


@contextmanager
def workers_for(command: str, experiments: Sequence[Experiment]) -> Iterator[None]:
    """Starts the workers' imports, and keeps the workers of the block from running the user's script.

    multiprocessing runs the main script in each worker, which would start the study again unless the
    script has a `__main__` guard. Workers need that script only if it defines the method.
    """
    if sys.platform == "win32":
        raise UserError(
            f"A {command} can't run on Windows. Use Linux or WSL, or train each run with `pdlightning train`."
        )
    start_importing(command, experiments)
    script = vars(sys.modules["__main__"])
    is_needed = any(experiment.method.__module__ == "__main__" for experiment in experiments)
    hidden = {name: value for name, value in script.items() if name in _SCRIPT_NAMES and not is_needed}
    if hidden:
        script["__spec__"] = None
        script.pop("__file__", None)
    try:
        yield
    finally:
        script.update(hidden)
