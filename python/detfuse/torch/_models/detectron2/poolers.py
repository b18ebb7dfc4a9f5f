"""The replacements for detectron2's pooler, and for its ROIAlign of rotated boxes."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from detfuse import ops

from ..replacement import Replacement, is_pyramid, takes
from ..shared.padding import pool_rows
from ..shared.parts import Part
from ..shared.rows import Rows
from ..stock import is_stock, name_of

_ROI_ALIGN = "detectron2.layers.roi_align.ROIAlign"


class Pooler(Part):
    target = "detectron2.modeling.poolers.ROIPooler"
    skips = ("forward",)
    skips_functions = ("assign_boxes_to_levels",)
    summary = "ROIAlign of all levels at once"

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        levels = list(module.level_poolers)
        for level in levels:
            if name_of(type(level)) != _ROI_ALIGN:
                return f"it pools by {type(level).__name__}, not by ROIAlign"
            if not is_stock(level, _ROI_ALIGN, "forward"):
                return "one of its level_poolers has hooks, or overrides forward"
        settings = [(level.output_size, level.sampling_ratio, level.aligned) for level in levels]
        if any(item != settings[0] for item in settings):
            return "its level_poolers differ in their settings"
        scales = [level.spatial_scale for level in levels]
        if not is_pyramid(scales, module.min_level, module.max_level):
            return f"its scales {scales} are not consecutive powers of two"
        if not isinstance(module.canonical_level, int):
            return "canonical_level is not an integer"
        return None

    def fuses(self, *tensors: Any) -> bool:
        """Unlike other parts, it is recorded by `torch.jit.trace`."""
        return Replacement.fuses(self, *tensors)

    def takes_maps(self, maps: list[Tensor], images: int) -> bool:
        is_whole = len(maps) == len(self.level_poolers) and self.fuses(*maps)
        return is_whole and bool(maps[0].shape[0] == images > 0)

    def forward(self, x: list[Tensor], box_lists: list[Any]) -> Tensor:
        boxes = [item.tensor for item in box_lists]
        if not (takes(*boxes) and self.takes_maps(x, len(boxes))):
            return super().forward(x, box_lists)
        return ops.multiscale_roi_align(x, boxes, *self._settings())

    def pool_padded(self, maps: list[Tensor], rows: Rows) -> Tensor:
        """[B L, C, h, w], with zeros for the padding."""
        return pool_rows(maps, rows, *self._settings())

    def _settings(self) -> tuple[Any, ...]:
        """The arguments of `multiscale_roi_align` that follow the boxes."""
        first, scales = self.level_poolers[0], [x.spatial_scale for x in self.level_poolers]
        canonical = self.canonical_box_size, self.canonical_level
        return first.output_size, scales, first.sampling_ratio, bool(first.aligned), *canonical


class RoiAlignRotated(Replacement):
    target = "detectron2.layers.roi_align_rotated.ROIAlignRotated"
    skips = ("forward",)
    summary = "ROIAlign of rotated boxes"

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        if not self.fuses(input, rois):
            return super().forward(input, rois)
        options = self.output_size, float(self.spatial_scale), self.sampling_ratio
        return ops.roi_align_rotated(input, rois, *options)
