"""A resume doesn't download the checkpoint that it has just uploaded."""

from contextlib import chdir
from pathlib import Path

import pytest

from pdlightning.tracking import heartbeat
from pdlightning.tracking.logger import flush_outbox, reopen_run
from pdlightning.tracking.outbox import Outbox
from pdlightning.tracking.store import CHECKPOINT, open_store
from pdlightning.tracking.sync import sync

pytestmark = pytest.mark.slow


@pytest.fixture
def killed(server):
    """A flushed run, whose process had left a checkpoint in its outbox."""
    store = open_store()
    run = store.create_run("kept", "killed", {}, None, None)
    outbox = Outbox(store.work_folder, run.id)
    outbox.reset(store.label, run.tags[heartbeat.OWNER])
    write(outbox.checkpoint, "first")
    return flush_outbox(store, run.id)


def write(file, text):
    file.parent.mkdir(exist_ok=True)
    file.write_text(text)


def test_the_local_checkpoint_is_uploaded_and_used(killed, monkeypatch):
    store = open_store()
    assert store.download(killed.id, CHECKPOINT).read_text() == "first"
    for transfer in ("download_artifacts", "log_artifact"):
        monkeypatch.setattr(store.client, transfer, lambda *_: pytest.fail("the checkpoint travelled again"))
    with reopen_run(store, flush_outbox(store, killed.id), force=True) as logger:
        assert logger.fetch_checkpoint().read_text() == "first"
    assert not list(store.work_folder.iterdir())


def test_a_checkpoint_from_a_later_resume_elsewhere_wins(killed):
    Path("elsewhere").mkdir()
    with chdir("elsewhere"), reopen_run(open_store(), killed, force=True) as logger:
        write(logger.checkpoint, "second")
    with reopen_run(open_store(), killed, force=True) as logger:
        assert logger.fetch_checkpoint().read_text() == "second"


def test_sync_frees_the_disk_of_a_run_that_was_not_resumed(killed):
    assert sync().to_numpy().tolist() == [[killed.id, "delivered"]]
    assert not list(Path("mlruns/work").iterdir())
