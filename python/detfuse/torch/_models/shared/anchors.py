"""Anchors on a pyramid's grids, and the order in which heads' outputs follow them."""

from __future__ import annotations

from collections.abc import Sequence

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand


@df.fuse
def grid_anchors(
    cells: Sequence[Operand],
    grids: Sequence[Sequence[int]],
    strides: Sequence[Sequence[int]],
    offset: float = 0.0,
) -> Operand:
    """[1, N, 4], by level, row, column and shape.

    A level has its `cells` [A, 4] at each place of its grid, which is (height, width), as its
    strides are. The first place is `offset` strides from the corner.
    """
    levels = []
    for shapes, (height, width), (down, across) in zip(cells, grids, strides, strict=True):
        y = (df.arange(height) * down).to(shapes.dtype) + offset * down
        x = (df.arange(width) * across).to(shapes.dtype) + offset * across
        is_x = df.arange(4) % 2 == 0
        shifts = df.where(is_x, x[None, :, None, None], y[:, None, None, None])
        levels.append((shifts + shapes).flatten(0, 2))
    return df.cat(levels)[None]


def by_anchor(levels: Sequence[Operand], fields: int) -> Operand:
    """Inside a fused function: a head's [B, A * fields, H, W] for each level, as [B, N, fields]."""
    rows = (level.unflatten(1, (-1, fields)).permute(0, 3, 4, 1, 2) for level in levels)
    return df.cat([level.flatten(1, 3) for level in rows], 1)


def encode_boxes(boxes: Operand, anchors: Operand, weights: Sequence[float]) -> Operand:
    """Inside a fused function: the deltas by which `decode_boxes` moves `anchors` to `boxes`."""

    def centre_and_sides(corners: Operand) -> tuple[Operand, Operand]:
        sides = corners[..., 2:] - corners[..., :2]
        return corners[..., :2] + 0.5 * sides, sides

    (centre, sides), (origin, scale) = centre_and_sides(boxes), centre_and_sides(anchors)
    factors = df.tensor(list(weights), dtype=anchors.dtype)
    moves = factors[:2] * (centre - origin) / scale
    return df.cat([moves, factors[2:] * (sides / scale).log()], -1)
