"""Records a function that calls autograd as plain operations, since ONNX has no gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import decomposition_table, get_decompositions
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import avg_pool1d

aten = torch.ops.aten

_WITHOUT_ONNX_FORM: list[Any] = [
    *(aten.native_batch_norm, aten.native_group_norm, aten.native_layer_norm),
    *(aten._softmax, aten._safe_softmax, aten._unsafe_view),
    *(operation for operation in decomposition_table if "backward" in str(operation)),
]


def record(function: Callable[[Tensor], Tensor], images: Tensor) -> nn.Module:
    """Returns a module that does the function's forward and backward passes, for batches of this size."""
    replacements: dict[Any, Any] = get_decompositions(_WITHOUT_ONNX_FORM) | {
        aten.avg_pool2d_backward.default: _average_backward,
        aten.convolution_backward.default: _convolution_backward,
        aten.select_backward.default: _select_backward,
        aten.slice_backward.default: _slice_backward,
        aten.squeeze.dims: _squeeze,
    }
    with sdpa_kernel(SDPBackend.MATH):  # the fused kernel has a backward pass of its own
        recorded = make_fx(function, replacements)(images)
    for cast in recorded.graph.find_nodes(op="call_function", target=aten._to_copy.default):
        cast.target, cast.args, cast.kwargs = aten.to.dtype, (cast.args[0], cast.meta["val"].dtype), {}
    recorded.graph.eliminate_dead_code()
    recorded.recompile()
    return recorded


def _squeeze(values: Tensor, axes: Sequence[int]) -> Tensor:
    dropped = {axis % values.ndim for axis in axes if values.shape[axis] == 1}
    return values.reshape([size for axis, size in enumerate(values.shape) if axis not in dropped])


def _slice_backward(
    gradient: Tensor, shape: Sequence[int], axis: int, start: int, end: int, step: int
) -> Tensor:
    """Returns zeros with the gradient in the place of the slice."""
    places = torch.arange(*slice(start, end, step).indices(shape[axis]))
    spread = (places[:, None] == torch.arange(shape[axis])).float()
    return (gradient.transpose(axis, -1) @ spread).transpose(axis, -1)


def _select_backward(gradient: Tensor, shape: Sequence[int], axis: int, index: int) -> Tensor:
    start = index % shape[axis]
    return _slice_backward(gradient.unsqueeze(axis), shape, axis, start, start + 1, 1)


def _convolution_backward(
    gradient: Tensor,
    features: Tensor,
    weight: Tensor,
    bias_sizes: object,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: object,
    groups: int,
    wanted: object,
) -> tuple[Tensor, None, None]:
    """Returns the gradient by a convolution's input. That by its weights is not needed."""
    if transposed:
        return (
            aten.convolution(gradient, weight, None, stride, padding, dilation, False, [0], groups),
            None,
            None,
        )
    sizes = zip(features.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
    unread = [(side + 2 * pad - gap * (kernel - 1) - 1) % step for side, kernel, step, pad, gap in sizes]
    return (
        aten.convolution(gradient, weight, None, stride, padding, dilation, True, unread, groups),
        None,
        None,
    )


def _average_backward(
    gradient: Tensor,
    features: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    counts_padding: bool,
    divisor: object,
) -> Tensor:
    """Returns the gradient by an average pooling's input, through a matrix for each of its two axes."""
    rows, columns = (
        avg_pool1d(torch.eye(side)[None], size, step, pad, ceil_mode, counts_padding)[0]
        for side, size, step, pad in zip(features.shape[2:], kernel, stride or kernel, padding, strict=True)
    )
    return rows @ gradient @ columns.T
