"""Replacements for mmdetection3d's voxelizers, dynamic voxel encoders and pillar scatter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from detfuse import ops
from detfuse._arrays.dtypes import Operand
from detfuse._calls.fused import fuse
from detfuse._ops.tensor.views import cat

from . import mmcv
from .replacement import Replacement, takes
from .stock import is_stock


class VoxelizationByGridShape(mmcv.Voxelization):
    target = "mmdet3d.models.data_preprocessors.voxelize.VoxelizationByGridShape"


class DynamicScatter3D(mmcv.DynamicScatter):
    target = "mmdet3d.models.data_preprocessors.voxelize.DynamicScatter3D"


@fuse
def points_in_voxels(points: Operand, coors: Operand) -> tuple[Operand, Operand, Operand]:
    """The rows of both that are not dropped, and the mask that picks them."""
    kept = (coors >= 0).all(1)
    return points[kept], coors[kept], kept


@fuse
def decorated_points(points: Operand, coors: Operand, *options: Any) -> tuple[Operand, Operand]:
    """`pillar_features`, and each point's voxel."""
    inverse = ops.dynamic_scatter(points, coors, return_inverse=True)[2]
    return ops.pillar_features(points, coors, *options), inverse


@fuse
def with_voxel_features(points: Operand, voxels: Operand, inverse: Operand) -> Operand:
    return cat([points, ops.voxel_to_point(voxels, inverse)], 1)


class DynamicVFE(Replacement):
    target = "mmdet3d.models.voxel_encoders.voxel_encoder.DynamicVFE"
    skips = ("forward", "map_voxel_center_to_point")
    summary = "decoration and voxel lookups, without the points that are out of range"

    def forward(
        self,
        features: Tensor,
        coors: Tensor,
        points: Sequence[Tensor] | None = None,
        img_feats: Sequence[Tensor] | None = None,
        img_metas: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if not takes(features, coors):
            return super().forward(features, coors, points, img_feats, img_metas, *args, **kwargs)
        features, coors, kept = points_in_voxels(features, coors)
        if points is not None and self.fusion_layer is not None and img_feats is not None:
            masks = kept.split([len(cloud) for cloud in points])
            points = [cloud[mask] for cloud, mask in zip(points, masks, strict=True)]
        # The library's code is safe too by now, so a hook never brings dropped points back.
        encode = self._encode if self.fuses() and self._decorates_as_usual() else super().forward
        result = encode(features, coors, points, img_feats, img_metas)
        if self.return_point_feats:
            return result.new_zeros(kept.shape[0], result.shape[1]).index_put((kept,), result)
        return result

    def _decorates_as_usual(self) -> bool:
        """Whether `pillar_features` gives what `cluster_scatter` and the offsets would."""
        scatter, stock = self.cluster_scatter, mmcv.DynamicScatter
        sides = zip((self.vx, self.vy, self.vz), self.point_cloud_range[:3], strict=True)
        centre = [side / 2 + low for side, low in sides]
        return (
            is_stock(scatter, stock.target, *stock.skips)
            and scatter.average_points
            and centre == [self.x_offset, self.y_offset, self.z_offset]
        )

    def _encode(
        self, features: Tensor, coors: Tensor, points: Any, img_feats: Any, img_metas: Any
    ) -> Any:
        grid = mmcv.floats((self.vx, self.vy, self.vz)), mmcv.floats(self.point_cloud_range)
        extras = self._with_cluster_center, self._with_voxel_center, self._with_distance
        features, inverse = decorated_points(features, coors, *grid, *map(bool, extras))
        *inner, last = self.vfe_layers
        for layer in inner:
            features = layer(features)
            features = with_voxel_features(features, self.vfe_scatter(features, coors)[0], inverse)
        features = last(features)
        if self.fusion_layer is not None and img_feats is not None:
            features = self.fusion_layer(img_feats, points, features, img_metas)
        voxels = self.vfe_scatter(features, coors)
        return features if self.return_point_feats else voxels


class DynamicPillarFeatureNet(Replacement):
    """Its lookup ignores z, unlike any fused op, so only its input changes."""

    target = "mmdet3d.models.voxel_encoders.pillar_encoder.DynamicPillarFeatureNet"
    skips = ("forward",)
    summary = "the removal of points that are out of range"

    def forward(self, features: Tensor, coors: Tensor) -> Any:
        if takes(features, coors):
            features, coors, _ = points_in_voxels(features, coors)
        return super().forward(features, coors)


class PointPillarsScatter(Replacement):
    target = "mmdet3d.models.middle_encoders.pillar_scatter.PointPillarsScatter"
    skips = ("forward", "forward_single", "forward_batch")
    summary = "the canvases of all samples at once"

    def forward(
        self, voxel_features: Tensor, coors: Tensor, batch_size: int | Tensor | None = None
    ) -> Tensor:
        if not self.fuses(voxel_features, coors) or voxel_features.shape[1] != self.in_channels:
            return super().forward(voxel_features, coors, batch_size)
        if batch_size is None:
            return ops.pillar_scatter(voxel_features, coors[:, 1:], (self.ny, self.nx))
        return ops.pillar_scatter(voxel_features, coors, (self.ny, self.nx), int(batch_size))


REPLACEMENTS = (
    VoxelizationByGridShape,
    DynamicScatter3D,
    DynamicVFE,
    DynamicPillarFeatureNet,
    PointPillarsScatter,
)
