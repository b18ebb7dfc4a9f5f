"""The strides that a traced tensor would have in eager PyTorch, where they can be known.

They decide whether `reshape` and `contiguous` give a view, and which element gets which random
number. They are worked out only on demand, since that guards the layouts of arguments, and whether
sizes are 1.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from detfuse import _core
from detfuse._arrays import layouts
from detfuse._arrays.layouts import CHANNELS_LAST, Layout, arrangement_of, dense, is_dense
from detfuse._guards.builder import Path
from detfuse.errors import ArgumentError

from .aliasing import RESHAPES, Cell, Sharing, View, axis_order, shape_of, subscript_of
from .tracer import Tracer, wrap

_POINTWISE = frozenset(
    """abs acos add addcdiv addcmul asin atan atan2 bitwise_and bitwise_not bitwise_or bitwise_xor
    ceil clamp clone cos div elu eq erf exp exp2 expm1 flip floor floor_divide fmod frac full_like
    ge gelu gt hardsigmoid hardswish hardtanh hypot le leaky_relu lerp log log10 log1p log2
    logical_and logical_not logical_or logical_xor lt maximum minimum mish mul ne neg pow reciprocal
    relu relu6 remainder round rsqrt sigmoid sign silu sin softplus sqrt square sub tan tanh to
    trunc where""".split()  # noqa: SIM905
)
"""The result of each has its axes in the order of its operands'."""
_ROW_MAJOR = frozenset(
    """all amax amin any arange bmm compute cumsum embedding full gather index_select layer_norm
    linear linspace log_softmax masked_fill matmul mean mm one_hot repeat repeat_interleave
    softmax sum tensor""".split()  # noqa: SIM905
)
_KEEP_FORMAT = frozenset(
    """adaptive_avg_pool adaptive_max_pool avg_pool batch_norm cat group_norm interpolate max_pool
    pad""".split()  # noqa: SIM905
)
"""Row-major operands give a row-major result, and channels-last ones a channels-last result."""
_IRREGULAR = ("einsum", "nonzero", "unique")
"""Any other op gives a row-major result for row-major operands."""


@dataclasses.dataclass
class Input:
    """A `Cell.made_by`: an array, and the guard's way to it if it can differ between calls."""

    array: Any
    path: Path | None
    has_layout: bool
    """False in a saved graph, which cannot guard strides."""

    def requires_grad(self, tracer: Tracer) -> bool:
        """The answer is guarded."""
        if self.path is not None:
            path = self.path._replace(name=f"whether {self.path.name} requires grad")
            tracer.guard.add_fact(
                tracer.guard.add(path), _requires_grad, _requires_grad(self.array)
            )
        return _requires_grad(self.array)


def _requires_grad(array: Any) -> bool:
    return bool(getattr(array, "requires_grad", False))


class Computed(NamedTuple):
    """A `Cell.made_by`. An operand is None if it is a tensor that has no cell."""

    op: str
    operands: Sequence[Cell | None]
    in_numpy: bool = False


class Arrangement(NamedTuple):
    """As much of a layout as PyTorch's functions are guided by."""

    order: Sequence[int]
    has_gaps: bool = False


class Asked(NamedTuple):
    """A `Cell.made_by`: a dense tensor whose order of axes `find` gives, if that can be known."""

    find: Callable[[list[Arrangement]], Sequence[int] | None]
    operands: Sequence[Cell] = ()
    """`find` gets their arrangements."""


def shares(tracer: Tracer, cell: Cell, view: View | None) -> bool | None:
    """See `aliasing.Shares`. `view` made the cell."""
    assert view is not None
    if view.sharing in (Sharing.ALWAYS, Sharing.UNKNOWN):
        return view.sharing is Sharing.ALWAYS or None
    return _Strides(tracer).answer(lambda strides: strides.of_view(cell, view) is not None)


def strides_of(tracer: Tracer, cell: Cell) -> tuple[Any, ...] | None:
    return _Strides(tracer).answer(lambda strides: tuple(strides.of(cell).strides))


def is_contiguous(tracer: Tracer, cell: Cell, order: Sequence[int] | None = None) -> bool | None:
    return _Strides(tracer).answer(lambda strides: strides.has_order(cell, order))


def arrangement(tracer: Tracer, cell: Cell) -> Arrangement | None:
    return _Strides(tracer).answer(lambda strides: strides.arrangement(cell))


class _Unknown(Exception):
    pass


class _Needs(Exception):
    """Has the layout of a cell found first. Recursion would overflow on a long chain of ops."""


