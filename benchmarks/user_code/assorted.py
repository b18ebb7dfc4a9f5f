"""Ten short pieces from around a detector, each of another kind."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
import torchvision

from .job import Tensor, job, random_boxes, scaled_count, scaled_side


def _set_prediction(scale: float) -> tuple[Tensor, ...]:
    queries, truths = scaled_count(2400, scale), scaled_count(120, scale)
    labels = torch.randint(80, (truths,))
    return torch.randn(queries, 80), random_boxes(queries, 1), labels, random_boxes(truths, 1)


@job(_set_prediction)
def matching_cost(logits: Tensor, boxes: Tensor, labels: Tensor, truths: Tensor) -> Tensor:
    overlap = torchvision.ops.generalized_box_iou(boxes, truths)
    return 5 * torch.cdist(boxes, truths, p=1) - logits.softmax(-1)[:, labels] - 2 * overlap


def _dense_head(scale: float) -> tuple[Tensor, ...]:
    anchors = scaled_count(60_000, scale)
    return torch.randn(anchors, 80, requires_grad=True), torch.randint(-1, 81, (anchors,))


@job(_dense_head)
def focal_loss(logits: Tensor, labels: Tensor) -> Tensor:
    targets = F.one_hot(labels.clamp(min=0), 81)[:, :80].to(logits.dtype)
    with torch.no_grad():
        positives = targets.sum().clamp(min=1)
    losses = torchvision.ops.sigmoid_focal_loss(logits, targets)
    return (losses * (labels >= 0)[:, None]).sum() / positives


def _raw_boxes(scale: float) -> tuple[Tensor, ...]:
    count = scaled_count(25_000, scale)
    return torch.randn(count, 4) / 5, random_boxes(count, 800), torch.randn(count, 20) * 1.5 - 4


@job(_raw_boxes)
def decode_and_suppress(deltas: Tensor, anchors: Tensor, logits: Tensor) -> Tensor:
    rows, labels = torch.where(logits.sigmoid() > 0.5)
    deltas, boxes, scores = deltas[rows], anchors[rows], logits[rows, labels]
    size = boxes[:, 2:] - boxes[:, :2]
    boxes[:, :2] += deltas[:, :2] * size
    boxes[:, 2:] = boxes[:, :2] + deltas[:, 2:].exp() * size
    boxes.clamp_(0, 800)
    return boxes[torchvision.ops.batched_nms(boxes, scores, labels, 0.5)[:100]]


def _prototypes(scale: float) -> tuple[Tensor, ...]:
    side = scaled_side(160, scale)
    return torch.randn(30, 32), torch.randn(32, side, side), random_boxes(30, side)


@job(_prototypes)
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
    return torch.randn(scaled_count(300_000, scale), 4) * 20, pose


@job(_cloud)
def to_the_camera(points: Tensor, pose: Tensor) -> Tensor:
    ones = points.new_ones(points.shape[0], 1)
    x, y, z, _ = (torch.cat([points[:, :3], ones], 1) @ torch.linalg.inv(pose).T).unbind(1)
    ring = torch.bucketize(points[:, :2].norm(dim=1), torch.arange(1.0, 9, device=x.device) ** 2)
    return torch.stack([torch.hypot(x, y), torch.atan2(z, torch.hypot(x, y)), ring], 1)


def _centres(scale: float) -> tuple[Tensor, ...]:
    side = scaled_side(128, scale)
    return torch.rand(60, 2) * side, 1 + 3 * torch.rand(60), torch.empty(10, side, side)


@job(_centres)
def heat_map(centres: Tensor, spreads: Tensor, like: Tensor) -> Tensor:
    y, x = torch.meshgrid(
        *(torch.arange(n, device=like.device) for n in like.shape[1:]), indexing="ij"
    )
    cx, cy = centres.floor().T[..., None, None]
    bumps = torch.exp(-((x - cx) ** 2 + (y - cy) ** 2) / (2 * spreads[:, None, None] ** 2))
    return bumps.view(10, -1, *y.shape).amax(1)


@job(lambda scale: (torch.randn(scaled_count(40, scale), 17, 64, 48),))
def keypoints(maps: Tensor) -> Tensor:
    width = maps.shape[3]
    scores, peak = F.avg_pool2d(maps, 3, 1, 1).flatten(2).max(2)
    slope = (maps.roll(-1, 3) - maps.roll(1, 3)).flatten(2).gather(2, peak[..., None])[..., 0]
    points = torch.stack([peak % width, peak // width, scores], -1)
    points[..., 0] += slope.sign() / 4
    return points


@job(
    lambda scale: (
        random_boxes(scaled_count(500, scale), 400),
        torch.rand(scaled_count(500, scale)),
    )
)
def matrix_nms(boxes: Tensor, scores: Tensor) -> Tensor:
    scores, order = scores.sort(descending=True)
    overlaps = torchvision.ops.box_iou(boxes[order], boxes[order]).triu(1)
    relief = overlaps.amax(0)[:, None]
    return scores * torch.exp(2 * (relief**2 - overlaps**2)).amin(0)


def _padding(scale: float) -> tuple[Tensor, ...]:
    side = scaled_side(64, scale)
    return (torch.arange(side).expand(4, side, side) >= torch.randint(3, side, (4, 1, 1)),)


@job(_padding)
def sine_positions(padding: Tensor) -> Tensor:
    along = (~padding).cumsum(2, dtype=torch.float32)
    along = along / (along[..., -1:] + 1e-6) * 2 * math.pi
    angles = along[..., None] / 10000 ** (torch.arange(64, device=padding.device) / 64)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(3).permute(0, 3, 1, 2)


def _depth(scale: float) -> tuple[Tensor, ...]:
    return (
        torch.randint(9000, (scaled_side(720, scale), scaled_side(1280, scale))).to(torch.uint16),
    )


@job(_depth)
def inverse_depth(millimetres: Tensor) -> Tensor:
    inverse = torch.nan_to_num(1000 / millimetres.float(), posinf=0).clamp(max=10)
    size = inverse.shape[0] // 3, inverse.shape[1] // 3
    small = F.interpolate(inverse[None, None], size, mode="area")
    return (small - small.mean()) / small.std()
