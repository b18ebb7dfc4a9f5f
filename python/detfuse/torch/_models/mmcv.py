"""Replacements for mmcv's modules on point clouds."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from detfuse import ops

from .replacement import Replacement


def floats(values: Iterable[Any]) -> list[float]:
    """A setting may be a list of ints and floats, or an array."""
    return [float(value) for value in values]


class Voxelization(Replacement):
    target = "mmcv.ops.voxelize.Voxelization"
    skips = ("forward",)
    summary = "voxelization"

    def forward(self, input: Tensor) -> Any:
        if not self.fuses(input):
            return super().forward(input)
        grid = floats(self.voxel_size), floats(self.point_cloud_range)
        limits = self.max_num_points, self.max_voxels[0 if self.training else 1]
        if -1 in limits:
            return ops.dynamic_voxelize(input, *grid)
        return tuple(ops.voxelize(input, *grid, *limits))


class DynamicScatter(Replacement):
    target = "mmcv.ops.scatter_points.DynamicScatter"
    skips = ("forward", "forward_single")
    summary = "the reduction of each voxel's points, for all samples at once"

    def forward(self, points: Tensor, coors: Tensor) -> Any:
        if not self.fuses(points, coors):
            return super().forward(points, coors)
        return ops.dynamic_scatter(points, coors, "mean" if self.average_points else "max")


REPLACEMENTS = (Voxelization, DynamicScatter)
