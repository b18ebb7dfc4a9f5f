"""Keeps `interpolate` whole through AOTAutograd, as an op of the backend's own.

PyTorch would break it into indexing. The gradient of that is a scatter, which takes many times as
long as the gather that `df.grad` finds, and it follows eager mode less closely.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import GraphModule

from detfuse.torch import _compat
from detfuse.torch._compat import FakeTensor, suggest_memory_format

NAMESPACE = "detfuse_backend"
_MODES = {"nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic"}
_SETTINGS = "SymInt[] size, float[]? scales, str mode, bool? align_corners, bool antialias"


def _empty(like: Any, shape: Any) -> Any:
    layout = suggest_memory_format(like)
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def _eager(x: Any, size: Any, scales: Any, mode: str, align_corners: Any, antialias: bool) -> Any:
    y = F.interpolate(x, None if scales else size, scales, mode, align_corners, antialias=antialias)
    return _empty(x, y.shape).copy_(y)


def _eager_backward(upstream: Any, input_shape: Any, *settings: Any) -> Any:
    """PyTorch runs the two ops only in a region that has fallen back."""
    _, pull_back = torch.func.vjp(lambda x: _eager(x, *settings), upstream.new_zeros(input_shape))
    return _empty(upstream, input_shape).copy_(pull_back(upstream)[0])


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.settings = inputs[0].shape, *inputs[1:]


def _differentiate(ctx: Any, upstream: Any) -> Any:
    return _backward(upstream, *ctx.settings), None, None, None, None, None


_forward = torch.library.custom_op(
    f"{NAMESPACE}::interpolate",
    _eager,
    mutates_args=(),
    schema=f"(Tensor x, {_SETTINGS}) -> Tensor",
)
_forward.register_fake(lambda x, size, *_: _empty(x, [*x.shape[:2], *size]))
_forward.register_autograd(_differentiate, setup_context=_remember)
_backward = torch.library.custom_op(
    f"{NAMESPACE}::interpolate_backward",
    _eager_backward,
    mutates_args=(),
    schema=f"(Tensor upstream, SymInt[] input_shape, {_SETTINGS}) -> Tensor",
)
_backward.register_fake(lambda upstream, input_shape, *_: _empty(upstream, input_shape))


def _interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    # PyTorch's own result gives the size and the type, and is dead code after that.
    usual = F.interpolate(
        input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )
    if mode not in _MODES or _compat.has_functorch_transforms():
        return usual
    scales = None
    if scale_factor is not None and not recompute_scale_factor:
        each = isinstance(scale_factor, list | tuple)
        scales = [float(s) for s in (scale_factor if each else [scale_factor] * (input.ndim - 2))]
    return _forward(input.to(usual.dtype), usual.shape[2:], scales, mode, align_corners, antialias)


@contextlib.contextmanager
def resizes_kept_whole(module: GraphModule) -> Iterator[None]:
    """For this while, Dynamo's graph has that op for each `interpolate` of a plain tensor."""
    calls = [
        node
        for node in module.graph.nodes
        if node.target is F.interpolate and type(node.meta.get("example_value")) is FakeTensor
    ]

    def retarget(function: Any) -> None:
        for node in calls:
            node.target = function
        if calls:
            module.recompile()

    retarget(_interpolate)
    try:
        yield
    finally:
        retarget(F.interpolate)
