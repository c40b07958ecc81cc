"""Replays the whole training step (gather, augment, forward, backward, update) as a CUDA graph.

Nothing else depends on this module. On a CPU the same code runs without capture, so that its
bookkeeping can be tested anywhere.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pdlightning.data.batches import BatchIndices
from pdlightning.methods.cnn.module import Classifier

_WARM_UP_STEPS = 3

StepOutput = dict[str, Tensor]


class GraphedClassifier(Classifier):
    """A Classifier that captures its training step once for each batch size, and replays it."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.automatic_optimization = False
        self._replays: dict[int, Callable[[BatchIndices], StepOutput]] = {}

    def on_train_start(self) -> None:
        """Captures the graphs, and takes over assembling the batches."""
        # Here, since Lightning's set-up frees memory that an earlier graph would still use.
        self._optimizer = self.trainer.optimizers[0]
        self._rate = torch.tensor(self.protocol.lr, device=self.device)
        self._optimizer.param_groups[0].update(lr=self._rate, capturable=self.device.type == "cuda")
        # One graph for the full batches, and one for the short last batch.
        for indices in {len(indices.rows): indices for indices in self.data.train_dataloader()}.values():
            self._replays[len(indices.rows)] = self._capture(indices)
        self.data.assembles_training_batches = False

    def set_learning_rate(self, rate: float) -> None:
        """Writes the rate into the tensor that the graphs read."""
        self._rate.fill_(rate)  # the graph reads this tensor; a number would be frozen into it

    def training_step(self, batch: BatchIndices) -> StepOutput:
        """Replays the graph for this batch's size."""
        return self._replays[len(batch.rows)](batch)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Stores the optimiser's plain settings, so that a run without graphs can resume from it."""
        # So that the eager path can resume it.
        checkpoint["optimizer_states"][0]["param_groups"][0].update(lr=self.protocol.lr, capturable=False)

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
