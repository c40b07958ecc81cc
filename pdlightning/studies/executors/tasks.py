"""What the workers do. The imports are inside, so that the parent never waits for torch."""

from collections.abc import Sequence
from typing import Any

from pdlightning.config.experiment import Experiment
from pdlightning.studies.executors.placement import Machine, this_machine


def modules_for(experiments: Sequence[Experiment]) -> list[str]:
    """What is worth importing once for all workers."""
    modules = ["training.train", "models.fuse", "evaluation.figures"]
    of_methods = {module for experiment in experiments for module in experiment.method.heavy_modules}
    shared = [f"pdlightning.{module}" for module in modules]
    return [*shared, *sorted(of_methods), "mlflow.store.tracking.sqlalchemy_store"]


def check_on_worker(experiments: Sequence[Experiment]) -> Machine:
    """Checks each experiment's settings, and returns what this machine has."""
    for experiment in experiments:
        experiment.method.check_config(experiment)
    return this_machine()


def train_child(experiment: Experiment, **options: Any) -> None:
    from pdlightning.training.train import train

    train(experiment, **options)


def fuse_children(runs: Sequence[str], rule: str, **options: Any) -> None:
    from pdlightning.models.fuse import fuse

    fuse(runs, rule, **options)
