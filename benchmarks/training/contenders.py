"""One contender's run. It writes the time of each epoch's end to record.json."""

import io
import json
import logging
import os
import sys
import time
import warnings
from contextlib import redirect_stderr
from pathlib import Path

import timm
import torch
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
epoch_ends: list[float] = []


def best_precision() -> str:
    from pdlightning.methods.cnn.precision import has_bfloat16

    return "bf16-mixed" if has_bfloat16(DEVICE) else "32-true"


def note_epoch_end(*_: object) -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    epoch_ends.append(time.time())


def quiet_trainer(epochs: int, callbacks: list, **options: object) -> Trainer:
    return Trainer(
        max_epochs=epochs,
        devices=1,
        callbacks=[*callbacks, LambdaCallback(on_train_epoch_end=note_epoch_end)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **options,
    )


class Script(LightningModule):
    """The optimized protocol, as one would write it with Lightning."""

    def __init__(self, backbone: str, tuned: bool) -> None:
        super().__init__()
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        self.network = timm.create_model(backbone, num_classes=2).to(memory_format=self.layout)
        self.fused = tuned or None

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return cross_entropy(self.network(batch[0].contiguous(memory_format=self.layout)), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        logits = self.network(batch[0].contiguous(memory_format=self.layout))
        self.log("val/accuracy", (logits.argmax(dim=1) == batch[1]).float().mean())

    def configure_optimizers(self) -> tuple[list, list]:
        optimizer = torch.optim.Adam(self.parameters(), 1e-3, weight_decay=1e-5, fused=self.fused)
        return [optimizer], [
            torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 50, eta_min=1e-6)
        ]


def run_script(contender: str, images: Path, backbone: str, epochs: int, size: int) -> None:
    tuned, on_gpu = contender != "stock", torch.cuda.is_available()
    crop = [transforms.Resize(440 if size == 299 else round(440 * size / 224)), transforms.CenterCrop(size)]
    augment = [
        transforms.RandomHorizontalFlip(),
        transforms.RandomRotation(10),
        transforms.ColorJitter(brightness=(0.1, 1.5)),
    ]
    train, val = (
        DataLoader(
            ImageFolder(images / part, transforms.Compose([*steps, transforms.ToTensor()])),
            batch_size=16,
            shuffle=part == "train",
            num_workers=(os.cpu_count() or 1) if tuned else 4,
            persistent_workers=tuned,
            pin_memory=tuned and on_gpu,
        )
        for part, steps in (("train", crop + augment), ("test", crop))
    )
    module = Script(backbone, tuned)
    if contender == "tuned-compiled":
        module.network.compile(mode="reduce-overhead")
    quiet_trainer(epochs, [], precision=best_precision() if tuned else "32-true", benchmark=tuned).fit(
        module, train, val
    )


def run_product(contender: str, images: Path, backbone: str, epochs: int, overrides: list[str]) -> None:
    from pdlightning.config.loading import load_experiment

    # As published, the test folder validates: so each epoch does the baselines' work.
    settings = {"data.root": images, "split.as_published": True, "model.backbone": backbone}
    settings |= {"protocol.epochs": epochs, "outputs.figures": False}
    experiment = load_experiment(settings, overrides)
    if contender == "product":
        from pdlightning import train

        train(experiment, callbacks=[LambdaCallback(on_train_epoch_end=note_epoch_end)])
        return
    from pdlightning.data.datamodule import ImageDataModule
    from pdlightning.methods.cnn.metrics import EpochMetrics
    from pdlightning.methods.cnn.module import Classifier

    data = ImageDataModule(experiment)
    if contender == "bare":
        return run_bare_steps(Classifier(experiment, data), data, epochs)
    trainer = quiet_trainer(epochs, [EpochMetrics()], precision=best_precision(), benchmark=True)
    trainer.fit(Classifier(experiment, data), data)


def run_bare_steps(module: LightningModule, data: LightningDataModule, epochs: int) -> None:
    """An epoch's forward and backward passes and updates, on batches that are ready, without Lightning."""
    module.to(DEVICE)
    train, val = (
        [batch.to(DEVICE) for batch in each] for each in (data.train_dataloader(), data.val_dataloader())
    )
    optimizer, mixed = module.build_optimizer(), best_precision() == "bf16-mixed"
    for _ in range(epochs):
        module.train()
        for images, labels in train:
            with torch.autocast(DEVICE.type, torch.bfloat16, mixed):
                loss = cross_entropy(module(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        module.eval()
        with torch.inference_mode(), torch.autocast(DEVICE.type, torch.bfloat16, mixed):
            for images, _ in val:
                module(images)
        note_epoch_end()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    contender, images, backbone, epochs, *overrides = sys.argv[1:]
    if contender in ("product", "untracked", "bare"):
        with redirect_stderr(io.StringIO()):
            run_product(contender, Path(images), backbone, int(epochs), overrides)
    else:
        own_size = timm.models.get_pretrained_cfg(backbone).input_size[-1]
        size = dict(override.split("=") for override in overrides).get("model.size", own_size)
        run_script(contender, Path(images), backbone, int(epochs), int(size))
    gpu_bytes = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0
    Path("record.json").write_text(json.dumps({"epoch_ends": epoch_ends, "gpu_bytes": gpu_bytes}))
