"""Deformable sampling by `grid_sample`, and the last step of a DETR."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from .job import Tensor, corners, job, scaled_count, scaled_side

LEVEL_SIDES = (80, 40, 20)


def _queries(scale: float) -> tuple[Tensor, ...]:
    shape = 2, scaled_count(300, scale), 8, len(LEVEL_SIDES), 4
    value = torch.randn(2, sum(side**2 for side in LEVEL_SIDES), 8, 32)
    return value, torch.rand(*shape, 2), torch.randn(shape).flatten(3).softmax(3).view(shape)


@job(_queries)
def detr_deformable_attention(value: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    batch, _, heads, channels = value.shape
    grids = (2 * places - 1).transpose(1, 2).flatten(0, 1)
    taken = []
    for level, cells in enumerate(value.split([side**2 for side in LEVEL_SIDES], 1)):
        side = LEVEL_SIDES[level]
        planes = cells.permute(0, 2, 3, 1).reshape(batch * heads, channels, side, side)
        taken.append(F.grid_sample(planes, grids[:, :, level], align_corners=False))
    shares = weights.transpose(1, 2).flatten(0, 1).flatten(2)[:, None]
    mixed = (torch.cat(taken, 3) * shares).sum(3)
    return mixed.view(batch, heads * channels, -1).transpose(1, 2).contiguous()


def _decoder_outputs(scale: float) -> tuple[Tensor, ...]:
    queries = scaled_count(300, scale)
    boxes = torch.rand(8, queries, 4) * torch.tensor([1, 1, 0.4, 0.4])
    return torch.randn(8, queries, 80), boxes, torch.tensor([900.0, 1600]).repeat(8, 1)


@job(_decoder_outputs)
def detr_postprocess(logits: Tensor, boxes: Tensor, sizes: Tensor) -> tuple[Tensor, ...]:
    classes = logits.shape[2]
    scores, best = logits.flatten(1).sigmoid().topk(300)
    in_pixels = corners(boxes) * sizes.flip(1).repeat(1, 2).unsqueeze(1)
    rows = (best // classes).unsqueeze(2).expand(-1, -1, 4)
    return scores, best % classes, in_pixels.gather(1, rows)


def _deformed_layer(scale: float) -> tuple[Tensor, ...]:
    side = scaled_side(90, scale)
    maps = (torch.randn(1, channels, side, side) for channels in (64, 18, 9))
    return *maps, torch.randn(64, 64, 3, 3) / 24


@job(_deformed_layer)
def deform_conv(x: Tensor, offsets: Tensor, gates: Tensor, weight: Tensor) -> Tensor:
    batch, _, height, width = x.shape
    tap = torch.arange(9, device=x.device)[:, None, None]
    row = torch.arange(height, device=x.device)[:, None] + (tap // 3 - 1) + offsets[:, ::2]
    column = torch.arange(width, device=x.device) + (tap % 3 - 1) + offsets[:, 1::2]
    grid = torch.stack([(2 * column + 1) / width - 1, (2 * row + 1) / height - 1], 4).flatten(2, 3)
    patches = F.grid_sample(x, grid, align_corners=False) * gates.sigmoid().flatten(2)[:, None]
    return (weight.flatten(1) @ patches.flatten(1, 2)).view(batch, -1, height, width)
