"""Point clouds and bird's-eye maps."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F

from .job import Tensor, job, scaled_count, scaled_side

CELLS, CELL_METRES, REACH = 180, 0.6, 54


def _heat_maps(scale: float) -> tuple[Tensor, ...]:
    side = max(30, scaled_side(CELLS, scale))
    return torch.randn(4, 10, side, side) - 3, torch.randn(4, 8, side, side)


@job(_heat_maps)
def centerpoint_decode(logits: Tensor, fields: Tensor) -> tuple[Tensor, ...]:
    height, width = logits.shape[2:]
    heat = logits.sigmoid()
    peaks = heat * (heat == F.max_pool2d(heat, 3, 1, 1))
    scores, best = peaks.flatten(1).topk(500)
    labels, cells = best // (height * width), best % (height * width)
    taken = fields.flatten(2).gather(2, cells.unsqueeze(1).expand(-1, 8, -1)).transpose(1, 2)
    shift, z, log_sizes, sine, cosine = taken.split([2, 1, 3, 1, 1], 2)
    place = (torch.stack([cells % width, cells // width], 2) + shift) * CELL_METRES - REACH
    return torch.cat([place, z, log_sizes.exp(), torch.atan2(sine, cosine)], 2), scores, labels


def _sweep_and_boxes(scale: float) -> tuple[Tensor, ...]:
    low = torch.tensor([-50, -50, -1.5, 1, 1, 1, -math.pi])
    high = torch.tensor([50, 50, -0.5, 5, 2.5, 2, math.pi])
    points = torch.randn(scaled_count(34_688, scale), 3) * torch.tensor([18, 18, 1])
    return points, torch.lerp(low, high, torch.rand(150, 7))


@job(_sweep_and_boxes)
def points_in_boxes(points: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's first box or -1, and each box's count of points."""
    x, y, z = (points[:, None] - boxes[:, :3]).unbind(2)
    sine, cosine = boxes[:, 6].sin(), boxes[:, 6].cos()
    turned = torch.stack([x * cosine + y * sine, y * cosine - x * sine, z], 2)
    within = (turned.abs() <= boxes[:, 3:6] / 2).all(2)
    return torch.where(within.any(1), within.int().argmax(1), -1), within.sum(0)


def _frustums(scale: float) -> tuple[Tensor, ...]:
    """Six cameras in a ring, with a point for each pixel at each of 59 depths."""
    height, width = scaled_side(16, scale), scaled_side(44, scale)
    metres = torch.arange(1.0, 60)[:, None, None]
    yaw = torch.arange(6)[:, None, None, None] * math.tau / 6 + torch.linspace(-0.6, 0.6, width)
    rise = torch.linspace(-0.25, 0.2, height)[:, None]
    axes = torch.broadcast_tensors(metres * yaw.cos(), metres * yaw.sin(), metres * rise)
    depths, features = (torch.randn(6, channels, height, width) for channels in (59, 80))
    return depths, features, torch.stack(axes, 4)


@job(_frustums)
def bev_pool(depths: Tensor, features: Tensor, points: Tensor) -> Tensor:
    """Lift and splat. Points off the map go to one more row, which is then dropped."""
    channels, spare = features.shape[1], CELLS * CELLS
    lifted = depths.softmax(1).unsqueeze(4) * features.permute(0, 2, 3, 1).unsqueeze(1)
    cells = ((points[..., :2] + REACH) / CELL_METRES).floor().long()
    on_map = ((cells >= 0) & (cells < CELLS)).all(4) & (points[..., 2].abs() < 10)
    rows = torch.where(on_map, cells[..., 1] * CELLS + cells[..., 0], spare).flatten()
    sums = lifted.new_zeros(spare + 1, channels).index_add(0, rows, lifted.reshape(-1, channels))
    return sums[:spare].view(CELLS, CELLS, channels).permute(2, 0, 1).contiguous()
