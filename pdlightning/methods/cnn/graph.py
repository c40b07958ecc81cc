"""Replays the whole training step (gather, augment, forward, backward, update) as a CUDA graph.

Nothing else depends on this module. On a CPU the same code runs without capture, so that its
bookkeeping can be tested anywhere.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pdlightning.config.experiment import Experiment
from pdlightning.data.batches import BatchIndices
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.methods.cnn.module import Classifier

_WARM_UP_STEPS = 3

StepOutput = dict[str, Tensor]


class GraphedClassifier(Classifier):
    """A Classifier that captures its training step once for each batch size, and replays it."""

    def __init__(self, experiment: Experiment, data: ImageDataModule) -> None:
        super().__init__(experiment, data)
        self.data = data
        self.automatic_optimization = False
        self._replays: dict[int, Callable[[BatchIndices], StepOutput]] = {}

    def on_train_start(self) -> None:
        """Captures the graphs, and takes over assembling the batches."""
        # Here, since Lightning's set-up frees memory that an earlier graph would still use.
        self._optimizer = self.trainer.optimizers[0]
        group = self._optimizer.param_groups[0]
        # The graph reads this tensor, which the scheduler fills. A number would be frozen into the graph.
        group.update(lr=torch.tensor(group["lr"], device=self.device), capturable=self.device.type == "cuda")
        # One graph for the full batches, and one for the short last batch.
        by_size = {len(indices.rows): indices for indices in self.data.train_dataloader().indices}
        for indices in by_size.values():
            self._replays[len(indices.rows)] = self._capture(indices)
        self.data.assembles_training_batches = False

    def training_step(self, batch: BatchIndices, batch_idx: int = 0) -> StepOutput:
        """Replays the graph for this batch's size."""
        # Lightning doesn't see the graph's step, and ModelCheckpoint saves only if `global_step` has moved.
        self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.increment_completed()
        return self._replays[len(batch.rows)](batch)

    def on_train_epoch_end(self) -> None:
        """Steps the scheduler, which Lightning leaves to a module that steps its own optimiser."""
        for config in self.trainer.lr_scheduler_configs:
            self.lr_scheduler_step(config.scheduler, None)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Stores the optimiser's plain settings, so that a run without graphs can resume from it."""
        super().on_save_checkpoint(checkpoint)
        schedules = self.trainer.lr_scheduler_configs
        rate = schedules[0].scheduler.get_lr()[0] if schedules else self.protocol.lr
        for state in checkpoint.get("optimizer_states", ()):
            state["param_groups"][0].update(lr=rate, capturable=False)

    def _update(self, indices: BatchIndices) -> StepOutput:
        self._optimizer.zero_grad()
        batch = self.data.assemble(indices)
        mixed = self.trainer.precision == "bf16-mixed"
        with torch.autocast(self.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
            outputs = self.step(batch)
        outputs["loss"].backward()
        self._optimizer.step()
        return {name: value.detach() for name, value in outputs.items()}

    def _capture(self, example: BatchIndices) -> Callable[[BatchIndices], StepOutput]:
        static = BatchIndices(
            example.rows.clone(), None if example.params is None else example.params.clone()
        )
        self._warm_up(static)
        if self.device.type != "cuda":
            return self._update
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            outputs = self._update(static)

        def replay(indices: BatchIndices) -> StepOutput:
            static.rows.copy_(indices.rows)
            if static.params is not None and indices.params is not None:
                static.params.copy_(indices.params)
            graph.replay()
            return {name: value.clone() for name, value in outputs.items()}

        return replay

    def _warm_up(self, indices: BatchIndices) -> None:
        """Lets libraries allocate and tune, then undoes the steps: they must not count as training."""
        before = {value.data_ptr(): value.clone() for value in self._state()}
        device = torch.get_device_module(self.device)
        side_stream = device.Stream()
        side_stream.wait_stream(device.current_stream())
        with device.stream(side_stream):
            for _ in range(_WARM_UP_STEPS):
                self._update(indices)
        device.current_stream().wait_stream(side_stream)
        for value in self._state():
            # In place, as the graph keeps these addresses. What Adam has only now created starts at zero.
            value.copy_(before.get(value.data_ptr(), value.new_zeros(())))

    def _state(self) -> list[Tensor]:
        moments = [value for state in self._optimizer.state.values() for value in state.values()]
        return [*self.state_dict().values(), *moments]