class _Strides:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def answer(self, question: Callable[[_Strides], Any]) -> Any:
        """None if it cannot be known. It is not worth a data read."""
        reader, self._tracer.reader = self._tracer.reader, None
        try:
            return self._answer(question)
        finally:
            self._tracer.reader = reader

    def _answer(self, question: Callable[[_Strides], Any]) -> Any:
        pending: list[Cell] = []
        while True:
            try:
                found = self._find(pending[-1]) if pending else question(self)
            except _Needs as needs:
                pending.append(needs.args[0])
                continue
            except (_Unknown, ArgumentError):  # The second is for a test of a size from data.
                found = None
            if not pending:
                return found
            pending.pop().layout = found

    def of(self, cell: Cell) -> Layout:
        if cell.layout is ...:
            raise _Needs(cell)
        if cell.layout is None:
            raise _Unknown
        return cell.layout

    def has_order(self, cell: Cell, order: Sequence[int] | None) -> bool:
        return is_dense(self._sizes(cell), self.of(cell).strides, order or range(cell.value.rank))

    def arrangement(self, cell: Cell) -> Arrangement:
        order = layouts.merged_order([self.of(cell).order], cell.value.rank)
        return Arrangement(order, not self.has_order(cell, order))

    def _sizes(self, cell: Cell) -> tuple[Any, ...]:
        return shape_of(self._tracer, cell.value)

    def _find(self, cell: Cell) -> Layout:
        source, order = cell.made_by, None
        if isinstance(source, Input):
            return self._of_input(cell, source)
        if isinstance(source, View):
            return self._of_view_or_copy(cell, source)
        if isinstance(source, Computed):
            order = self._order_of_result(cell, source)
        elif isinstance(source, Asked):
            order = source.find([self.arrangement(x) for x in source.operands])
        if order is None:
            raise _Unknown
        return dense(self._sizes(cell), order)

    def _of_input(self, cell: Cell, source: Input) -> Layout:
        if not source.has_layout:
            raise _Unknown
        order, _, strides = found = arrangement_of(source.array)
        if source.path is not None:
            guard = self._tracer.guard
            step = guard.add(source.path._replace(name=f"the layout of {source.path.name}"))
            guard.add_fact(step, arrangement_of, found)
        return dense(self._sizes(cell), order) if strides is None else Layout(strides, order)

    def _order_of_result(self, cell: Cell, source: Computed) -> Sequence[int] | None:
        op, rank = source.op, cell.value.rank
        is_fixed = op in _ROW_MAJOR or (op in ("cat", "stack") and rank < 4)
        if rank < 2 or (is_fixed and not source.in_numpy):
            return range(rank)
        # NumPy puts the axis of an array of indices outermost.
        if op in _IRREGULAR or None in source.operands or (source.in_numpy and op == "index"):
            return None
        operands = [x for x in source.operands if x is not None and x.value.rank > 1]
        orders = [tuple(self.of(operand).order) for operand in operands]
        if all(list(order) == sorted(order) for order in orders):
            return range(rank)
        if source.in_numpy:
            agree = op in _POINTWISE and len(set(orders)) == 1 and len(orders[0]) == rank
            return orders[0] if agree else None
        if op in _POINTWISE:
            sizes = self._sizes(cell)
            expanded = [layouts.expanded(self._sizes(x), self.of(x), sizes) for x in operands]
            return layouts.merged_order([layout.order for layout in expanded], rank)
        if op not in _KEEP_FORMAT or rank not in CHANNELS_LAST:
            return None
        is_last = set(orders) == {CHANNELS_LAST[rank]} and all(map(self._formats_differ, operands))
        return CHANNELS_LAST[rank] if is_last or not self._formats_differ(cell) else None

    def _formats_differ(self, cell: Cell) -> bool:
        _, channels, *others = self._sizes(cell)
        return bool(channels > 1 and math.prod(others) > 1)

    def _of_view_or_copy(self, cell: Cell, view: View) -> Layout:
        is_asked_for = view.sharing is Sharing.IF_CONTIGUOUS or view.order is not None
        found = None if is_asked_for else self.of_view(cell, view)
        return found or dense(self._sizes(cell), view.order or range(cell.value.rank))

    def of_view(self, cell: Cell, view: View) -> Layout | None:
        """None if the op made a copy."""
        if view.sharing is Sharing.UNKNOWN:
            raise _Unknown
        parent, sizes = self.of(view.parent), self._sizes(view.parent)
        if view.sharing is Sharing.IF_CONTIGUOUS:
            return parent if self.has_order(view.parent, view.order) else None
        if view.op in ("clone", "detach"):
            return parent
        if view.op in RESHAPES:
            return layouts.reshaped(sizes, parent, self._sizes(cell))
        if view.op == "expand":
            return layouts.expanded(sizes, parent, self._sizes(cell))
        if view.op in ("permute", "transpose"):
            return layouts.picked(parent, [(axis, 1) for axis in axis_order(self._tracer, view)])
        return layouts.picked(parent, _axes_picked(subscript_of(self._tracer, view), len(sizes)))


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
            picked.append((axis, wrap(step) if isinstance(step, _core.Value) else step))
    return picked
