import pytest

from pdlightning.tracking import uploader
from tests.proxies import proxy_for


@pytest.fixture
def proxy(server, monkeypatch):
    """Makes a proxy in front of a real server the store, and waits for nothing that fails."""
    monkeypatch.setattr(uploader, "PATIENCE_SECONDS", 0)
    with proxy_for(server) as running:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", running.uri)
        yield running
