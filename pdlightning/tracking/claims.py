"""Takes a run over, so that of two resumes at once exactly one goes on."""

from contextlib import suppress

from mlflow.entities import Param, RunTag

from pdlightning.inference.errors import UserError
from pdlightning.tracking import heartbeat
from pdlightning.tracking.connection import StoreError
from pdlightning.tracking.store import CLAIM, RunRecord, Store


def check_is_free(run: RunRecord, seen: RunRecord) -> None:
    """Raises a UserError if a process works on the run, or has since it was `seen`."""
    if run.is_busy:
        raise UserError(
            f"Run {run.id} seems to be running ({heartbeat.describe(run.tags)}). "
            "If it isn't, add --force to take it over."
        )
    if run.tags.get(heartbeat.OWNER) != seen.tags.get(heartbeat.OWNER):
        raise UserError(
            f"Another process has just resumed run {run.id}. See its state with `pdlightning runs`."
        )


def claim(store: Store, run: RunRecord, force: bool) -> dict[str, str]:
    """Makes this process the run's owner, and returns the tags that say so."""
    tags = heartbeat.owner_tags() | {heartbeat.STARTING: "true"}
    # A param is the one thing that MLflow lets only the first writer set. The loser's tags aren't written.
    params = [] if force else [Param(f"{CLAIM}{run.claims + 1}", tags[heartbeat.OWNER].rpartition(" ")[2])]
    try:
        store.client.log_batch(run.id, params=params, tags=[RunTag(*tag) for tag in tags.items()])
    except StoreError as error:
        if force or not error.is_refusal or store.run(run.id).claims == run.claims:
            raise
        raise UserError(
            f"Run {run.id} seems to be running: another process resumed it at the same moment. "
            "If it isn't, add --force to take it over."
        ) from None
    return tags


def give_back(store: Store, run: RunRecord, owner: str) -> None:
    """Undoes a claim on a run that is still as it was. If the store is away, the claim lapses by itself."""
    with suppress(StoreError):
        store.check_reachable()
        if store.run(run.id).tags.get(heartbeat.OWNER) == owner:
            before = {key: run.tags[key] for key in (heartbeat.OWNER, heartbeat.HEARTBEAT) if key in run.tags}
            store.client.set_tags(run.id, before)
            store.client.delete_tag(run.id, heartbeat.STARTING)
