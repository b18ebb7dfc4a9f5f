"""Detection code as users write it, in plain PyTorch. Nothing here knows of detfuse.

Each job has a function and a maker of its arguments, which takes a scale: 1 is a usual size.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.nn.functional as F
import torchvision

Tensor: TypeAlias = Any
Maker: TypeAlias = Callable[[float], tuple[Tensor, ...]]


class Job(NamedTuple):
    function: Callable[..., Any]
    make: Maker

    def arguments(self, scale: float) -> tuple[Tensor, ...]:
        """If one requires grad, the job trains: its result is a loss."""
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return self.make(scale)


JOBS: dict[str, Job] = {}


def _job(make: Maker) -> Callable[[Callable[..., Any]], None]:
    def register(function: Callable[..., Any]) -> None:
        JOBS[function.__name__] = Job(function, make)

    return register


def _count(usual: int, scale: float) -> int:
    return max(5, round(usual * scale))


def _side(usual: int, scale: float) -> int:
    return max(6, round(usual * math.sqrt(scale)))


def _boxes(count: int, side: float) -> Tensor:
    corner = torch.rand(count, 2) * side * 0.8
    return torch.cat([corner, corner + (0.02 + 0.18 * torch.rand(count, 2)) * side], 1)


def _set_prediction(scale: float) -> tuple[Tensor, ...]:
    queries, truths = _count(2400, scale), _count(120, scale)
    labels = torch.randint(80, (truths,))
    return torch.randn(queries, 80), _boxes(queries, 1), labels, _boxes(truths, 1)


@_job(_set_prediction)
def matching_cost(logits: Tensor, boxes: Tensor, labels: Tensor, truths: Tensor) -> Tensor:
    overlap = torchvision.ops.generalized_box_iou(boxes, truths)
    return 5 * torch.cdist(boxes, truths, p=1) - logits.softmax(-1)[:, labels] - 2 * overlap


def _dense_head(scale: float) -> tuple[Tensor, ...]:
    anchors = _count(60_000, scale)
    return torch.randn(anchors, 80, requires_grad=True), torch.randint(-1, 81, (anchors,))


@_job(_dense_head)
def focal_loss(logits: Tensor, labels: Tensor) -> Tensor:
    targets = F.one_hot(labels.clamp(min=0), 81)[:, :80].to(logits.dtype)
    with torch.no_grad():
        positives = targets.sum().clamp(min=1)
    losses = torchvision.ops.sigmoid_focal_loss(logits, targets)
    return (losses * (labels >= 0)[:, None]).sum() / positives


def _raw_boxes(scale: float) -> tuple[Tensor, ...]:
    count = _count(25_000, scale)
    return torch.randn(count, 4) / 5, _boxes(count, 800), torch.randn(count, 20) * 1.5 - 4


@_job(_raw_boxes)
def decode_and_suppress(deltas: Tensor, anchors: Tensor, logits: Tensor) -> Tensor:
    rows, labels = torch.where(logits.sigmoid() > 0.5)
    deltas, boxes, scores = deltas[rows], anchors[rows], logits[rows, labels]
    size = boxes[:, 2:] - boxes[:, :2]
    boxes[:, :2] += deltas[:, :2] * size
    boxes[:, 2:] = boxes[:, :2] + deltas[:, 2:].exp() * size
    boxes.clamp_(0, 800)
    return boxes[torchvision.ops.batched_nms(boxes, scores, labels, 0.5)[:100]]


def _prototypes(scale: float) -> tuple[Tensor, ...]:
    side = _side(160, scale)
    return torch.randn(30, 32), torch.randn(32, side, side), _boxes(30, side)


@_job(_prototypes)
def instance_masks(weights: Tensor, prototypes: Tensor, boxes: Tensor) -> Tensor:
    _, height, width = prototypes.shape
    masks = (weights @ prototypes.flatten(1)).sigmoid().view(-1, height, width)
    left, top, right, bottom = boxes[:, :, None].chunk(4, 1)
    x = torch.arange(width, device=boxes.device)
    y = torch.arange(height, device=boxes.device)[:, None]
    masks *= (x >= left) & (x < right) & (y >= top) & (y < bottom)
    return F.interpolate(masks[None], scale_factor=4, mode="bilinear")[0]


def _cloud(scale: float) -> tuple[Tensor, ...]:
    pose = torch.eye(4)
    pose[:3] += torch.randn(3, 4) / 20
    return torch.randn(_count(300_000, scale), 4) * 20, pose


@_job(_cloud)
def to_the_camera(points: Tensor, pose: Tensor) -> Tensor:
    ones = points.new_ones(points.shape[0], 1)
    x, y, z, _ = (torch.cat([points[:, :3], ones], 1) @ torch.linalg.inv(pose).T).unbind(1)
    ring = torch.bucketize(points[:, :2].norm(dim=1), torch.arange(1.0, 9, device=x.device) ** 2)
    return torch.stack([torch.hypot(x, y), torch.atan2(z, torch.hypot(x, y)), ring], 1)


def _centres(scale: float) -> tuple[Tensor, ...]:
    side = _side(128, scale)
    return torch.rand(60, 2) * side, 1 + 3 * torch.rand(60), torch.empty(10, side, side)


@_job(_centres)
def heat_map(centres: Tensor, spreads: Tensor, like: Tensor) -> Tensor:
    y, x = torch.meshgrid(
        *(torch.arange(n, device=like.device) for n in like.shape[1:]), indexing="ij"
    )
    cx, cy = centres.floor().T[..., None, None]
    bumps = torch.exp(-((x - cx) ** 2 + (y - cy) ** 2) / (2 * spreads[:, None, None] ** 2))
    return bumps.view(10, -1, *y.shape).amax(1)


@_job(lambda scale: (torch.randn(_count(40, scale), 17, 64, 48),))
def keypoints(maps: Tensor) -> Tensor:
    width = maps.shape[3]
    scores, peak = F.avg_pool2d(maps, 3, 1, 1).flatten(2).max(2)
    slope = (maps.roll(-1, 3) - maps.roll(1, 3)).flatten(2).gather(2, peak[..., None])[..., 0]
    points = torch.stack([peak % width, peak // width, scores], -1)
    points[..., 0] += slope.sign() / 4
    return points


@_job(lambda scale: (_boxes(_count(500, scale), 400), torch.rand(_count(500, scale))))
def matrix_nms(boxes: Tensor, scores: Tensor) -> Tensor:
    scores, order = scores.sort(descending=True)
    overlaps = torchvision.ops.box_iou(boxes[order], boxes[order]).triu(1)
    relief = overlaps.amax(0)[:, None]
    return scores * torch.exp(2 * (relief**2 - overlaps**2)).amin(0)


def _padding(scale: float) -> tuple[Tensor, ...]:
    side = _side(64, scale)
    return (torch.arange(side).expand(4, side, side) >= torch.randint(3, side, (4, 1, 1)),)


@_job(_padding)
def sine_positions(padding: Tensor) -> Tensor:
    along = (~padding).cumsum(2, dtype=torch.float32)
    along = along / (along[..., -1:] + 1e-6) * 2 * math.pi
    angles = along[..., None] / 10000 ** (torch.arange(64, device=padding.device) / 64)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(3).permute(0, 3, 1, 2)


def _depth(scale: float) -> tuple[Tensor, ...]:
    return (torch.randint(9000, (_side(720, scale), _side(1280, scale))).to(torch.uint16),)


@_job(_depth)
def inverse_depth(millimetres: Tensor) -> Tensor:
    inverse = torch.nan_to_num(1000 / millimetres.float(), posinf=0).clamp(max=10)
    size = inverse.shape[0] // 3, inverse.shape[1] // 3
    small = F.interpolate(inverse[None, None], size, mode="area")
    return (small - small.mean()) / small.std()
