"""Turns torch modules into ONNX graphs."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pdlightning.inference.errors import UserError
from pdlightning.inference.graph import INPUT, OPSET, Graph
from pdlightning.process import quiet_loggers

_SHARED_BYTES = 256  # smaller tensors may be shapes, which ONNX Runtime wants within the graph


class ExportError(UserError):
    """A network has no ONNX form that answers as it does."""


@contextmanager
def export_errors() -> Iterator[None]:
    """Silences the exporters, and raises any failure as an ExportError with its first cause."""
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            quiet_loggers("torch.onnx", "torch.export", "onnxscript", "onnx_ir", level=logging.CRITICAL),
            _without_output(),  # a failure prints the whole graph
        ):
            yield
    except ExportError:
        raise
    except Exception as error:  # torch, the exporter and the runtime each have their own
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        detail = f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0][:300]}"
        raise ExportError(f"it can't be exported to ONNX ({detail})") from None


@contextmanager
def _without_output() -> Iterator[None]:
    """Drops what Python prints, and what C++ writes to standard output."""
    sys.stdout.flush()
    own = os.dup(1)
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(own, 1)
            os.close(own)


def export_code(module: nn.Module, images: Tensor) -> Graph:
    """Returns the graph of a user's module, for batches of just this size.

    torch.export refuses a branch on a tensor's values, of which `trace` would silently keep one side.
    """
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    program = torch.onnx.export(module, (images,), dynamo=True, verbose=False, **_options("logits"))
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # these hold the user's source lines and paths
    return Graph(program.model_proto.SerializeToString())


def trace(module: nn.Module, images: Tensor, output: str, *, any_batch: bool = True) -> Graph:
    """Returns the graph of one of our own networks. That is several times as fast as `export_code`."""
    file: Any = io.BytesIO()
    axes = {name: {0: "batch"} for name in (INPUT, output) if any_batch}
    # Unfolded, the weights stay as they are, so that two graphs of one network can share them.
    torch.onnx.export(
        module,
        (images,),
        file,
        dynamo=False,
        dynamic_axes=axes,
        do_constant_folding=False,
        **_options(output),
    )
    return Graph(file.getvalue())


def _options(output: str) -> dict[str, Any]:
    return {"input_names": [INPUT], "output_names": [output], "opset_version": OPSET}


def sharing_weights(graph: Graph, owner: Graph, file_name: str) -> Graph:
    """Returns the graph without the weights that `owner` has too. It reads those from the owner's file."""
    import onnx  # half a second, which training need not spend
    from onnx.external_data_helper import set_external_data

    offsets, position = {}, 0
    for tensor in onnx.load_from_string(owner.content).graph.initializer:  # in the order of the file
        if len(raw := tensor.raw_data) >= _SHARED_BYTES:
            offsets[raw] = position = owner.content.index(raw, position)
    model = onnx.load_from_string(graph.content)
    for tensor in model.graph.initializer:
        if (raw := tensor.raw_data) in offsets:
            set_external_data(tensor, file_name, offsets[raw], len(raw))
            tensor.ClearField("raw_data")
    return Graph(model.SerializeToString(), {file_name: owner.content})
