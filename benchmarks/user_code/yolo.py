"""The steps of a YOLO with three levels, 80 classes and 16 bins for each side of a box."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
import torchvision

from .images import photo
from .job import Tensor, corners, job, random_boxes, scaled_count, scaled_side

CLASSES, BINS, CANVAS = 80, 16, 640
STRIDES = (8, 16, 32)


def _canvas_side(scale: float) -> int:
    return 32 * max(2, round(CANVAS / 32 * math.sqrt(scale)))


def _anchors(side: int, device: torch.device | str) -> tuple[Tensor, Tensor]:
    """[A, 2] centres in cells, and [A, 1] strides."""
    centres, strides = [], []
    for stride in STRIDES:
        line = torch.arange(side // stride, dtype=torch.float32, device=device) + 0.5
        rows, columns = torch.meshgrid(line, line, indexing="ij")
        centres.append(torch.stack([columns, rows], 2).view(-1, 2))
        strides.append(torch.full_like(centres[-1][:, :1], stride))
    return torch.cat(centres), torch.cat(strides)


def _complete_iou(a: Tensor, b: Tensor, eps: float = 1e-7) -> Tensor:
    (a_left, a_top, a_right, a_low), (b_left, b_top, b_right, b_low) = a.unbind(-1), b.unbind(-1)
    a_width, a_height = a_right - a_left, a_low - a_top + eps
    b_width, b_height = b_right - b_left, b_low - b_top + eps
    across = (torch.minimum(a_right, b_right) - torch.maximum(a_left, b_left)).clamp(min=0)
    down = (torch.minimum(a_low, b_low) - torch.maximum(a_top, b_top)).clamp(min=0)
    iou = across * down / (a_width * a_height + b_width * b_height - across * down + eps)
    hull_width = torch.maximum(a_right, b_right) - torch.minimum(a_left, b_left)
    hull_height = torch.maximum(a_low, b_low) - torch.minimum(a_top, b_top)
    apart = (b_left + b_right - a_left - a_right) ** 2 + (b_top + b_low - a_top - a_low) ** 2
    aspect = (2 / math.pi) ** 2 * ((b_width / b_height).atan() - (a_width / a_height).atan()) ** 2
    with torch.no_grad():
        weight = aspect / (aspect - iou + (1 + eps))
    return iou - apart / 4 / (hull_width**2 + hull_height**2 + eps) - weight * aspect


def _interleaved_photo(scale: float) -> tuple[Tensor, ...]:
    return (photo(scaled_side(900, scale), scaled_side(1600, scale)).permute(1, 2, 0).contiguous(),)


@job(_interleaved_photo)
def yolo_letterbox(image: Tensor) -> Tensor:
    ratio = min(CANVAS / image.shape[0], CANVAS / image.shape[1])
    height, width = round(image.shape[0] * ratio), round(image.shape[1] * ratio)
    planes = F.interpolate(image.permute(2, 0, 1)[None].float(), (height, width), mode="bilinear")
    above, before = (CANVAS - height) // 2, (CANVAS - width) // 2
    margins = before, CANVAS - width - before, above, CANVAS - height - above
    return F.pad(planes, margins, value=114.0).flip(1) / 255


def _head_outputs(scale: float, batch: int = 4) -> tuple[Tensor, ...]:
    def level(cells: int) -> Tensor:
        sides = 2 * torch.randn(batch, 4 * BINS, cells, cells)
        return torch.cat([sides, 1.5 * torch.randn(batch, CLASSES, cells, cells) - 6], 1)

    return tuple(level(_canvas_side(scale) // stride) for stride in STRIDES)


@job(_head_outputs)
def yolo_dfl_decode(*levels: Tensor) -> Tensor:
    """[B, 4 + CLASSES, A]: each anchor's centre and size, and its scores."""
    batch, device = levels[0].shape[0], levels[0].device
    joined = torch.cat([level.flatten(2) for level in levels], 2)
    sides, logits = joined.split([4 * BINS, CLASSES], 1)
    steps = torch.arange(BINS, dtype=sides.dtype, device=device)[:, None]
    before, after = (sides.view(batch, 4, BINS, -1).softmax(2) * steps).sum(2).chunk(2, 1)
    centres, strides = _anchors(levels[0].shape[3] * STRIDES[0], device)
    low, high = centres.T - before, centres.T + after
    return torch.cat(
        [torch.cat([(low + high) / 2, high - low], 1) * strides.T, logits.sigmoid()], 1
    )


