"""The strides that a traced tensor would have in eager PyTorch, where they can be known.

They decide whether `reshape` and `contiguous` give a view. They are worked out only on demand,
since that guards the layouts of arguments, and whether sizes are 1.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import _core
from ._aliasing import Cell, Sharing, View, axis_order, shape_of, subscript_of
from ._guard import Path
from ._tracing import Tracer, lift
from .errors import ArgumentError

_MAX_DEPTH = 64
"""Strides are followed back through so many ops."""

_POINTWISE = frozenset(
    """abs add atan atan2 bitwise_and bitwise_not bitwise_or bitwise_xor ceil clamp clone cos div eq
    erf exp expm1 floor floor_divide fmod full_like ge gt le log log1p log2 logical_and logical_not
    logical_or lt maximum minimum mul ne neg pow reciprocal relu remainder round rsqrt sigmoid
    sign sin sqrt square sub tan tanh to trunc where""".split()  # noqa: SIM905
)
"""The result of each has the order of axes that its operands agree on."""
_ROW_MAJOR = frozenset(["arange", "compute", "contiguous", "full", "linspace", "one_hot", "tensor"])
_KEEP_ROW_MAJOR = frozenset(
    """all amax amin any cat cumsum gather index_select log_softmax masked_fill mean pad repeat
    softmax stack sum""".split()  # noqa: SIM905
)


class Layout(NamedTuple):
    strides: Sequence[Any]
    order: Sequence[int] | None
    """The axes from outermost to innermost, if that is known without comparing strides."""


@dataclasses.dataclass
class Input:
    """A `Cell.made_by`: an array, and the guard's way to it if it can differ between calls."""

    array: Any
    path: Path | None
    has_layout: bool
    """False in a saved graph, which cannot guard strides."""


class Computed(NamedTuple):
    """The other `Cell.made_by`. An operand is None if it is a tensor that has no cell."""

    op: str
    operands: Sequence[Cell | None]


def shares(tracer: Tracer, cell: Cell) -> bool | None:
    """See `_aliasing.Shares`."""
    assert cell.view is not None
    if cell.view.sharing in (Sharing.ALWAYS, Sharing.UNKNOWN):
        return cell.view.sharing is Sharing.ALWAYS or None
    return _if_known(lambda: _Strides(tracer).of_view(cell, cell.view, 0) is not None)


def strides_of(tracer: Tracer, cell: Cell) -> tuple[Any, ...] | None:
    return _if_known(lambda: tuple(_Strides(tracer).of(cell, 0).strides))


def is_contiguous(tracer: Tracer, cell: Cell) -> bool | None:
    return _if_known(
        lambda: _is_row_major(shape_of(tracer, cell.value), _Strides(tracer).of(cell, 0))
    )


class _Unknown(Exception):
    pass


def _if_known(find: Callable[[], Any]) -> Any:
    try:
        return find()
    except (_Unknown, ArgumentError):  # The second is for a test of a size that comes from data.
        return None


def _dense(sizes: Sequence[Any], order: Sequence[int]) -> Layout:
    strides = [
        math.prod(sizes[inner] for inner in order[order.index(axis) + 1 :])
        for axis in range(len(sizes))
    ]
    return Layout(strides, order)


def _row_major(sizes: Sequence[Any]) -> Layout:
    return _dense(sizes, list(range(len(sizes))))


def _is_row_major(sizes: Sequence[Any], layout: Layout) -> bool:
    pairs = zip(sizes, layout.strides, _row_major(sizes).strides, strict=True)
    return all(own == wanted or size == 1 for size, own, wanted in pairs) or math.prod(sizes) == 0


def _reshaped(sizes: Sequence[Any], layout: Layout, new_sizes: Sequence[Any]) -> Layout | None:
    """A view's layout, if there is one: each run of axes with no gap must make whole new axes."""
    if _is_row_major(sizes, layout):
        return _row_major(new_sizes)
    runs: list[list[Any]] = []  # From the innermost: elements, and the stride between them.
    for size, stride in zip(reversed(sizes), reversed(layout.strides), strict=True):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1][0] = runs[-1][0] * size
        elif size != 1:
            runs.append([size, stride])
    strides, taken = [], 1
    for size in reversed(new_sizes):
        strides.append(taken * runs[0][1] if runs else 1)
        taken = taken * size
        if runs and taken > runs[0][0]:
            return None
        if runs and taken == runs[0][0]:
            runs, taken = runs[1:], 1
    return Layout(strides[::-1], None)


