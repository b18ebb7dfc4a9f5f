"""The casts that `torch.autocast` puts before the tensor functions that detfuse has too.

Detection ops need none: they never compute coordinates or sums in a half type.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _core

_FLOAT32_ON_CUDA = frozenset(
    """
    cumsum exp expm1 interpolate log log1p log2 log_softmax pow reciprocal rsqrt softmax square sum
    tan
    """.split()  # noqa: SIM905
)
_WIDEST_ON_CUDA = frozenset(["atan2", "grid_sample"])


def autocast_arguments(
    op: str, arguments: list[Any], cuda: bool, apply: Callable[[str, list[Any]], Any]
) -> list[Any]:
    """`arguments` of `_core.apply`, with half tensors as float32 where autocast has them so."""
    types = [x.dtype if isinstance(x, _core.Value) and not x.is_weak else None for x in arguments]
    if cuda:
        widen = op in _FLOAT32_ON_CUDA or (op in _WIDEST_ON_CUDA and "float32" in types)
    else:
        widen = op == "grid_sample" or (op == "pad" and arguments[2] in ("reflect", "replicate"))
    return [
        apply("to", [argument, "float32"])
        if widen and dtype in ("float16", "bfloat16")
        else argument
        for argument, dtype in zip(arguments, types, strict=True)
    ]
