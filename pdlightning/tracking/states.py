"""Says how far an unfinished run got, why it ended, and how to continue it."""

import json
from collections.abc import Mapping

from pdlightning.caveats import CAVEATS_TAG, SHUFFLED, UNVERIFIED, caveats_of
from pdlightning.tracking.markdown import as_markdown
from pdlightning.tracking.notes import note_tags

PARENT = "mlflow.parentRunId"
PROGRESS = "pdlightning.progress"  # such as "3 of 8 epochs"
STOPPED_EARLY = "pdlightning.stopped_early"  # a sentence that says when and why
CAUSE = "pdlightning.cause"  # why the run ended unfinished
FINAL = "pdlightning.final"  # a resume would not mend that
FOLD = "pdlightning.fold"  # the run is one fold of its parent
MODULE = "pdlightning.module"
CALLBACKS = "pdlightning.callbacks"

_DIED = "Its process stopped reporting: it was killed, ran out of memory, or was cut off from the store."
_ENDINGS = {"FAILED": "Failed", "KILLED": "Interrupted", "DIED": "Died"}
_PLACES = {SHUFFLED: -1, UNVERIFIED: 1}  # in a line that the UI cuts off


def ending(status: str, tags: Mapping[str, str]) -> str:
    """Returns words such as "Failed after 3 of 8 epochs", or nothing for a run that goes on or finished."""
    if status not in _ENDINGS:
        return ""
    return _ENDINGS[status] + (f" after {tags[PROGRESS]}" if PROGRESS in tags else "")


def cause_of(status: str, tags: Mapping[str, str]) -> str:
    """Returns how and why an unfinished run ended, in a line."""
    if not (how := ending(status, tags)):
        return ""
    return f"{how}. {tags.get(CAUSE, _DIED if status == 'DIED' else '')}".rstrip()


def resume_call(run_id: str, tags: Mapping[str, str]) -> str:
    """Returns the command that continues a run, or the Python call if the run needs the user's code."""
    module, callbacks = tags.get(MODULE), json.loads(tags.get(CALLBACKS, "{}"))
    if not module and not any(callbacks.values()):
        return f"pdlightning resume {run_id}"
    arguments = [f'"{run_id}"', module and f"module={module}"]
    if callbacks:
        arguments.append(f"callbacks=[{', '.join(key.partition('{')[0] + '(…)' for key in callbacks)}]")
    return f"pdlightning.resume({', '.join(filter(None, arguments))})"


def state_tags(run_id: str, status: str, tags: Mapping[str, str], result: list[str]) -> dict[str, str]:
    """Returns those of the description and the list's caveats that must change to show this status.

    `result` has the paragraphs on what the run found, if it got that far.
    """
    advice = "" if FINAL in tags else _how_to_continue(run_id, tags)
    if status == "FINISHED":
        paragraphs = result
    elif how := ending(status, tags):
        why = as_markdown(cause_of(status, tags).removeprefix(f"{how}."))
        paragraphs = [f"**{how}.** {why}".rstrip(), advice and f"To continue it, {advice}", *result]
    else:
        paragraphs = [advice and f"Not finished yet. If it gets interrupted, {advice}"]
    wanted = note_tags(tags, paragraphs) | {CAVEATS_TAG: caveats_line(status, tags)}
    return {key: value for key, value in wanted.items() if value != tags.get(key, "")}


def caveats_line(status: str, tags: Mapping[str, str]) -> str:
    """Returns all that a reader of the list of runs must know about one, the worst first."""
    caveats = sorted(caveats_of(tags), key=lambda caveat: _PLACES.get(caveat, 0))
    return ", ".join(filter(None, [ending(status, tags), *caveats]))


def _how_to_continue(run_id: str, tags: Mapping[str, str]) -> str:
    kind = tags.get("kind")
    if kind in ("study", "sweep"):
        return f"run the same `pdlightning {kind}` command again."
    if "cell" in tags:
        return f"run its `pdlightning {'sweep' if tags.get('role') == 'trial' else 'study'}` command again."
    if kind not in ("run", "folds"):
        return ""
    call = resume_call(tags[PARENT] if FOLD in tags else run_id, tags)
    return f"run `{' '.join(call.replace('`', '').split())}`"
