"""Builds the user's module, and finds the mistakes in it and in the callbacks before there is a run."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from lightning import Callback, LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.nn.parameter import is_lazy

from pdlightning.config.experiment import Experiment
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.data.splits import Splits
from pdlightning.inference.cnn.networks import Network
from pdlightning.inference.errors import UserError
from pdlightning.methods.base import ModuleFactory, UserModule
from pdlightning.methods.cnn.callbacks import mlflow_key
from pdlightning.methods.cnn.memory import collecting_garbage
from pdlightning.methods.cnn.module import Classifier, pretrained_weights
from pdlightning.methods.cnn.pickling import Pickled
from pdlightning.methods.cnn.seeds import restored_generators, seed_generators
from pdlightning.storage import digest

_LATE_BUILDERS = ("setup", "configure_model")
_WRAP_IT = "For a module with other arguments, write module=lambda experiment, data: MyModule(…)."
_SIMPLE = (bool, int, float, str)
_NETWORK_SETTINGS = (
    *(f"model.{name}" for name in ("backbone", "weights", "frozen", "head", "convolutions", "attention")),
    "protocol.pretrained",
)
# These apply only while the module has Classifier's own version of the methods.
_SETTINGS_OF_METHODS = {
    ("configure_optimizers", "build_optimizer"): ("lr", "weight_decay"),
    ("configure_optimizers", "build_scheduler"): ("schedule", "restart_epochs", "min_lr"),
    ("training_step", "step", "compute_loss"): ("class_weights",),
}


def build_module(
    factory: ModuleFactory, experiment: Experiment, data: ImageDataModule, pretrained: bool
) -> LightningModule:
    """Calls the factory under the experiment's seed, so that every rank and every resume gets the same."""
    seed_generators(experiment.seed)
    with pretrained_weights(pretrained):
        module = factory(experiment, data)
    if not isinstance(module, LightningModule):
        raise UserError(
            f"module(experiment, data) returned a {type(module).__name__}. "
            "It must return a LightningModule of the `lightning` package."
        )
    return module


@collecting_garbage()
def inspect_module(factory: ModuleFactory, experiment: Experiment, splits: Splits) -> UserModule:
    """Builds the module once to check it, and returns what the run records of it."""
    if isinstance(factory, torch.nn.Module) or not callable(factory):
        raise UserError(
            "`module` must be a class or a function that takes (experiment, data), and not an instance or "
            f"a name: each fold and each resume builds its own. {_WRAP_IT}"
        )
    data = ImageDataModule(experiment, splits)
    with restored_generators():
        try:
            module = build_module(factory, experiment, data, pretrained=False)
        except TypeError as error:
            raise UserError(f"Calling module(experiment, data) failed: {error}. {_WRAP_IT}") from error
        if len(splits.folds) > 1:
            _check_nothing_is_shared(module, build_module(factory, experiment, data, pretrained=False))
        # With either of these methods, the layers may not exist yet.
        parent = Classifier if isinstance(module, Classifier) else LightningModule
        if not any(is_overridden(name, module, parent) for name in _LATE_BUILDERS):
            _check_forward(module, data)
    unused = _unused_settings(module)
    _check_settings(module, experiment, unused)
    params = {name: value for name, value in module.hparams.items() if isinstance(value, _SIMPLE)}
    # Text is left out, since a path or a name may differ on the machine that resumes.
    numbers = {name: value for name, value in params.items() if not isinstance(value, str)}
    shapes = {
        name: getattr(value, "shape", None)
        for name, value in module.state_dict().items()
        if not is_lazy(value)
    }
    return UserModule(
        factory,
        type(module).__name__,
        digest(shapes, numbers),
        {mlflow_key(f"module.{name}"): value for name, value in params.items()},
        unused,
    )


def check_callbacks(callbacks: Sequence[Callback], folds: int) -> dict[str, bool]:
    """Checks that each fold can get a copy. Returns their state keys, with whether each has a state."""
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise UserError(
                f"`callbacks` holds {callback!r:.80}. Each must be an instance of a Callback from the "
                '`lightning` package, such as EarlyStopping("val/loss").'
            )
        if folds > 1:
            _try_copying(copy.deepcopy, callback, "Each fold gets a copy of", "")
    return {
        callback.state_key: is_overridden("state_dict", callback) for callback in for_all_ranks(callbacks)
    }


