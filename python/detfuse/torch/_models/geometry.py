"""Boxes as centres and sides, and the cells of a pyramid, for use inside fused functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

Sizes: TypeAlias = Sequence[Sequence[int]]
"""The (height, width) of each level of a pyramid."""


def to_corners(boxes: Operand) -> Operand:
    """(x, y, width, height) [..., 4] gives (x1, y1, x2, y2)."""
    centres, halves = boxes.narrow(-1, 0, 2), boxes.narrow(-1, 2, 2) * 0.5
    return df.cat([centres - halves, centres + halves], -1)


def to_centres(boxes: Operand, dim: int = -1) -> Operand:
    """The reverse of `to_corners`, for the four numbers along `dim`."""
    first, last = boxes.narrow(dim, 0, 2), boxes.narrow(dim, 2, 2)
    return df.cat([(first + last) * 0.5, last - first], dim)


def cell_centres(height: int, width: int, like: Operand) -> Operand:
    """The (x, y) of a map's cells, row by row, as [height * width, 2] in the type of `like`."""
    rows, columns = df.meshgrid(df.arange(height), df.arange(width), indexing="ij")
    return df.stack([columns, rows], -1).flatten(0, 1).to(like.dtype) + 0.5


def level_starts(sizes: Sizes) -> list[int]:
    """Where each level starts among the cells of all, and then where the last one ends."""
    starts = [0]
    for height, width in sizes:
        starts.append(starts[-1] + height * width)
    return starts


def flattened(maps: Sequence[Operand]) -> tuple[Operand, Operand, Operand]:
    """The cells [B, S, C] of `maps` [B, C, H, W], their sizes and their starts."""
    sizes = [tuple(level.shape[2:]) for level in maps]
    cells = df.cat([level.flatten(2).transpose(1, 2) for level in maps], 1)
    return cells, df.tensor(sizes), df.tensor(level_starts(sizes)[:-1])
