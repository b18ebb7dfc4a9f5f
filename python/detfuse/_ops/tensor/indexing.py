"""Reads at indices that come from data, which are int32 or int64, and through masks.

`out_of_range` says what a bad index does: "raise" fails the call with `BoundsError`, "clamp" reads
the nearest element, and "fill" gives `fill`. The gradient goes to whichever was read, and repeated
reads add up.

Indices that `nonzero`, a sort or `suppress` gave for a tensor of the same size need no bounds
check. Subscripts by one mask tensor, such as `boxes[keep]` and `scores[keep]`, share one size.
"""

from __future__ import annotations

from typing import Any, Literal, overload

from detfuse._arrays.dtypes import DType, Operand
from detfuse._arrays.signatures import AnyArray, ArrayLike, ArrayT
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply

from .creation import tensor
from .views import flatten

__all__ = ["gather", "index", "index_select", "masked_select", "nonzero", "take_along_dim"]


def subscript(indices: Any) -> list[Any]:
    """What stands between the brackets, as entries for `apply`."""
    return [
        tensor(list(entry), dtype=None if entry else DType.INT64)
        if isinstance(entry, list | tuple | range)
        else entry
        for entry in (indices if isinstance(indices, tuple) else [indices])
    ]


@op
def gather(
    input: ArrayT, dim: int, index: ArrayLike, *, out_of_range: str = "raise", fill: ArrayLike = 0
) -> ArrayT:
    """`torch.gather`: [N, M] and `index` [K, M] with `dim` 0 give [K, M], and so for any rank.

    A negative index is out of range.
    """
    return apply("gather", input, dim, index, out_of_range, fill)


@op
def index_select(
    input: ArrayT, dim: int, index: ArrayLike, *, out_of_range: str = "raise", fill: ArrayLike = 0
) -> ArrayT:
    """`torch.index_select`: [..., N, ...] and `index` [K] give [..., K, ...].

    A negative index is out of range.
    """
    return apply("index_select", input, dim, index, out_of_range, fill)


@op
def take_along_dim(
    input: ArrayT,
    indices: ArrayLike,
    dim: int | None = None,
    *,
    out_of_range: str = "raise",
    fill: ArrayLike = 0,
) -> ArrayT:
    """`torch.take_along_dim`: [..., N, ...] and `indices` [..., K, ...] give [..., K, ...].

    The other axes broadcast. A negative index counts from the end.
    """
    if dim is None:
        input, indices, dim = flatten(input), flatten(indices), 0
    return apply("take_along_dim", input, indices, dim, out_of_range, fill)


@op
def index(
    input: ArrayT, indices: Any, *, out_of_range: str = "raise", fill: ArrayLike = 0
) -> ArrayT:
    """`input[indices]`, with a choice of what a bad index in a tensor does.

    Shapes follow PyTorch's subscripts: [N, C] and integers [K] give [K, C].
    """
    return apply("index", input, subscript(indices), out_of_range, fill)


@overload
def nonzero(input: ArrayT, *, as_tuple: Literal[False] = False) -> ArrayT: ...
@overload
def nonzero(input: ArrayT, *, as_tuple: Literal[True]) -> tuple[ArrayT, ...]: ...
@overload
def nonzero(input: AnyArray, *, as_tuple: bool) -> Any: ...
@op
def nonzero(input: Operand, *, as_tuple: bool = False) -> Operand:
    """`torch.nonzero`: a tensor of rank R gives int64 [K, R], or with `as_tuple` R of [K].

    K comes from data.
    """
    if not as_tuple:
        return apply("nonzero", input)
    return apply("nonzero", input if input.ndim else input[None]).unbind(1)


@op
def masked_select(input: ArrayT, mask: ArrayLike) -> ArrayT:
    """`torch.masked_select`: the [K] elements of [...] where the bool `mask` holds.

    The two broadcast, and K comes from data.
    """
    return apply("masked_select", input, mask)
