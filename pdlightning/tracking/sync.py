"""`sync`: delivers what an outage or a kill held back in this folder."""

import os
from contextlib import suppress

import pandas as pd

from pdlightning.inference.errors import UserError
from pdlightning.tracking.connection import StoreError
from pdlightning.tracking.dead_runs import close_dead_runs
from pdlightning.tracking.outbox import DamagedOutboxError, Outbox, OutboxInUseError
from pdlightning.tracking.sender import TakenOverError
from pdlightning.tracking.store import Store, open_store
from pdlightning.tracking.uploader import send_outbox

NOT_DELIVERED = "not delivered"


def sync() -> pd.DataFrame:
    """Delivers the results that wait in this folder, and closes the store's dead runs.

    Returns a row for each run that had results waiting, with its `run_id` and `outcome`.
    """
    store, outcomes = open_store(), dict[str, str]()
    for folder in sorted(store.work_folder.glob("*/")):
        outbox = Outbox(store.work_folder, folder.name)
        if outbox.exists():
            outcome = _deliver(store, outbox)
            if not outcomes.get(outbox.run_id, "").startswith(NOT_DELIVERED):
                outcomes[outbox.run_id] = outcome
    close_dead_runs(store)
    return pd.DataFrame(outcomes.items(), columns=["run_id", "outcome"])


def _deliver(store: Store, outbox: Outbox) -> str:
    meant_for = ""
    try:
        with suppress(DamagedOutboxError):
            meant_for = outbox.metadata().get("store", "")
        # A script may have named its server in code.
        if meant_for.startswith(("http://", "https://")) and not os.environ.get("MLFLOW_TRACKING_URI"):
            store = open_store(uri=meant_for)
        refusals = send_outbox(store, outbox)
        close_dead_runs(store, [store.run(outbox.run_id)])
        return f"{NOT_DELIVERED}: {refusals.explanation}" if refusals.subject else "delivered"
    except OutboxInUseError:
        return "running"
    except TakenOverError:
        return f"resumed elsewhere since; {outbox.folder} is no longer needed"
    except (UserError, OSError) as error:
        unknown = isinstance(error, StoreError) and error.code == "RESOURCE_DOES_NOT_EXIST"
        elsewhere = unknown and meant_for not in ("", store.label)
        return f"{NOT_DELIVERED}: {f'set MLFLOW_TRACKING_URI={meant_for}' if elsewhere else error}"
