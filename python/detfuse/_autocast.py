"""The casts that `torch.autocast` puts before the tensor functions that detfuse has too.

Detection ops need none: they never compute coordinates or sums in a half type.
"""

from __future__ import annotations

import sys
from typing import Any

from . import _core
from ._types import CPU

_FLOAT32_ON_CUDA = frozenset(
    """
    cumsum exp expm1 interpolate log log1p log2 log_softmax pow reciprocal rsqrt softmax square sum
    tan
    """.split()  # noqa: SIM905
)
_WIDEST_ON_CUDA = frozenset(["atan2", "grid_sample"])


def is_enabled(device: int | None) -> bool:
    on_cpu = device in (None, CPU)
    return bool(sys.modules["torch"].is_autocast_enabled("cpu" if on_cpu else "cuda"))


def widened(op: str, arguments: list[Any], device: int | None) -> list[int]:
    """The positions of those `arguments` of `_core.apply` that autocast takes as float32."""
    types = [x.dtype if isinstance(x, _core.Value) and not x.is_weak else None for x in arguments]
    if device in (None, CPU):
        widens = op == "grid_sample" or (op == "pad" and arguments[2] in ("reflect", "replicate"))
    else:
        widens = op in _FLOAT32_ON_CUDA or (op in _WIDEST_ON_CUDA and "float32" in types)
    return [i for i, dtype in enumerate(types) if widens and dtype in ("float16", "bfloat16")]
