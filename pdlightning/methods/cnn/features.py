"""A frozen backbone's output for a fixed pool of copies, computed once for all epochs, folds and seeds."""

import hashlib
import zlib
from dataclasses import asdict
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pdlightning.cache import Cache
from pdlightning.data import augment
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.inference import preprocess
from pdlightning.inference.cnn.networks import Network

_BATCH = 16


def frozen_features(network: Network, data: ImageDataModule, device: torch.device) -> np.ndarray | None:
    """Returns one row for each version of each image. Those outside training and validation stay zero.

    Returns None for a backbone with several branches, whose output fits no row.
    """
    with torch.no_grad():
        if not isinstance(network.features(torch.tensor(data.images[:1]) / 255), Tensor):
            return None
    augmentation = data.protocol.model_dump(include={*augment.FIELDS, "copies"})
    settings = _backbone_digest(network), asdict(data.preprocessing), augmentation
    cache = Cache("features", *settings, code=[preprocess, augment])
    needed = pd.concat([data.fold.train, data.fold.val]).drop_duplicates("sample")
    positions = data.cohort.positions(needed)
    network.to(device)
    # By the image too: the same voxels give another one under another header.
    entries = {
        f"{sample}-{zlib.crc32(data.images[position]):x}": partial(_features_of, network, data, position)
        for sample, position in zip(needed["sample"], positions, strict=True)
    }
    features = np.empty(0)
    for position, entry in zip(positions, cache.all_arrays(entries, "Frozen features"), strict=True):
        if not features.size:
            features = np.zeros((len(data.table), *entry["features"].shape), np.float32)
        features[position] = entry["features"]
    return features.reshape(-1, *features.shape[2:])


@torch.no_grad()
def _features_of(network: Network, data: ImageDataModule, position: int) -> dict[str, np.ndarray]:
    device = network.mean.device
    image = torch.tensor(data.images[position], device=device) / 255
    pool = augment.fixed_copy_params(data.protocol, data.table["sample"].iloc[position])
    batches = (
        augment.augment(image.expand(len(params), -1, -1, -1), params, data.protocol)
        for params in torch.tensor(pool, device=device).split(_BATCH)
    )
    return {"features": torch.cat([cast(Tensor, network.features(batch)) for batch in batches]).cpu().numpy()}


def _backbone_digest(network: Network) -> str:
    trained = {name for name, value in network.backbone.named_parameters() if value.requires_grad}
    content = hashlib.sha256(f"{network.architecture.backbone} {network.architecture.head}".encode())
    for name, value in network.backbone.state_dict().items():
        if name not in trained:
            content.update(value.cpu().contiguous().numpy().tobytes())
    return content.hexdigest()
