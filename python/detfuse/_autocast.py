"""The casts that `torch.autocast` puts before the tensor functions that detfuse has too.

Detection ops need none: they never compute coordinates or sums in a half type.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _core
from ._types import CPU, dtype_name


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_HALVES = ("float16", "bfloat16")
_LOSSES = """binary_cross_entropy_with_logits cdist cross_entropy huber_loss kl_div l1_loss mse_loss
    nll_loss prod smooth_l1_loss"""
_FLOAT32_ON_CPU = _names(
    f"""{_LOSSES} adaptive_avg_pool3d avg_pool3d binary_cross_entropy grid_sample max_pool3d"""
)
_FLOAT32_ON_CUDA = _names(
    f"""{_LOSSES} acos asin cosine_similarity cumsum exp expm1 group_norm interpolate layer_norm log
    log10 log1p log2 log_softmax logsumexp norm normalize pow reciprocal rsqrt softmax softplus
    square sum tan vector_norm"""
)
_WIDEST_ON_CPU = _names("index_copy")
_WIDEST_ON_CUDA = _names("addcdiv addcmul atan2 cross dot grid_sample index_put scatter_reduce")
_HALF_ON_CPU = _names("bmm linear matmul mm")
_HALF_ON_CUDA = _names("bmm linear matmul mm mv")


def casts(
    op: str, arguments: list[Any], device: int | None, half_type: Callable[[int | None], Any]
) -> list[tuple[int, str]]:
    """The positions of those `arguments` of `_core.apply` that autocast casts, and to what.

    `half_type` gives autocast's type on a device, or None. It is asked only if that matters.
    """
    types = [x.dtype if isinstance(x, _core.Value) and not x.is_weak else None for x in arguments]
    on_cpu = device in (None, CPU)
    if op in (_HALF_ON_CPU if on_cpu else _HALF_ON_CUDA):
        floats = [i for i, dtype in enumerate(types) if dtype in (*_HALVES, "float32")]
        half = dtype_name(half_type(device)) if floats else None
        return [(i, half) for i in floats if half is not None and types[i] != half]
    widens = (
        op in (_FLOAT32_ON_CPU if on_cpu else _FLOAT32_ON_CUDA)
        or (op in (_WIDEST_ON_CPU if on_cpu else _WIDEST_ON_CUDA) and "float32" in types)
        or (on_cpu and op == "pad" and arguments[2] in ("reflect", "replicate"))
    )
    halves = [i for i, dtype in enumerate(types) if widens and dtype in _HALVES]
    return [(i, "float32") for i in halves] if halves and half_type(device) is not None else []