def arrangement_of(array: Any) -> tuple[Any, ...]:
    """The order of its axes; and if the array has gaps, also its very sizes and strides."""
    buffer = _core.Buffer.of(array)
    sizes, strides = buffer.shape, buffer.strides
    order = sorted(range(len(sizes)), key=lambda axis: -strides[axis])
    for tried in (list(range(len(sizes))), order):
        pairs = zip(sizes, strides, _dense(sizes, tried).strides, strict=True)
        if 0 in sizes or all(own == wanted or size == 1 for size, own, wanted in pairs):
            return tuple(tried), None, None
    return tuple(order) if min(strides) > 0 else None, tuple(sizes), tuple(strides)


class _Strides:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def of(self, cell: Cell, depth: int) -> Layout:
        if cell.layout is ...:
            cell.layout = (
                _if_known(lambda: self._find(cell, depth + 1)) if depth < _MAX_DEPTH else None
            )
        if cell.layout is None:
            raise _Unknown
        return cell.layout

    def _sizes(self, cell: Cell) -> tuple[Any, ...]:
        return shape_of(self._tracer, cell.value)

    def _find(self, cell: Cell, depth: int) -> Layout:
        source = cell.made_by
        if isinstance(source, View):
            return self.of_view(cell, source, depth) or _row_major(self._sizes(cell))
        if isinstance(source, Input):
            return self._of_input(cell, source)
        if isinstance(source, Computed):
            return _dense(self._sizes(cell), self._order_of_result(cell, source, depth))
        raise _Unknown

    def _of_input(self, cell: Cell, source: Input) -> Layout:
        if not source.has_layout:
            raise _Unknown
        order, _, strides = found = arrangement_of(source.array)
        if source.path is not None:
            guard = self._tracer.guard
            step = guard.add(source.path._replace(name=f"the layout of {source.path.name}"))
            guard.add_fact(step, arrangement_of, found)
        return _dense(self._sizes(cell), order) if strides is None else Layout(strides, order)

    def _order_of_result(self, cell: Cell, source: Computed, depth: int) -> Sequence[int]:
        rank = cell.value.rank
        if rank < 2 or source.op in _ROW_MAJOR:
            return list(range(rank))
        if source.op not in _POINTWISE | _KEEP_ROW_MAJOR or None in source.operands:
            raise _Unknown
        operands = [x for x in source.operands if x is not None and x.value.rank > 0]
        orders = [self.of(operand, depth).order for operand in operands]
        if all(order is not None and list(order) == sorted(order) for order in orders):
            return list(range(rank))
        if source.op in _POINTWISE and len(orders) == 1 and orders[0] and len(orders[0]) == rank:
            return orders[0]
        raise _Unknown

    def of_view(self, cell: Cell, view: Any, depth: int) -> Layout | None:
        """None if the op made a copy."""
        if view.sharing is Sharing.UNKNOWN:
            raise _Unknown
        parent, sizes = self.of(view.parent, depth), self._sizes(view.parent)
        if view.sharing is Sharing.IF_CONTIGUOUS:
            return parent if _is_row_major(sizes, parent) else None
        if view.op in ("clone", "detach", "to"):
            return parent
        if view.op in ("reshape", "flatten", "squeeze", "unsqueeze"):
            return _reshaped(sizes, parent, self._sizes(cell))
        if view.op == "expand":
            new = self._sizes(cell)
            kept = zip(sizes, new[len(new) - len(sizes) :], parent.strides, strict=True)
            strides = [stride if own == size else 0 for own, size, stride in kept]
            return Layout([0] * (len(new) - len(sizes)) + strides, None)
        if view.op in ("permute", "transpose"):
            return _picked(parent, [(axis, 1) for axis in axis_order(self._tracer, view)])
        return _picked(parent, _axes_picked(subscript_of(self._tracer, view), len(sizes)))


def _axes_picked(entries: list[Any], rank: int) -> list[tuple[int | None, Any]]:
    """For each axis of a subscript's result: the axis that it runs along, if any, and its step."""
    used = sum(entry is not None and entry is not ... for entry in entries)
    gap = next((i for i, entry in enumerate(entries) if entry is ...), len(entries))
    axes = iter(range(rank))
    picked: list[tuple[int | None, Any]] = []
    for entry in [*entries[:gap], *[slice(None)] * (rank - used), *entries[gap + 1 :]]:
        axis = None if entry is None else next(axes)
        if entry is None or isinstance(entry, slice):
            step = getattr(entry, "step", None) or 1
            picked.append((axis, lift(step) if isinstance(step, _core.Value) else step))
    return picked


def _picked(parent: Layout, axes: Sequence[tuple[int | None, Any]]) -> Layout:
    strides = [1 if axis is None else parent.strides[axis] * step for axis, step in axes]
    if parent.order is None:
        return Layout(strides, None)
    # A new axis goes just inside the one before it.
    ranks: list[int] = []
    for axis, _ in axes:
        ranks.append(parent.order.index(axis) if axis is not None else ranks[-1] if ranks else -1)
    return Layout(strides, sorted(range(len(axes)), key=ranks.__getitem__))
