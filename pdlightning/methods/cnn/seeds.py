"""Derives every random draw of a fit from the experiment's seed."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from lightning import LightningModule


def epoch_seed(seed: int, module: LightningModule) -> int:
    """Returns the seed of the module's current epoch and rank."""
    entropy = np.random.SeedSequence([seed, module.current_epoch, module.global_rank + 1])
    return int(entropy.generate_state(1)[0])


def seed_generators(seed: int) -> None:
    """Seeds the global generators of torch, NumPy and `random`."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def restored_generators() -> Iterator[None]:
    """Gives the process its generators back as they were. Lightning's `isolate_rng` doesn't on an error."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
