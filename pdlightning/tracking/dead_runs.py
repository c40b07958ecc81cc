"""Closes the runs whose process is gone, which MLflow would show as running for ever."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from pdlightning.inference.errors import UserError
from pdlightning.tracking import heartbeat
from pdlightning.tracking.outbox import Outbox
from pdlightning.tracking.states import CAUSE, FINAL, PROGRESS, state_tags
from pdlightning.tracking.store import RunRecord, Store

_WAITING = (
    "It could not reach the store when it ended. To get its results, run pdlightning sync where it ran."
)


def close_dead_runs(store: Store, runs: Iterable[RunRecord] | None = None) -> list[RunRecord]:
    """Closes the dead ones among these runs, or all in the store, and returns the runs as they then are."""
    if runs is None:
        runs = store.search("status = 'RUNNING'")
    return [_closed(store, run) if run.status == "DIED" else run for run in runs]


def _closed(store: Store, run: RunRecord) -> RunRecord:
    if not _changes(store, run):
        return run
    with suppress(UserError):  # it may be another user's, or the store read-only
        run = store.run(run.id)  # its process may have finished it since the search
        if run.status == "DIED" and (changes := _changes(store, run)):
            run = replace(run, tags=run.tags | changes)
            store.client.set_tags(run.id, changes)
            last_heard = float(run.tags.get(heartbeat.HEARTBEAT, 0))
            store.client.set_terminated(run.id, "KILLED", int(max(last_heard, run.started) * 1000))
    return run


def _changes(store: Store, run: RunRecord) -> dict[str, str]:
    wanted = heartbeat.closed_tags(run.tags) | _undelivered_state(store, run)
    wanted |= state_tags(run.id, "DIED", run.tags | wanted, [])
    return {key: value for key, value in wanted.items() if run.tags.get(key) != value}


def _undelivered_state(store: Store, run: RunRecord) -> dict[str, str]:
    """Returns the tags on how far the run got in its last seconds, if its outbox is in this folder."""
    outbox, state = Outbox(store.work_folder, run.id), dict[str, str]()
    with suppress(UserError, OSError):
        if outbox.metadata().get("owner") == run.tags.get(heartbeat.OWNER):
            for message in map(outbox.read, reversed(outbox.messages())):
                if message.get("status", "RUNNING") != "RUNNING":
                    state = {CAUSE: _WAITING, FINAL: "true"}
                if PROGRESS in message.get("tags", ()):
                    return state | {PROGRESS: message["tags"][PROGRESS]}
    return state
