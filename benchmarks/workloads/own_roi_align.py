"""ROIAlign as a user would write it, with `compute` and `reduce`. Its gradient is derived."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import detfuse as df


def _mean_over_bin(
    low: Any, high: Any, number: Any, bins: int, size: Any, value_at: Callable[[Any], Any]
) -> Any:
    """Along one axis: the mean of linear samples of `value_at(index)`, about one for each pixel."""
    length = (high - low) / bins
    samples = df.ceil(length)

    def sample(i: Any) -> Any:
        at = low + number * length + (i + 0.5) * length / samples
        inside = df.clamp(at, 0, size - 1)
        first = inside.long()
        part = inside - first
        value = (1 - part) * value_at(first) + part * value_at(df.minimum(first + 1, size - 1))
        return df.where((at >= -1) & (at <= size), value, 0)

    return df.reduce(0, samples.long(), sample) / df.clamp(samples, min=1)


def pyramid_roi_align(features: list[Any], rois: Any, bins: int, first_scale: float) -> Any:
    """`rois` is [K, 5], with the image first. Each level has half the scale of the one before."""
    maps = list(features)
    side = df.sqrt((rois[:, 3] - rois[:, 1]) * (rois[:, 4] - rois[:, 2]))
    levels = df.floor(4 + df.log2(side * first_scale / 224 + 1e-8)).long().clamp(0, len(maps) - 1)
    corners = rois[:, 1:] * (first_scale * 0.5**levels)[:, None] - 0.5

    def element(k: Any, c: Any, row: Any, column: Any) -> Any:
        level, image = levels[k], rois[k, 0].long()
        x1, y1, x2, y2 = (corners[k, i] for i in range(4))
        height, width = df.item_size(maps, level, 2), df.item_size(maps, level, 3)

        def along_row(y: Any) -> Any:
            return _mean_over_bin(
                x1, x2, column, bins, width, lambda x: df.load(maps, (level, image, c, y, x))
            )

        return _mean_over_bin(y1, y2, row, bins, height, along_row)

    return df.compute((rois.shape[0], maps[0].shape[1], bins, bins), element, name="own_roi_align")
