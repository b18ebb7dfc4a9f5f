"""Views and writes. The graph has only values, so a write gives a tensor a new one.

Each traced tensor has a `Cell`. A view's cell remembers its parent and the op that made it. A write
runs those ops backwards up to the base, and a view whose parent has changed runs its op again:

    xy = b[:, :2]       xy = index(b, ...)
    xy += 1             xy = add(xy, 1); b = index_put(b, ..., xy)
    b *= 2              b = mul(b, 2)
    return xy           xy = index(b, ...)

Whether `reshape` or `contiguous` gave a view depends on strides. strides.py is asked only once a
write makes that matter. If it cannot tell, the tensors that the write may have changed are lost,
and reading one raises.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from detfuse import _core
from detfuse.errors import ShapeError

from .tracer import Tracer, unwrap, wrap


class Sharing(enum.Enum):
    """Whether an op's result has its input's memory."""

    ALWAYS = enum.auto()
    IF_STRIDES_ALLOW = enum.auto()
    IF_CONTIGUOUS = enum.auto()
    UNKNOWN = enum.auto()


RESHAPES = ("reshape", "flatten", "squeeze", "unsqueeze")
PIECES = ("unbind", "split", "split_with_sizes", "chunk")
VIEWS = {
    **dict.fromkeys(["permute", "transpose", "select", "narrow", "index", *PIECES], Sharing.ALWAYS),
    **dict.fromkeys(["squeeze", "unsqueeze", "expand", "detach"], Sharing.ALWAYS),
    **dict.fromkeys(["reshape", "flatten"], Sharing.IF_STRIDES_ALLOW),
    **dict.fromkeys(["meshgrid", "einsum"], Sharing.UNKNOWN),
}
"""The ops that can give a view, in eager PyTorch."""


class View(NamedTuple):
    parent: Cell
    sharing: Sharing
    op: str = "clone"
    arguments: Sequence[Any] = ()
    """The op's, after the parent."""
    item: int | None = None
    """Which of its results this is, if it has several."""
    detaches: bool = False
    order: Sequence[int] | None = None
    """That of the axes in memory, if a `memory_format` has asked for one."""


class Cell:
    """What a traced tensor holds now."""

    def __init__(self, value: _core.Value) -> None:
        self.value = value
        self.view: View | None = None
        self.views: list[Cell] = []
        """Those that were made from it."""
        self.input_name: str | None = None
        """Set for an argument or a captured array, which may not be written."""
        self.made_by: Any = None
        """For strides.py, as is the next."""
        self.layout: Any = ...
        self.in_doubt = False
        """Whether it may or may not have a gradient in eager mode."""
        self._version = 0
        self._parents_version = 0
        self._checked_at = 0
        self._lost = False

    def link(self, view: View) -> None:
        self.view, self._parents_version = view, view.parent._version
        view.parent.views.append(self)


Shares = Callable[[Cell], bool | None]
"""Whether a view's cell really has its parent's memory; None if that cannot be known."""

_UNKNOWN_VIEW = (
    "a write went to a tensor that may or may not share memory with {}, which depends on strides "
    "that are not known here. Use view() for a view, or clone() for a copy"
)


def read(tracer: Tracer, cell: Cell, shares: Shares) -> _core.Value:
    """The cell's value, with all writes so far."""
    chain = []
    link: Cell | None = cell
    while link is not None and link._checked_at != tracer.writes:
        chain.append(link)
        link = link.view.parent if link.view else None
    for link in reversed(chain):
        link._checked_at = tracer.writes
        view = link.view
        if view is None or link._parents_version == view.parent._version:
            continue
        shared = shares(link)
        if shared is False:
            if link.in_doubt:
                settle_doubt(tracer, link, shares)
            link.view = None
            continue
        link._version += 1
        link._parents_version = view.parent._version
        link._lost = shared is None or view.parent._lost
        if not link._lost:
            results = tracer.apply(view.op, [view.parent.value, *view.arguments])
            value = results if view.item is None else results[view.item]
            link.value = _with_gradient_of(tracer, value, link.value) if view.detaches else value
    if cell._lost:
        tracer.refuse(_UNKNOWN_VIEW.format("this one"))
    return cell.value


def lost(value: _core.Value) -> Cell:
    """A cell that cannot be read."""
    cell = Cell(value)
    cell._lost = True
    return cell


def doubt_views(cell: Cell, shares: Shares) -> None:
    """After `detach_`, an older view keeps its gradient only until autograd next renews it."""
    for child in cell.views:
        if child.view is not None and not child.view.detaches and shares(child) is not False:
            child.in_doubt |= child.view.op != "clone"
            doubt_views(child, shares)


def settle_doubt(tracer: Tracer, cell: Cell, shares: Shares) -> None:
    """For a cell that is about to be read with gradients on."""
    shared = shares(cell) if cell.view and cell.view.op == "clone" else None
    if shared is None and any(not x.has_layout or x.requires_grad(tracer) for x in tracer.inputs):
        tracer.refuse(
            "a tensor may or may not have kept its gradient, since it was rearranged with "
            "gradients off, or its base was detached in place. Use detach() to be rid of it"
        )
    cell.in_doubt = False
    if not shared:
        cell.value = tracer.apply("detach", [cell.value])
    elif cell.view is not None:
        if cell.view.parent.in_doubt:
            settle_doubt(tracer, cell.view.parent, shares)
        cell.value = cell.view.parent.value


