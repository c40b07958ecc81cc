from contextlib import suppress

import psutil

from tests.servers import wait_for

# An experiment that trains in a fraction of a second an epoch.
TINY = """
model: {backbone: test_resnet, size: 32}
protocol: {base: baseline, epochs: 1}
outputs: {figures: false, umap: false}
"""
# Settings for a run whose worker needs no torch.
CLASSICAL = "model.method: compression, compression: {encoder: pca, size: 8, latent: 2, inner_folds: 2}"


def checkpointed(store, cell):
    """The run of that cell, if it has a checkpoint by now."""
    runs = store.search(f"tags.cell = '{cell}'")
    saved = runs and store.client.list_artifacts(runs[0].id, "checkpoints")
    return saved and any(file.path.endswith("last.ckpt") for file in saved) and runs[0]


def stop(command, signal_number):
    """Signals the command alone, and checks that all its processes end."""
    family = psutil.Process(command.process.pid).children(recursive=True)
    command.process.send_signal(signal_number)
    assert command.process.wait(120) != 0
    wait_for(lambda: all(map(_has_ended, family)), seconds=30)


def _has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True
