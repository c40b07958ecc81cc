"""Addresses in MLflow's UI. A route such as `#/experiments/1/runs` is a link from one page to another."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from pdlightning.tracking.store import RunRecord, Store

VIEW = "pdlightning"  # the id of each experiment's saved view
DEFAULT_PORT = 5000
# Without this the UI shows its pages for language models.
_MODE = "workflowType=machine_learning"
EXPERIMENTS_ROUTE = f"#/experiments?{_MODE}"


def view_route(experiment_id: str) -> str:
    """Returns the route to an experiment's saved view."""
    return f"#/experiments/{experiment_id}/runs?viewStateShareKey={VIEW}&{_MODE}"


def unfinished_route(experiment_id: str) -> str:
    """Returns the route to the list of an experiment's running, failed and killed runs."""
    query = quote("attributes.status != 'FINISHED'")
    return f"#/experiments/{experiment_id}/runs?searchFilter={query}&{_MODE}"


def run_route(run: RunRecord, artifact_path: str = "") -> str:
    """Returns the route to a run's page, or to one of its files."""
    file = f"/artifacts/{artifact_path}" if artifact_path else ""
    return f"#/experiments/{run.experiment_id}/runs/{run.id}{file}?{_MODE}"


def link_line(store: Store, subject: str, route: str) -> str:
    """Returns a line for the terminal that ends in the route's whole address."""
    if not store.database:
        return f"{subject} in the UI: {store.label.rstrip('/')}/{route}"
    port = DEFAULT_PORT
    with suppress(OSError, ValueError):
        port = int(port_file(store.database).read_text())
    command = "pdlightning ui" + f" --port {port}" * (port != DEFAULT_PORT)
    return f"{subject}, while `{command}` runs: http://127.0.0.1:{port}/{route}"


def port_file(database: Path) -> Path:
    """Returns the file with the port on which an embedded store was last served."""
    return database.with_name(".ui-port")
