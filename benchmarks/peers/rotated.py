"""The workloads of workloads/rotated.py as eager PyTorch and torchvision run them.

torchvision has IoU of rotated boxes, but neither their NMS nor their ROIAlign.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torchvision

from ..workloads import rotated

HAS_ROTATED_IOU = hasattr(torch.ops.torchvision, "box_iou_rotated")


def rotated_align(
    features: Any, rois: Any, pooling: tuple[int, float, int] = rotated.POOLING
) -> Any:
    """For one image: `grid_sample` at detectron2's coordinates, and the mean of each bin."""
    size, scale, ratio = pooling
    x, y, width, height = (rois[:, 1:5, None, None] * scale).unbind(1)
    angle = (rois[:, 5, None, None].double() * torch.pi / 180).to(rois.dtype).double()
    cos, sin = angle.cos().to(rois.dtype), angle.sin().to(rois.dtype)
    steps = torch.arange(size * ratio, device=rois.device)

    def offsets(side: Any, steps: Any) -> Any:
        return (
            -side / 2
            + steps // ratio * (side / size)
            + (steps % ratio + 0.5) * (side / size) / ratio
        )

    u, v = offsets(width, steps), offsets(height, steps[:, None])
    points = torch.stack([v * sin + u * cos + (x - 0.5), v * cos - u * sin + (y - 0.5)], -1)
    extent = points.new_tensor(features.shape[:1:-1])
    on_map = ((points >= -1) & (points <= extent)).all(-1)
    grid = (points / (extent - 1) * 2 - 1).flatten(0, 1)[None]
    samples = F.grid_sample(features.to(grid.dtype), grid, "bilinear", "border", True)
    means = F.avg_pool2d(samples * on_map.flatten(0, 1), ratio)[0]
    return means.unflatten(1, (-1, size)).transpose(0, 1).contiguous().to(features.dtype)


def rotated_iou(a: Any, b: Any) -> Any:
    return torchvision.ops.box_iou(a, b, "cxcywhr")


def rotated_nms(boxes: Any, scores: Any, threshold: float = rotated.NMS_THRESHOLD) -> Any:
    """Each kept box against those that remain."""
    rest, kept = scores.argsort(descending=True, stable=True), []
    while len(rest):
        best, rest = rest[:1], rest[1:]
        kept.append(best)
        rest = rest[rotated_iou(boxes[best], boxes[rest])[0] <= threshold]
    return torch.cat([rest, *kept])


def ciou_train(predictions: list[Any], targets: Any, weights: Any) -> Any:
    leaf = predictions[0].detach().requires_grad_()
    return torch.autograd.grad(torchvision.ops.complete_box_iou_loss(leaf, targets), leaf, weights)


REFERENCES: dict[str, Callable[..., Any]] = {
    **{
        function.__name__: function
        for function in (rotated_align, rotated_iou, rotated_nms, ciou_train)
    },
    "giou": torchvision.ops.generalized_box_iou,
    "diou": torchvision.ops.distance_box_iou,
}
