"""What the built-in ops are made of, for writing one's own.

A body is called while the function is traced, with proxies for the loop indices. It works on
single elements, such as `x[i, j]`, with the usual functions and operators.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, overload

from detfuse._arrays.signatures import AnyArray, ArrayLike, ArrayT, NamedTuple
from detfuse._arrays.tensor import Proxy, Tensor
from detfuse._calls.fused import Fused, op, uncached_op
from detfuse._calls.loading import Loaded, loaded
from detfuse._calls.saving import File
from detfuse._tracing.tracer import apply, loop_body, tracer, unwrap
from detfuse.errors import ShapeError

__all__ = [
    "batched_suppress", "compute", "fold", "item_size", "length", "load", "reduce", "require",
    "suppress",
]  # fmt: skip

Index: TypeAlias = int | Tensor


class KeptPositions(NamedTuple, Generic[ArrayT]):
    """What `batched_suppress`, or `batched_nms` of a batch, keeps."""

    positions: ArrayT
    """int64 [batch, min(limit, n)]: each row's kept positions, and then -1."""
    counts: ArrayT
    """int32 [batch]."""


@uncached_op
def compute(shape: Sequence[int], body: Callable[..., ArrayLike], name: str = "compute") -> Tensor:
    """The tensor [*shape] with `out[i, j, ...] = body(i, j, ...)`.

    `name` labels it in plans and errors.
    """
    return apply(
        "compute",
        tracer().graph,
        shape,
        loop_body(lambda axes: tracer().call(body, axes, {})),
        name,
    )


@uncached_op
def reduce(
    lo: Index, hi: Index, body: Callable[[Tensor], ArrayLike], combiner: str = "sum"
) -> Tensor:
    """Combines `body(i)` over `lo <= i < hi`, into one element, of shape [].

    The bounds may depend on loop indices and on data. `combiner` is "sum", "min", "max", "argmin"
    or "argmax". An empty range gives 0, the type's highest value, its lowest, or `lo`.

    Gradient:
        "min" and "max" give all of it to the first best element.
    """
    return apply("reduce", tracer().graph, lo, hi, loop_body(body), combiner)


@uncached_op
def fold(lo: Index, hi: Index, init: Any, body: Callable[[Tensor, Any], Any]) -> Any:
    """`state = body(i, state)` for `i` from `lo` up to `hi - 1`, starting from `init`.

    The state is one element, of shape [], or a tuple of them.

    Gradient:
        It has none. Use `reduce`, `detach` what it reads, or give it a rule with `with_gradient`.
    """
    if isinstance(init, tuple | list):
        return apply("fold", tracer().graph, lo, hi, init, loop_body(body))
    return fold(lo, hi, [init], lambda i, state: [tracer().call(body, [i, *state], {})])[0]


@uncached_op
def suppress(
    n: int,
    conflict: Callable[[Tensor, Tensor], ArrayLike],
    mask: ArrayLike = True,
    limit: int | None = None,
) -> Tensor:
    """The int64 positions [K] that a greedy selection keeps, of which NMS is one case.

    It visits `j = 0 .. n - 1`, and keeps each that the bool `mask` [n] allows, unless
    `conflict(i, j)` holds for an `i` that it has kept. It stops after `limit`. `conflict` may load
    and loop. It may be tried on any pair, so a load in it that is out of range fails nothing.

    Such a load gives its fill, which is 0 for a subscript. The selection takes O(n) memory.
    """
    return apply("suppress", tracer().graph, n, loop_body(conflict), mask, limit)


@uncached_op
def batched_suppress(
    batch: int,
    n: int,
    conflict: Callable[[Tensor, Tensor, Tensor], ArrayLike],
    mask: ArrayLike = True,
    limit: int | None = None,
) -> KeptPositions[Tensor]:
    """`suppress` for each row of `mask` [batch, n] at once, by `conflict(row, i, j)`."""
    body = loop_body(conflict)
    return KeptPositions(*apply("batched_suppress", tracer().graph, batch, n, body, mask, limit))


class _Load(Fused):
    """An op, which reads a file when it is given no indices."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 or "indices" in kwargs:
            return Fused.__call__(self, *args, **kwargs)
        return loaded(*args, **kwargs)


@overload
def load(
    source: AnyArray | Sequence[AnyArray], indices: Any, mask: ArrayLike = True, fill: ArrayLike = 0
) -> Tensor: ...
@overload
def load(source: File, *, trust_kernels: bool = False) -> Loaded: ...
@_Load
def load(source: Any, indices: Any, mask: ArrayLike = True, fill: ArrayLike = 0) -> Tensor:
    """The element `source[indices]`, of shape [], where `mask` holds, and else `fill`.

    Only then may an index be out of range. Indices do not wrap. If `source` is a list of tensors,
    the first index picks among them.

    A saved function:
        `load(path, trust_kernels=False)` gives the fused function that `Fused.save` wrote to a path
        or a binary file. It takes arrays of any library, on any device. A file that is damaged or
        too new raises `ArgumentError`. Its kernels are code, so they are used only with
        `trust_kernels`. Without that, nothing in a file runs as code.
    """
    return apply("load", source, indices, mask, fill)


@op
def length(tensors: Sequence[AnyArray]) -> int:
    """`len(tensors)`, except that the trace of a list argument holds for any length."""
    return apply("length", tensors)


@op
def item_size(tensors: Sequence[AnyArray], item: Index, dim: int) -> Tensor:
    """`tensors[item].size(dim)`, where `item` may depend on loop indices and on data."""
    return apply("item_size", tensors, item, dim)


def require(condition: bool | Tensor, message: str) -> None:
    """Fails the call with ShapeError, before any launch, unless a condition on sizes holds."""
    if isinstance(condition, Proxy):
        tracer().require(unwrap(condition), message)
    elif not condition:
        raise ShapeError(message)
