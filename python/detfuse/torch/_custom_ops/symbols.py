"""Gives a size a symbol of its own under `torch.export`, in a way that Inductor sees through.

PyTorch is ten times slower over a network whose every size holds a long formula. A symbol that
comes from data, as from `tensor.item()`, is quick. But Inductor then mistakes the layout of each
convolution's result on the CPU, and gives wrong numbers. So the size goes through an op, whose fake
kernel hides the formula only during `own_symbol`. Whatever traces the graph again gets the formula.
"""

from __future__ import annotations

import contextvars
from typing import Any

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand
from detfuse.torch import _compat

HIDES_FORMULAS = contextvars.ContextVar("hides_formulas", default=False)


@df.fuse
def _as_size(anchor: Operand, size: int) -> Operand:
    return df.zeros((size, 0))


def own_symbol(like: Any, size: int) -> int:
    """For a positive `size`. `like` is any tensor, since an op must take one."""
    if not _compat.CONVOLVES_UNKNOWN_SIZES:
        return size
    token = HIDES_FORMULAS.set(True)
    try:
        symbol: int = _as_size(like, size).shape[0]
    finally:
        HIDES_FORMULAS.reset(token)
    _compat.check(symbol >= 1)
    return symbol
