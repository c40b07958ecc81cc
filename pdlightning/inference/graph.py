"""Runs an ONNX graph, which needs neither torch nor the code that defined it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np

from .cores import count_cores

INPUT, OPSET = "images", 18
_BATCH = 4  # a larger one is no faster on a CPU, and takes more memory
_building = Lock()


@dataclass(eq=False)
class Graph:
    """A graph with one input, a batch, that ONNX Runtime runs on the CPU."""

    content: bytes = field(repr=False)
    data_files: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # that hold its weights

    def __call__(self, items: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """Returns the graph's output for each item."""
        session = self._shared_session()
        (argument,) = session.get_inputs()
        size, outputs = self.fixed_batch or _BATCH, []
        for start in range(0, len(items), size):
            batch = np.stack(list(items[start : start + size])).astype(np.float32)
            filled = np.resize(batch, argument.shape) if self.fixed_batch else batch  # by repeating it
            outputs.append(session.run(None, {argument.name: filled})[0][: len(batch)])
        return np.concatenate(outputs)

    @property
    def fixed_batch(self) -> int | None:
        """The size that a batch must have, unless any will do."""
        size = self._shared_session().get_inputs()[0].shape[0]
        return size if isinstance(size, int) else None

    def _shared_session(self) -> Any:
        with _building:  # a server's first requests may come at once
            return self._session

    @cached_property
    def _session(self) -> Any:
        # It would call home from its import on, and a registered model runs without pdlightning's defaults.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = count_cores()
        options.log_severity_level = 4  # it raises its errors too
        # Idle threads would spin, and take the cores from the readers and from a vote's other networks.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        for name, content in self.data_files.items():
            options.add_external_initializers_from_files_in_memory([name], [content], [len(content)])
        return onnxruntime.InferenceSession(self.content, options, providers=["CPUExecutionProvider"])