def write(tracer: Tracer, cell: Cell, value: _core.Value, shares: Shares) -> None:
    """Gives `value`, of the cell's shape and type, to the cell and all that shares its memory."""
    read(tracer, cell, shares)
    chain = [cell]
    while (view := chain[-1].view) is not None and (shared := shares(chain[-1])):
        if view.op == "expand" and _repeats(tracer, chain[-1].value, view.parent.value):
            tracer.refuse("an expanded tensor cannot be written: clone() it first")
        chain.append(view.parent)
    top = chain[-1]
    if top.input_name is not None:
        tracer.refuse(
            f"it writes to {top.input_name}, but inputs are never written. Write to a clone(), or "
            "make a new tensor, as in x = x + 1"
        )
    if view is not None and shared is None:
        _lose(tracer, view.parent, shares)
    if top.in_doubt and shared is False:
        settle_doubt(tracer, top, shares)
    top.view = None

    has_gradient = not tracer.modes.drops_gradients
    values = [value]
    for link in chain[:-1]:
        values.append(_parent_with(tracer, link, values[-1]))
    for link, new in zip(chain, values, strict=True):
        # Autograd does not see the write, so the gradient passes as if there had been none.
        link.value = new if has_gradient else _with_gradient_of(tracer, new, link.value)
        link._version += 1
        has_gradient = has_gradient and not (link.view and link.view.detaches)
    for link, parent in itertools.pairwise(chain):
        link._parents_version = parent._version
    tracer.writes += 1


def _repeats(tracer: Tracer, value: _core.Value, parent: _core.Value) -> bool:
    return bool(math.prod(shape_of(tracer, value)) != math.prod(shape_of(tracer, parent)))


def _lose(tracer: Tracer, cell: Cell, shares: Shares) -> None:
    while cell.view is not None and shares(cell) is not False:
        cell = cell.view.parent
    if cell.input_name is not None:
        tracer.refuse(_UNKNOWN_VIEW.format(f"{cell.input_name}, an input,"))
    cell._lost = True
    cell._version += 1


def _with_gradient_of(tracer: Tracer, value: _core.Value, old: _core.Value) -> _core.Value:
    return tracer.apply("with_gradient", [value, old]) if "float" in value.dtype else value


def shape_of(tracer: Tracer, value: _core.Value) -> tuple[Any, ...]:
    return wrap(tracer.apply("shape", [value]))


def require_shape(tracer: Tracer, value: _core.Value, like: _core.Value) -> None:
    message = f"{tracer.name}: the result of an in-place op must have the shape of its target"
    if value.rank != like.rank:
        raise ShapeError(message)
    for own, wanted in zip(*(tracer.apply("shape", [x]) for x in (value, like)), strict=True):
        tracer.require(tracer.apply("eq", [own, wanted]), message)


def subscript_of(tracer: Tracer, view: View) -> list[Any]:
    """The entries between the brackets that give the same as an op that picks part of an axis."""
    if view.op == "index":
        return list(view.arguments[0])
    dim = view.arguments[-1] if view.op in PIECES else view.arguments[0]
    dim = axis_number(tracer, dim, view.parent.value.rank)
    if view.op in ("select", "unbind"):
        entry = view.arguments[1] if view.op == "select" else view.item
    elif view.op == "narrow":
        start, length = (wrap(x) if isinstance(x, _core.Value) else x for x in view.arguments[1:])
        start = start + (start < 0) * shape_of(tracer, view.parent.value)[dim]
        entry = slice(unwrap(start), unwrap(start + length))
    else:
        assert view.item is not None
        pieces = tracer.apply(view.op, [view.parent.value, *view.arguments])[: view.item + 1]
        lengths = [shape_of(tracer, piece)[dim] for piece in pieces]
        entry = slice(unwrap(sum(lengths[:-1])), unwrap(sum(lengths)))
    return [*[slice(None)] * dim, entry]


def axis_number(tracer: Tracer, dim: Any, rank: int) -> int:
    return int(tracer.number(dim) if isinstance(dim, _core.Value) else dim) % max(rank, 1)


def axis_order(tracer: Tracer, view: View) -> list[int]:
    """For `permute` and `transpose`: the parent's axis for each of the view's."""
    rank = view.parent.value.rank
    if view.op == "permute":
        return [axis_number(tracer, dim, rank) for dim in view.arguments[0]]
    first, second = (axis_number(tracer, dim, rank) for dim in view.arguments)
    return [{first: second, second: first}.get(axis, axis) for axis in range(rank)]


def _parent_with(tracer: Tracer, cell: Cell, value: _core.Value) -> _core.Value:
    """The value of a view's parent, once the view has `value`."""
    view = cell.view
    assert view is not None
    parent = view.parent.value
    if view.op in ("clone", "detach"):
        return value
    if view.op in (*RESHAPES, "expand"):
        return tracer.apply("reshape", [value, tracer.apply("shape", [parent])])
    if view.op in ("permute", "transpose"):
        order = axis_order(tracer, view)
        return tracer.apply("permute", [value, [order.index(axis) for axis in range(len(order))]])
    return tracer.apply("index_put", [parent, subscript_of(tracer, view), value, False, "raise"])