def check_reaches_ranks(factory: ModuleFactory | None, callbacks: Sequence[Callback]) -> None:
    """Raises UserError if the module's code or a callback can't be sent to the other ranks."""
    _try_copying(Pickled.of, factory, "Each rank gets a copy of", "")
    for callback in for_all_ranks(callbacks):
        remedy = " If it only watches, give it the attribute rank_zero_only = True."
        _try_copying(Pickled.of, callback, "Each rank gets a copy of", remedy)


def for_all_ranks(callbacks: Sequence[Callback]) -> list[Callback]:
    """Returns the callbacks that don't have the attribute `rank_zero_only = True`."""
    return [callback for callback in callbacks if not getattr(callback, "rank_zero_only", False)]


def _try_copying(copier: Callable[[Any], object], value: Any, reason: str, remedy: str) -> None:
    try:
        copier(value)
    except Exception as error:  # an object's own __reduce__ may raise anything
        name = getattr(value, "__name__", type(value).__name__)
        raise UserError(
            f"{reason} {name}, which can't be copied ({error}). "
            f"Open its files, connections and locks in `setup`, and not in `__init__`.{remedy}"
        ) from None


def _check_nothing_is_shared(first: LightningModule, second: LightningModule) -> None:
    trained = {id(parameter) for parameter in first.parameters() if parameter.requires_grad}
    if any(id(parameter) in trained for parameter in second.parameters()):
        raise UserError(
            "`module` returns the same weights at each call, so one fold would train on another's test "
            "subjects. Build or copy the layers inside it."
        )


def _check_forward(module: LightningModule, data: ImageDataModule) -> None:
    name, classes = type(module).__name__, len(data.classes)
    images = torch.tensor(data.images[:2], device=module.device) / 255
    modes = {layer: layer.training for layer in module.modules()}  # the factory may share its layers
    try:
        with torch.no_grad():
            logits = module.eval()(images)
    except Exception as error:
        raise UserError(
            f"{name}.forward fails on images {list(images.shape)} ({type(error).__name__}: {error}). "
            "It must take a batch of images and return their logits. model.size sets their size."
        ) from error
    finally:
        for layer, mode in modes.items():
            layer.training = mode
    given = list(logits.shape) if isinstance(logits, torch.Tensor) else f"a {type(logits).__name__}"
    if given not in ([[2, 2], [2, 1], [2]] if classes == 2 else [[2, classes]]):
        raise UserError(
            f"{name}.forward returns {given} for 2 images. It must return their logits, [2, {classes}]: "
            "one for each of data.classes."
        )


def _check_settings(module: LightningModule, experiment: Experiment, unused: frozenset[str]) -> None:
    name, trainer = type(module).__name__, experiment.trainer
    for method in ("training_step", "configure_optimizers"):
        if not is_overridden(method, module):
            raise UserError(f"{name} has no {method}, so Lightning can't train it. Add that method.")
    for key in ("weights", "frozen"):
        if f"model.{key}" in unused and getattr(experiment.model, key):
            raise UserError(f"model.{key} is set, but {name} builds a network of its own. Leave it out.")
    if not module.automatic_optimization and not trainer.steps_plainly:
        raise UserError(
            f"{name} steps its optimisers itself, so Lightning can't accumulate or clip its gradients. "
            "Leave out trainer.accumulate_grad_batches and trainer.gradient_clip_val."
        )


def _unused_settings(module: LightningModule) -> frozenset[str]:
    has_backbone = any(isinstance(layer, Network) for layer in module.modules())
    unused = [] if has_backbone else list(_NETWORK_SETTINGS)
    for methods, settings in _SETTINGS_OF_METHODS.items():
        if any(getattr(type(module), name, None) is not getattr(Classifier, name) for name in methods):
            unused += [f"protocol.{name}" for name in settings]
    return frozenset(unused)
