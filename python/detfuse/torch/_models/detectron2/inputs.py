"""From a list of inputs to the batch that a network takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..replacement import takes
from ..shared.parts import Size, is_count
from ..shared.rows import rounded_up, stacked, table_on


class Batch(NamedTuple):
    """Only `pixels`' shape is fixed in a CUDA graph: the rest is data."""

    pixels: Tensor
    sizes: Tensor
    """[B, 4]: each image's height and width, and then those that its results are to have."""


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """An upload need not be waited for: the forward pass ends with a wait."""
    if tensor.device == device:
        return tensor
    return tensor.to(device, non_blocking=tensor.is_cpu and device.type == "cuda")


def are_images(images: Sequence[Any], mean: Tensor) -> bool:
    """Whether these are [C, H, W] that differ in H and W alone, with one `mean` for each of C."""
    if not (images and takes(*images) and mean.ndim == 3 and mean.shape[1:] == (1, 1)):
        return False
    kind = mean.shape[0], images[0].dtype
    return all(x.ndim == 3 and (x.shape[0], x.dtype) == kind and x.numel() > 0 for x in images)


def output_sizes(inputs: Sequence[Any]) -> list[Size] | None:
    """Each input's `height` and `width`, or None if one is not a positive integer."""
    sizes = [
        (x.get("height", x["image"].shape[1]), x.get("width", x["image"].shape[2])) for x in inputs
    ]
    return sizes if all(is_count(side) and side > 0 for size in sizes for side in size) else None


@df.fuse
def _normalised(
    images: Sequence[Operand], sizes: Operand, canvas: Size, mean: Operand, std: Operand
) -> Operand:
    height, width = sizes[:, :2, None, None, None].unbind(1)
    inside = (df.arange(canvas[0])[:, None] < height) & (df.arange(canvas[1]) < width)
    return df.where(inside, (stacked(images, mean.shape[0], *canvas) - mean) / std, 0)


def make_batch(
    model: Any, images: Sequence[Tensor], outputs: Sequence[Size] | None = None
) -> tuple[Batch, list[Size]]:
    """With the images' sizes on the host too."""
    mean, step = model.pixel_mean, max(int(model.backbone.size_divisibility), 1)
    shapes = [(x.shape[1], x.shape[2]) for x in images]
    canvas = tuple(rounded_up(mean, max(sides), step) for sides in zip(*shapes, strict=True))
    rows = [(*own, *map(int, new)) for own, new in zip(shapes, outputs or shapes, strict=True)]
    sizes, images = table_on(mean, rows), [moved(x, mean.device) for x in images]
    return Batch(_normalised(images, sizes, canvas, mean, model.pixel_std), sizes), shapes
