"""What the workers do. The imports are inside, so that the parent never waits for torch."""

from collections.abc import Sequence
from typing import Any

from pdlightning.config.experiment import Experiment
from pdlightning.inference.errors import UserError
from pdlightning.studies.executors.placement import Machine, this_machine


def modules_for(experiments: Sequence[Experiment]) -> list[str]:
    """What is worth importing once for all workers."""
    methods = {experiment.model.method for experiment in experiments}
    modules = ["training.train", "models.packaging", "models.fuse", "evaluation.figures"]
    modules += [
        "methods.cnn.method" if method == "cnn" else f"methods.{method}" for method in sorted(methods)
    ]
    return [*(f"pdlightning.{module}" for module in modules), "mlflow.store.tracking.sqlalchemy_store"]


def check_on_worker(experiments: Sequence[Experiment]) -> Machine:
    for model in {experiment.model for experiment in experiments if experiment.model.method == "cnn"}:
        from pdlightning.inference.cnn.networks import backbone_config

        backbone_config(model.backbone)
        if model.weights and not model.weights.is_file():
            raise UserError(f"model.weights: {model.weights} is no file.")
    return this_machine()


def train_child(experiment: Experiment, **options: Any) -> None:
    from pdlightning.training.train import train

    train(experiment, **options)


def fuse_children(runs: Sequence[str], rule: str, **options: Any) -> None:
    from pdlightning.models.fuse import fuse

    fuse(runs, rule, **options)
