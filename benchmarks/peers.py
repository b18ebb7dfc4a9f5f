"""The workloads as PyTorch and torchvision run them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch.utils._pytree import tree_leaves

from . import workloads


def multiscale_roi_align(
    features: list[Any], boxes: list[Any], output_size: int, scales: list[float], **options: Any
) -> Any:
    """torchvision's `roi_align` on each level, with the boxes dealt by the FPN paper's rule."""
    rois = torch.cat([F.pad(item, (1, 0), value=image) for image, item in enumerate(boxes)])
    side = ((rois[:, 3] - rois[:, 1]) * (rois[:, 4] - rois[:, 2])).sqrt()
    levels = torch.floor(4 + torch.log2(side * scales[0] / 224 + 1e-8)).clamp(0, len(scales) - 1)
    result = features[0].new_zeros(len(rois), features[0].shape[1], output_size, output_size)
    for level, (feature, scale) in enumerate(zip(features, scales, strict=True)):
        rows = torch.nonzero(levels == level)[:, 0]
        result[rows] = torchvision.ops.roi_align(feature, rois[rows], output_size, scale, **options)
    return result


def pooler(features: list[Any], boxes: list[Any]) -> Any:
    scales = [1 / stride for stride in workloads.STRIDES]
    return multiscale_roi_align(features, boxes, 7, scales, aligned=True)


def preprocess(mean: Any, std: Any, images: Any, size: tuple[int, int]) -> Any:
    x = F.interpolate(((images.float() - mean) / std).permute(0, 3, 1, 2), size, mode="bilinear")
    return F.pad(x, (0, -size[1] % 32, 0, -size[0] % 32)).contiguous()


def reference(name: str, device: str) -> Callable[..., Any]:
    """The workload in eager mode, whose results are taken as right."""
    if name == "pooler":
        return pooler
    if name == "preprocess":
        constants = (torch.tensor(item, device=device) for item in (workloads.MEAN, workloads.STD))
        return functools.partial(preprocess, *constants)
    return functools.partial(getattr(workloads, name), torch)


def peers_of(name: str, device: str) -> dict[str, Callable[..., Any]]:
    eager = reference(name, device)
    if name == "pooler":  # Its time is in a native op, which Inductor would only call.
        return {"torchvision": eager}
    return {"torch": eager, "Inductor": torch.compile(eager, fullgraph=True, dynamic=False)}


def copy_of_equal_traffic(tensors: Any, device: str) -> Callable[..., Any]:
    """A plain copy that moves as many bytes as `tensors` hold: about the least a workload takes."""
    size = sum(leaf.nbytes for leaf in tree_leaves(tensors) if isinstance(leaf, torch.Tensor))
    source, destination = torch.ones(2, size // 8, device=device)
    return lambda *_: destination.copy_(source)
