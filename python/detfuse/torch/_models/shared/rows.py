"""Rows that are padded to one length for each image, and the ways to and from lists of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import DType, Operand
from detfuse.torch import _compat
from detfuse.torch._custom_ops.symbols import own_symbol


class Rows(NamedTuple):
    """Each image's boxes."""

    boxes: Operand
    """[B, L, 4]."""
    counts: Operand
    """[B]: how many of its L slots each image fills."""


class Found(NamedTuple):
    """What a detector finds, before its one wait."""

    fields: dict[str, Tensor]
    """Each is [B, L, ...], under its library's name for it. Masks are not yet pasted."""
    counts: Tensor


# These are for use inside fused functions.


def wide(x: Operand) -> Operand:
    """Coordinates and losses are never computed in a half type."""
    return x if x.dtype == DType.FLOAT64 else x.float()


def is_filled(counts: Operand, slots: int) -> Operand:
    """bool [B, slots]."""
    return df.arange(slots) < counts[:, None]


def lookup(x: Operand, at: Sequence[Operand], fill: float = 0) -> Operand:
    """The element `x[at]`, or `fill` if there is none. It needs no bounds check."""
    exists: Operand = True
    for index, size in zip(at, x.shape, strict=True):
        exists = exists & (index >= 0) & (index < size)
    return df.load(x, at, exists, fill)


def picked(x: Operand, positions: Operand, fill: float = 0) -> Operand:
    """[B, N, ...] and [B, L] give [B, L, ...], with `fill` for a position of -1."""

    def element(image: Operand, slot: Operand, *inner: Operand) -> Operand:
        return lookup(x, (image, positions[image, slot], *inner), fill)

    return df.compute((*positions.shape, *x.shape[2:]), element, "picked")


def stacked(items: Sequence[Operand], *shape: int) -> Operand:
    """A list of tensors as [B, *shape], with zeros past each one's own sizes."""

    def element(image: Operand, *at: Operand) -> Operand:
        exists: Operand = True
        for axis, index in enumerate(at):
            exists = exists & (index < df.item_size(items, image, axis))
        return df.load(items, (image, *at), exists)

    return df.compute((df.length(items), *shape), element, "stacked")


def lengths(items: Sequence[Operand]) -> Operand:
    """int32 [B]."""
    return df.compute((df.length(items),), lambda i: df.item_size(items, i, 0), "lengths").int()


def scaled(boxes: Operand, ratios: Operand | None) -> Operand:
    """[B, L, 4], times each image's `ratios` of x and y."""
    return boxes if ratios is None else boxes * df.cat([ratios, ratios], 1)[:, None]


# These run on the host.


@df.fuse
def _rows_of(boxes: Sequence[Operand], slots: int) -> Rows:
    return Rows(wide(stacked(boxes, slots, 4)), lengths(boxes))


def from_lists(boxes: Sequence[Tensor]) -> Rows:
    """From one [Ni, 4] for each image."""
    return Rows(*_rows_of(list(boxes), longest(boxes)))


def longest(items: Sequence[Tensor]) -> int:
    """The slots that hold the rows of any of them. There is at least one."""
    most = 1
    for item in items:
        most = torch.sym_max(most, item.shape[0])
    return most


def rounded_up(like: Tensor, side: int, step: int, as_symbol: bool = True) -> int:
    """A side of a canvas. Under `torch.export`, `as_symbol` makes it a symbol of its own."""
    steps = (side + step - 1) // step
    if as_symbol and isinstance(steps, torch.SymInt):
        steps = own_symbol(like, steps)
    return steps * step


def on_a_large_canvas(size: int) -> int:
    """What a size that follows from `rounded_up` is if each symbol is 64, as for 64 steps."""
    if not isinstance(size, torch.SymInt):
        return size
    formula = _compat.expression_of(size)
    return int(formula.subs(dict.fromkeys(formula.free_symbols, 64)))


def read_counts(counts: Tensor, slots: int) -> list[int]:
    """Waits for the GPU."""
    numbers: list[int] = counts.tolist()
    for number in numbers:
        if not isinstance(number, int) or torch.compiler.is_compiling():
            _compat.check(number >= 0)
            _compat.check(number <= slots)
    return numbers


def to_list(padded: Tensor, counts: Sequence[int]) -> list[Tensor]:
    """The filled rows of each image of [B, L, ...], as parts of one copy."""
    slots = padded.shape[1]
    parts = [size for count in counts for size in (count, slots - count)]
    if torch.compiler.is_compiling():
        return list(torch.split_with_sizes_copy(padded.flatten(0, 1), parts)[::2])
    # That op would launch a copy for each part. Unlike `split`'s, these may be written in place.
    return list(padded.flatten(0, 1).clone().unsafe_split_with_sizes(parts)[::2])


@df.fuse
def _table(anchor: Operand, rows: Any) -> Operand:
    return df.tensor(rows)


def table_on(like: Tensor, rows: Sequence[Sequence[int]]) -> Tensor:
    """Integers as an int64 tensor on the device of `like`, with no wait for that device."""
    if torch.compiler.is_compiling() or not all(isinstance(n, int) for row in rows for n in row):
        return _table(like, rows)  # Sizes that are being traced must stay free.
    table = torch.tensor(rows, dtype=torch.int64, device="cpu", pin_memory=like.is_cuda)
    return table.to(like.device, non_blocking=True)


def to_lists(*packed: Tensor) -> tuple[list[Tensor], ...]:
    """Splits results whose rows lie end to end by the last one, which counts each image's."""
    counts = packed[-1].tolist()
    # Copies, since autograd refuses changes in place to the views that `split` gives.
    return tuple(list(torch.split_with_sizes_copy(rows, counts)) for rows in packed[:-1])
