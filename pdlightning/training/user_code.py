"""What a run records of the user's module and callbacks, and the check that a resume brings the same.

A config names no code, so the caller has to pass them again.
"""

import json
from typing import Any

from pdlightning.config.loading import flatten
from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.methods.base import Method, UserModule
from pdlightning.tracking.states import CALLBACKS, MODULE, resume_call
from pdlightning.tracking.store import RunRecord

_MODULE_DIGEST = "pdlightning.module_digest"


def code_tags(method: Method[Any]) -> dict[str, str]:
    """Returns the tags that name the user's module and callbacks, if there are any."""
    module = method.module
    tags = {MODULE: module.name, _MODULE_DIGEST: module.digest} if module else {}
    return tags | ({CALLBACKS: json.dumps(method.callbacks)} if method.callbacks else {})


def params_of(method: Method[Any]) -> dict[str, Any]:
    """Returns the run's settings. The user's module replaces those that it doesn't use with its own."""
    settings, module = flatten(method.experiment.stored_settings()), method.module
    if module is None:
        return settings
    used = {key: value for key, value in settings.items() if key not in module.unused_settings}
    return used | {"module": module.name, **module.params}


def check_same_module(run: RunRecord, now: UserModule | None) -> None:
    """Raises UserError unless the run was started with this module. None is the built-in one."""
    before = run.tags.get(MODULE)
    if before and not now:
        raise UserError(
            f"Run {run.id} trains the module {before}, whose code is not in the store. "
            f"Continue it from Python: {resume_call(run.id, run.tags)}"
        )
    if now and now.name != before:
        raise UserError(
            f"Run {run.id} trains {before or 'the built-in Classifier'}, and not {now.name}. "
            f"Train a new run for that, or continue this one with: {resume_call(run.id, run.tags)}"
        )
    if now and now.digest != run.tags[_MODULE_DIGEST]:
        raise UserError(
            f"{now.name} has other layers or hyperparameters than it had in run {run.id}. "
            "Pass the module as it was, or train a new run."
        )


def check_same_callbacks(run: RunRecord, method: Method[Any]) -> None:
    """Raises UserError if a callback whose state the run saved is missing, and names other missing ones."""
    before = json.loads(run.tags.get(CALLBACKS, "{}"))
    missing = {key: has_state for key, has_state in before.items() if key not in method.callbacks}
    if lost := [key for key, has_state in missing.items() if has_state]:
        raise UserError(
            f"Run {run.id} has saved the state of {', '.join(lost)}, and needs the same callback to go on. "
            f"Continue it from Python: {resume_call(run.id, run.tags)}"
        )
    if missing:
        notice(f"The run goes on without the callbacks that it had before: {', '.join(missing)}.")
