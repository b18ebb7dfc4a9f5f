"""Ops on point clouds, which follow mmcv 2.2 and mmdetection3d 1.4.

A point is a row that starts with x, y and z. A row of `coors` is a cell's (z, y, x), or
(sample, z, y, x) in a batch. A point whose row has a negative entry is dropped: it is in no voxel,
and its gradient is 0. `voxel_size` is (x, y, z), and `point_cloud_range` holds the low x, y and z
and then the high ones.

Scratch memory follows the number of points, whatever the size of the grid or of the fullest voxel.
Within one fused function, each `coors` tensor is grouped only once, so the results of several
scatters share one number of voxels. That grouping is fastest if `coors` comes from
`dynamic_voxelize` in the same function, with a constant grid.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic

from detfuse._arrays.dtypes import Operand
from detfuse._arrays.signatures import ArrayLike, ArrayT, NamedTuple
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply, numbers

__all__ = [
    "Voxels", "dynamic_scatter", "dynamic_voxelize", "pillar_features", "pillar_scatter",
    "voxel_to_point", "voxelize",
]  # fmt: skip


class Voxels(NamedTuple, Generic[ArrayT]):
    """Points grouped by cell, in the order of each cell's first point."""

    voxels: ArrayT
    """[V, max_num_points, F], padded with zeros."""
    coors: ArrayT
    counts: ArrayT
    """int32 [V]: how many points each voxel holds."""


def _grid(voxel_size: Sequence[float], point_cloud_range: Sequence[float]) -> tuple[Operand, ...]:
    return numbers("voxel_size", voxel_size), numbers("point_cloud_range", point_cloud_range)


@op
def dynamic_voxelize(
    points: ArrayT | Sequence[ArrayT],
    voxel_size: Sequence[float],
    point_cloud_range: Sequence[float],
) -> ArrayT:
    """The int32 `coors` [P, 3] of `points` [P, F], with -1 for a point outside the range.

    For a list of clouds the rows lie end to end, as [P, 4], and start with the sample's index.

    An axis has `round((high - low) / size)` cells, with halves rounded up. A point's cell is
    `floor((point - low) / size)`, by true division in float32, or in float64 for float64 points.
    The cell decides whether a point is inside: a range of 0 to 10.1 with a size of 0.25 has 40
    cells, so 10.05 is outside.

    Differences from mmcv:
        - A point that is outside or NaN gets (-1, -1, -1), as in its CPU op. Its CUDA op may leave
          some of the three at 0.
        - For float64 points, the grid is not rounded to float32.
        - A size that is not positive, or an axis with no cell, raises `ShapeError`.
    """
    return apply("dynamic_voxelize", points, *_grid(voxel_size, point_cloud_range))


@op
def voxelize(
    points: ArrayT | Sequence[ArrayT],
    voxel_size: Sequence[float],
    point_cloud_range: Sequence[float],
    max_num_points: int,
    max_voxels: int,
) -> Voxels[ArrayT]:
    """The first `max_voxels` voxels of each cloud, each with its first `max_num_points` points.

    `points` [P, F] gives voxels [V, max_num_points, F], `coors` [V, 3] and counts [V]. For a list
    of clouds the rows lie end to end, and `coors` is [V, 4].

    Cells are those of `dynamic_voxelize`. After `max_voxels` voxels it opens no more, but goes on
    filling those that it has.

    Gradient:
        It goes to the points that are kept. mmcv's op has none.

    Differences from mmcv:
        A limit of -1 raises `ShapeError`. Call `dynamic_voxelize` instead.
    """
    grid = _grid(voxel_size, point_cloud_range)
    return Voxels(*apply("voxelize", points, *grid, max_num_points, max_voxels))


@op
def dynamic_scatter(
    feats: ArrayT, coors: ArrayLike, reduce_type: str = "max", return_inverse: bool = False
) -> tuple[ArrayT, ...]:
    """Reduces the rows of `feats` [P, C] that have equal `coors`, by "max", "sum" or "mean".

    `coors` is [P, 3] or [P, 4]. It gives features [V, C], the V distinct `coors` in rising order
    and, with `return_inverse`, each point's voxel or -1, as [P].

    "max" skips NaN, and gives -inf where a voxel has nothing else. Half types are summed in
    float32. `coors` may have any integer type.

    Gradient:
        "sum" copies it, and "mean" divides it by the count. "max" gives all of it to the first of
        each channel's tied points, and none to a NaN.

    Differences from mmcv:
        Four-column `coors` may be empty, and need not be grouped by sample.
    """
    features, cells, inverse = apply("dynamic_scatter", feats, coors, reduce_type)
    return (features, cells, inverse) if return_inverse else (features, cells)


@op
def voxel_to_point(features: ArrayT, inverse: ArrayLike) -> ArrayT:
    """[P, C]: the row of `features` [V, C] that each of `inverse` [P] names, or zeros for -1.

    It needs no bounds check if the same fused function got both from one `dynamic_scatter`.
    """
    return apply("voxel_to_point", features, inverse)


@op
def pillar_features(
    points: ArrayT,
    coors: ArrayLike,
    voxel_size: Sequence[float],
    point_cloud_range: Sequence[float],
    with_cluster_center: bool = True,
    with_voxel_center: bool = True,
    with_distance: bool = False,
) -> ArrayT:
    """What `DynamicVFE` feeds its first layer, for `points` [P, F] and their `coors`.

    A row is the point, then its offset from its voxel's mean, its offset from its cell's centre,
    and its distance from the origin, for each of the three that is asked for: [P, F + 6] by
    default. A dropped point gives a row of zeros.

    Differences from mmdetection3d:
        - `DynamicVFE` reads another voxel for a dropped point, or reads out of bounds.
        - Its lookup table may be a cell short: 467 for a range of ±74.88 at 0.32, where the
          voxelizer and this op have 468.
    """
    options = with_cluster_center, with_voxel_center, with_distance
    return apply("pillar_features", points, coors, *_grid(voxel_size, point_cloud_range), *options)


@op
def pillar_scatter(
    features: ArrayT,
    coors: ArrayLike,
    output_shape: Sequence[int],
    batch_size: int = 1,
    *,
    out_of_range: str = "raise",
) -> ArrayT:
    """`PointPillarsScatter`: [batch_size, C, ny, nx], for `output_shape` (ny, nx).

    Each row of `features` [V, C] goes to its cell in `coors`, [V, 3] or [V, 4]. `out_of_range` is
    "raise" or "drop", for a pillar that is not on the canvas.

    z is ignored. In a padded call, the rows of `coors` past its length are zeros, which name a real
    cell. So call this op in the same fused function, where it sees only the true rows.

    Differences from mmdetection3d:
        - A pillar off the canvas raises `BoundsError`, and does not spill into the next row.
        - Of two pillars in one cell, the later one wins, and only it gets a gradient.
        - With four-column `coors`, give `batch_size`. The samples never share a canvas.
    """
    shape = numbers("output_shape", output_shape)
    return apply("pillar_scatter", features, coors, shape, batch_size, out_of_range)
