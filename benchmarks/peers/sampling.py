"""The workloads of workloads/sampling.py as eager PyTorch and torchvision run them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torchvision

from ..workloads.sampling import CANVAS, GRAY, SCALE, fitted


def roi_pool(features: Any, boxes: list[Any]) -> Any:
    """Half types go through float32, as they do under autocast."""
    return torchvision.ops.roi_pool(features.float(), boxes, 7, SCALE).to(features.dtype)


def ps_roi_align(features: Any, boxes: list[Any]) -> Any:
    return torchvision.ops.ps_roi_align(features.float(), boxes, 7, SCALE, 2).to(features.dtype)


def deformable_attention(value: Any, shapes: Any, starts: Any, locations: Any, weights: Any) -> Any:
    """`grid_sample` of each level, as mmcv has it on the CPU, but summed level by level."""
    batch, _, heads, channels = value.shape
    planes = value.to(locations.dtype).permute(0, 2, 3, 1).flatten(0, 1)
    grids = (locations * 2 - 1).transpose(1, 2).flatten(0, 1)
    shares = weights.transpose(1, 2).flatten(0, 1)[:, None]
    total = 0
    for level, (size, start) in enumerate(zip(shapes.tolist(), starts.tolist(), strict=True)):
        maps = planes[..., start : start + size[0] * size[1]].unflatten(2, size)
        samples = F.grid_sample(maps, grids[:, :, level], align_corners=False)
        total = total + (samples * shares[:, :, :, level]).sum(3)
    result = torch.reshape(total, (batch, heads * channels, -1))
    return result.transpose(1, 2).to(value.dtype).contiguous()


def boxed(images: list[Any], side: int, color: float) -> Any:
    """[N, side, side, C] from [Hi, Wi, C]. PyTorch resizes bytes fast, but only on the CPU."""
    batch = images[0].new_full((len(images), side, side, images[0].shape[2]), color)
    for number, image in enumerate(images):
        size, window = fitted(image.shape, side)
        planes = image.permute(2, 0, 1)[None]
        resized = F.interpolate(planes.float() if image.is_cuda else planes, size, mode="bilinear")
        if resized.dtype != image.dtype:
            resized = resized.round()
        batch[number][window] = resized[0].permute(1, 2, 0)
    return batch


def letterbox(images: list[Any]) -> Any:
    planes = boxed(images, CANVAS, GRAY).permute(0, 3, 1, 2)
    return planes.to(torch.float32, memory_format=torch.contiguous_format).div_(255)


REFERENCES: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (roi_pool, ps_roi_align, deformable_attention, letterbox)
}
