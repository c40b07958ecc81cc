"""A frozen backbone's output for a fixed pool of copies, computed once for all epochs, folds and seeds."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from filelock import FileLock

from pdlightning.console import progress
from pdlightning.data import augment
from pdlightning.data.cache import preprocessing_key
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.inference.cnn.networks import Network
from pdlightning.storage import atomic_write, cache_folder, digest

_BATCH = 16


def pooled_features(network: Network, data: ImageDataModule, device: torch.device) -> np.ndarray:
    """One row for each version of each image. Those outside training and validation stay zero."""
    folder = cache_folder("features") / digest(
        _backbone_digest(network),
        preprocessing_key(data.preprocessing),
        data.protocol.model_dump(include={*augment.FIELDS, "copies"}),
        Path(augment.__file__).read_text(encoding="utf-8"),
    )
    folder.mkdir(exist_ok=True)
    needed = pd.concat([data.fold.train, data.fold.val]).drop_duplicates("sample")
    files = {
        position: folder / f"{data.table['sample'].iloc[position]}.npy" for position in data.positions(needed)
    }
    with FileLock(folder / "lock"):
        missing = [position for position, file in files.items() if not file.exists()]
        for position in progress(missing, "Frozen features"):
            with atomic_write(files[position]) as partial:
                np.save(partial, _features_of(network.to(device), data, position))
    shape = np.load(next(iter(files.values()))).shape
    features = np.zeros((len(data.table), *shape), np.float32)
    for position, file in files.items():
        features[position] = np.load(file)
    return features.reshape(-1, *shape[1:])


@torch.no_grad()
def _features_of(network: Network, data: ImageDataModule, position: int) -> np.ndarray:
    device = network.mean.device
    image = torch.tensor(data.images[position], device=device) / 255
    pool = torch.tensor(augment.pool_draws(data.protocol, data.table["sample"].iloc[position]), device=device)
    batches = (
        augment.augment(image.expand(len(draws), -1, -1, -1), draws, data.protocol)
        for draws in pool.split(_BATCH)
    )
    return torch.cat([network.features(batch) for batch in batches]).cpu().numpy()


def _backbone_digest(network: Network) -> str:
    trained = {name for name, value in network.backbone.named_parameters() if value.requires_grad}
    content = hashlib.sha256(f"{network.architecture.backbone} {network.architecture.head}".encode())
    for name, value in network.backbone.state_dict().items():
        if name not in trained:
            content.update(value.cpu().contiguous().numpy().tobytes())
    return content.hexdigest()
