"""The replacement for torchvision's pooler."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from detfuse import _api as df

from ..replacement import is_pyramid
from ..shared.padding import pool_rows
from ..shared.rows import Rows
from ..stock import is_stock
from .parts import Part, Size, is_count


def _used_scales(pooler: Any) -> list[float]:
    """Maps past the last level get no box, as does the second of MobileNet's two at stride 32."""
    return list(pooler.scales[: pooler.map_levels.k_max - pooler.map_levels.k_min + 1])


class Pooler(Part):
    target = "torchvision.ops.poolers.MultiScaleRoIAlign"
    skips = ("forward",)
    skips_functions = ("roi_align", "_multiscale_roi_align", "_convert_to_roi_format")
    summary = "ROIAlign of all levels at once"

    scales: Any
    map_levels: Any

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        mapper = module.map_levels
        if module.scales is None or mapper is None:
            return None
        stock = is_stock(mapper, "torchvision.ops.poolers.LevelMapper", "__call__")
        if not stock or mapper.eps != 1e-6 or not is_count(mapper.lvl0):
            return "it has its own rule for a box's level"
        if not is_pyramid(_used_scales(module), mapper.k_min, mapper.k_max):
            return f"its scales {module.scales} are not consecutive powers of two"
        return None

    def forward(self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[Size]) -> Any:
        features = self._levels(x, image_shapes)
        if not (features and self.fuses(*boxes) and features[0].shape[0] == len(boxes) > 0):
            return super().forward(x, boxes, image_shapes)
        pooled = df.ops.multiscale_roi_align(features, list(boxes), *self._settings())
        return pooled.to(features[0].dtype)

    def pool_padded(self, x: dict[str, Tensor], rows: Rows, image_shapes: list[Size]) -> Any:
        """[B L, C, h, w], with zeros for the padding. None if torchvision's code has to pool."""
        features = self._levels(x, image_shapes)
        if not (features and features[0].shape[0] == rows.boxes.shape[0]):
            return None
        return pool_rows(features, rows, *self._settings()).to(features[0].dtype)

    def set_up(self, x: dict[str, Tensor], image_shapes: list[Size]) -> None:
        """Infers the scales, as torchvision does at the first call, from the maps' shapes alone."""
        if self.scales is None or self.map_levels is None:
            from torchvision.ops.poolers import _setup_scales

            features = [level for name, level in x.items() if name in self.featmap_names]
            canonical = self.canonical_scale, self.canonical_level
            self.scales, self.map_levels = _setup_scales(features, image_shapes, *canonical)

    def _levels(self, x: dict[str, Tensor], image_shapes: list[Size]) -> list[Tensor] | None:
        """The maps that boxes can read, or None if they are not to be fused."""
        self.set_up(x, image_shapes)
        features = [level for name, level in x.items() if name in self.featmap_names]
        if not (self.fuses(*features) and len(features) == len(self.scales)):
            return None
        return features[: len(_used_scales(self))]

    def _settings(self) -> tuple[Any, ...]:
        """The arguments of `multiscale_roi_align` that follow the boxes."""
        levels = self.map_levels.s0, self.map_levels.lvl0, "torchvision"
        return self.output_size, _used_scales(self), self.sampling_ratio, False, *levels