@job(lambda scale: (yolo_dfl_decode(*_head_outputs(scale, batch=1))[0],))
def yolo_nms_scale(decoded: Tensor) -> Tensor:
    """The detections, on a photo of 900 x 1600."""
    rows = decoded.T[decoded[4:].amax(0) > 0.25]
    scores, labels = rows[:, 4:].max(1)
    boxes = corners(rows[:, :4])
    kept = torchvision.ops.nms(boxes + 7680.0 * labels[:, None], scores, 0.45)[:300]
    boxes = boxes[kept]
    boxes[:, [1, 3]] -= 140
    boxes /= 0.4
    boxes[:, ::2].clamp_(0, 1600)
    boxes[:, 1::2].clamp_(0, 900)
    return torch.cat([boxes, scores[kept, None], labels[kept, None].float()], 1)


def _predictions_and_truths(scale: float, batch: int = 8, most: int = 30) -> tuple[Tensor, ...]:
    side = _canvas_side(scale)
    centres, strides = _anchors(side, "cpu")
    before, after = (1 + 7 * torch.rand(batch, len(centres), 4)).chunk(2, 2)
    boxes = torch.cat([centres - before, centres + after], 2) * strides
    real = torch.arange(most) <= torch.randint(most, (batch, 1))
    truths = random_boxes(batch * most, side).view(batch, most, 4) * real[:, :, None]
    scores, labels = torch.rand(batch, len(centres), CLASSES), torch.randint(CLASSES, real.shape)
    return scores, boxes, centres * strides, labels, truths, real


@job(_predictions_and_truths)
def yolo_tal_assign(
    scores: Tensor, boxes: Tensor, centres: Tensor, labels: Tensor, truths: Tensor, real: Tensor
) -> tuple[Tensor, ...]:
    """Each object takes its ten best anchors, and a contested anchor goes by overlap."""
    image = torch.arange(scores.shape[0], device=scores.device)[:, None]
    low, high = truths[:, :, None].chunk(2, 3)
    within = (torch.cat([centres - low, high - centres], 3).amin(3) > 1e-9) & real[:, :, None]
    overlaps = within * _complete_iou(truths[:, :, None], boxes[:, None]).clamp(min=0)
    fitness = scores[image, :, labels] ** 0.5 * overlaps**6.0
    values, anchors = fitness.topk(10)
    taken = torch.zeros_like(fitness).scatter_(2, anchors, (values > 0).float())
    closest = F.one_hot(overlaps.argmax(1), truths.shape[1]).transpose(1, 2).float()
    taken = torch.where(taken.sum(1, keepdim=True) > 1, closest, taken)
    positive, owner = taken.sum(1) > 0, taken.argmax(1)
    fitness = fitness * taken
    ceiling = (overlaps * taken).amax(2, keepdim=True)
    quality = (fitness * ceiling / (fitness.amax(2, keepdim=True) + 1e-9)).amax(1)
    targets = F.one_hot(labels[image, owner], scores.shape[2]) * (quality * positive)[:, :, None]
    return truths[image, owner], targets, positive


def _outputs_and_targets(scale: float) -> tuple[Tensor, ...]:
    shape, positives = (8, scaled_count(8400, scale), CLASSES), scaled_count(2000, scale)
    logits = torch.randn(shape, requires_grad=True)
    sides = torch.randn(positives, 4 * BINS, requires_grad=True)
    targets = torch.rand(shape) * (torch.rand(shape) < 4e-4)
    return logits, sides, targets, (BINS - 1.1) * torch.rand(positives, 4)


@job(_outputs_and_targets)
def yolo_loss(logits: Tensor, sides: Tensor, targets: Tensor, distances: Tensor) -> Tensor:
    by_class = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum()
    rows, below = sides.view(-1, BINS), distances.long().flatten()
    fraction = distances.flatten() - below
    by_bin = (1 - fraction) * F.cross_entropy(rows, below, reduction="none")
    by_bin = by_bin + fraction * F.cross_entropy(rows, below + 1, reduction="none")
    steps = torch.arange(BINS, dtype=sides.dtype, device=sides.device)
    outward = distances.new_tensor([-1, -1, 1, 1])
    boxes = sides.view(-1, 4, BINS).softmax(2) @ steps * outward
    by_box = 1 - _complete_iou(boxes, distances * outward)
    return 0.5 * by_class / targets.sum().clamp(min=1) + 1.5 * by_bin.mean() + 7.5 * by_box.mean()
