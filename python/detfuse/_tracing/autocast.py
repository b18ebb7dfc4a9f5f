"""The casts that `torch.autocast` puts before the tensor functions that detfuse has too.

Detection ops need none: they never compute coordinates or sums in a half type.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from detfuse import _core
from detfuse._arrays.dtypes import CPU, dtype_name


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_HALVES = ("float16", "bfloat16")
_LOSSES = """binary_cross_entropy_with_logits cdist cross_entropy huber_loss kl_div l1_loss mse_loss
    nll_loss prod smooth_l1_loss"""
_FLOAT32_ON_CPU = _names(f"{_LOSSES} binary_cross_entropy grid_sample")
_FLOAT32_ON_CUDA = _names(
    f"""{_LOSSES} acos asin cosine_similarity cumsum exp expm1 group_norm layer_norm log
    log10 log1p log2 log_softmax logsumexp norm normalize pow reciprocal rsqrt softmax softplus
    square sum tan vector_norm"""
)
_WIDEST_ON_CPU = _names("index_copy")
_WIDEST_ON_CUDA = _names("addcdiv addcmul atan2 cross dot grid_sample index_put scatter_reduce")
_HALF_ON_CPU = _names("bmm linear matmul mm")
_HALF_ON_CUDA = _names("bmm einsum linear matmul mm mv")
_POOLS = _names("adaptive_avg_pool adaptive_max_pool avg_pool max_pool")


def with_casts(
    op: str,
    arguments: list[Any],
    device: int | None,
    half_type: Callable[[int | None], Any],
    apply: Callable[[str, list[Any]], Any],
) -> list[Any]:
    """The `arguments` of `_core.apply`, after autocast's casts.

    `half_type` gives autocast's type on a device, or None. It is asked only if that matters.
    """
    on_cpu = device in (None, CPU)
    narrows = op in (_HALF_ON_CPU if on_cpu else _HALF_ON_CUDA)
    if not (narrows or _widens(op, arguments, on_cpu)):
        return arguments

    def cast(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(cast, item))
        own = _type_of(item)
        if not (own in _HALVES or (narrows and own == "float32")) or half_type(device) is None:
            return item
        wanted = dtype_name(half_type(device)) if narrows else "float32"
        return item if own == wanted else apply("to", [item, wanted])

    return list(map(cast, arguments))


def _type_of(item: Any) -> str | None:
    return item.dtype if isinstance(item, _core.Value) and not item.is_weak else None


def _widens(op: str, arguments: list[Any], on_cpu: bool) -> bool:
    if op in (_WIDEST_ON_CPU if on_cpu else _WIDEST_ON_CUDA):
        return "float32" in map(_type_of, arguments)
    if op == "interpolate":
        # By area, it is a pooling.
        is_area = arguments[3] == "area"
        return is_area and getattr(arguments[0], "rank", 0) == 5 if on_cpu else not is_area
    if op in _POOLS:
        return on_cpu and arguments[1] == 3
    if op == "pad":
        in_3d = isinstance(arguments[1], list) and len(arguments[1]) == 6
        return on_cpu and (arguments[2] == "replicate" or (arguments[2] == "reflect" and not in_3d))
    return op in (_FLOAT32_ON_CPU if on_cpu else _FLOAT32_ON_CUDA)
