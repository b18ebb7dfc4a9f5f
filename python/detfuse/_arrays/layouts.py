"""Arithmetic on strides, as eager PyTorch does it. A size or a stride may be traced."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from detfuse import _core

CHANNELS_LAST = {4: (0, 2, 3, 1), 5: (0, 2, 3, 4, 1)}
"""The order of axes, by rank."""


class Layout(NamedTuple):
    strides: Sequence[Any]
    order: Sequence[int]
    """The axes from outermost to innermost, less those that repeat an element with stride 0."""


def dense(sizes: Sequence[Any], order: Sequence[int]) -> Layout:
    strides = [
        math.prod(sizes[inner] for inner in order[order.index(axis) + 1 :])
        for axis in range(len(sizes))
    ]
    return Layout(strides, order)


def row_major(sizes: Sequence[Any]) -> Layout:
    return dense(sizes, range(len(sizes)))


def is_dense(sizes: Sequence[Any], strides: Sequence[Any], order: Sequence[int]) -> bool:
    """Whether the elements lie with no gap, and with the axes in that order."""
    pairs = zip(sizes, strides, dense(sizes, order).strides, strict=True)
    return all(own == wanted or size == 1 for size, own, wanted in pairs) or math.prod(sizes) == 0


def arrangement_of(array: Any) -> tuple[Any, ...]:
    """The order of its axes; and if the array has gaps, also its very sizes and strides."""
    buffer = _core.Buffer.of(array)
    sizes, strides = buffer.shape, buffer.strides
    order = sorted(range(len(sizes)), key=lambda axis: -abs(strides[axis]))
    # PyTorch tells the formats apart even by the strides of axes of size 1.
    last = CHANNELS_LAST.get(len(sizes))
    if last and row_major(sizes).strides != list(strides) == dense(sizes, last).strides:
        return last, None, None
    for tried in (range(len(sizes)), order):
        if is_dense(sizes, strides, tried):
            return tuple(tried), None, None
    return tuple(axis for axis in order if strides[axis]), tuple(sizes), tuple(strides)


def reshaped(sizes: Sequence[Any], layout: Layout, new_sizes: Sequence[Any]) -> Layout | None:
    """A view's layout, if there is one: each run of axes with no gap must make whole new axes."""
    if is_dense(sizes, layout.strides, range(len(sizes))):
        return row_major(new_sizes)
    runs: list[list[Any]] = []  # From the innermost: elements, their stride, and the last axis.
    for axis, (size, stride) in reversed(list(enumerate(zip(sizes, layout.strides, strict=True)))):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1][0] = runs[-1][0] * size
        elif size != 1:
            runs.append([size, stride, axis])
    steps: list[tuple[int | None, Any]] = []
    taken = 1
    for size in reversed(new_sizes):
        steps.append((runs[0][2], taken) if runs else (None, 1))
        taken = taken * size
        if runs and taken > runs[0][0]:
            return None
        if runs and taken == runs[0][0]:
            runs, taken = runs[1:], 1
    return picked(layout, steps[::-1])


def picked(parent: Layout, axes: Sequence[tuple[int | None, Any]]) -> Layout:
    """Each of the view's `axes` is the parent's axis that it runs along, if any, and its step."""
    strides = [1 if axis is None else parent.strides[axis] * step for axis, step in axes]
    places: dict[int, int] = {}
    for own, (axis, _) in enumerate(axes):
        if axis is None:  # A new axis goes just inside the one before it.
            places[own] = places[max(places)] if places else -1
        elif axis in parent.order:
            places[own] = parent.order.index(axis)
    return Layout(strides, sorted(places, key=places.__getitem__))


def expanded(sizes: Sequence[Any], layout: Layout, new_sizes: Sequence[Any]) -> Layout:
    added = len(new_sizes) - len(sizes)
    kept = [axis for axis, size in enumerate(sizes) if size == new_sizes[added + axis]]
    strides = [stride if axis in kept else 0 for axis, stride in enumerate(layout.strides)]
    return Layout([0] * added + strides, [added + axis for axis in layout.order if axis in kept])


def merged_order(orders: Sequence[Sequence[int]], rank: int) -> list[int]:
    """That of a pointwise result. For each pair of axes, the first order that has both decides."""
    found = list(range(rank))
    for start in reversed(range(rank - 1)):
        moving = start
        for inner in range(start + 1, rank):
            pair = found[moving], found[inner]
            order = next((x for x in orders if pair[0] in x and pair[1] in x), None)
            if order is None:
                continue
            if order.index(pair[0]) < order.index(pair[1]):
                break
            found[inner], found[moving] = pair
            moving = inner
    return found
