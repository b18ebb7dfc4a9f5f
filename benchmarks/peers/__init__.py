"""The workloads as eager PyTorch and torchvision run them, and what counts as agreement."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch.utils._pytree import tree_leaves

from .. import workloads
from . import rotated, sampling

LACKING = () if rotated.HAS_ROTATED_IOU else ("rotated_iou", "rotated_nms")
"""The workloads whose reference needs a newer torchvision."""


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
    """Half types go through float32, as they do under autocast."""
    scales = [1 / stride for stride in workloads.STRIDES]
    levels = [level.float() for level in features]
    return multiscale_roi_align(levels, boxes, 7, scales, aligned=True).to(features[0].dtype)


def train(forward: Callable[..., Any], features: list[Any], boxes: Any, gradient: Any) -> Any:
    """The features' gradients, by a forward and a backward pass through PyTorch's autograd."""
    leaves = [level.detach().requires_grad_() for level in features]
    return torch.autograd.grad(forward(leaves, boxes), leaves, gradient)


def preprocess(mean: Any, std: Any, images: Any, size: tuple[int, int]) -> Any:
    x = F.interpolate(((images.float() - mean) / std).permute(0, 3, 1, 2), size, mode="bilinear")
    return F.pad(x, (0, -size[1] % 32, 0, -size[0] % 32)).contiguous()


def proposals(scores: Any, deltas: Any, sizes: Any, anchors: Any, variances: Any) -> Any:
    """Paddle's steps, image by image, with only the best anchors decoded."""
    options = workloads.PROPOSAL_OPTIONS
    images = []
    for image_scores, image_deltas, size in zip(scores, deltas, sizes, strict=True):
        flat = image_scores.permute(1, 2, 0).flatten()
        best, rows = flat.topk(min(options["pre_nms_top_n"], len(flat)))
        moves = image_deltas.permute(1, 2, 0).reshape(-1, 4)[rows] * variances.view(-1, 4)[rows]
        low, high = anchors.view(-1, 4)[rows].chunk(2, 1)
        centre = moves[:, :2] * (high - low) + (low + (high - low) / 2)
        half = moves[:, 2:].clamp(max=math.log(1000 / 16)).exp() * (high - low) / 2
        boxes = torch.cat([centre - half, centre + half], 1).clamp(min=0)
        boxes = boxes.minimum(size.flip(0).repeat(2))
        large = (boxes[:, 2:] - boxes[:, :2] >= 1).all(1)
        boxes, best = boxes[large], best[large]
        threshold = ctypes.c_float(options["nms_thresh"]).value
        kept = torchvision.ops.nms(boxes, best, threshold)[: options["post_nms_top_n"]]
        images.append((boxes[kept], best[kept, None]))
    counts = torch.tensor([len(boxes) for boxes, _ in images], dtype=torch.int32)
    return *map(torch.cat, zip(*images, strict=True)), counts.to(scores.device)


def nms(boxes: Any, scores: Any) -> Any:
    return torchvision.ops.nms(boxes, scores, 0.5)


def batched_nms(boxes: Any, scores: Any, classes: Any) -> Any:
    return torchvision.ops.batched_nms(boxes, scores, classes, 0.5)


def _pillar_numbers(grid: Any, points: Any) -> Any:
    """y * nx + x, or ny * nx for a point that is dropped. `grid` holds the low corner and size."""
    x, y, z = ((points[:, :3] - grid[0]) / grid[1]).floor().unbind(1)
    ny, nx = workloads.CANVAS
    inside = (x >= 0) & (x < nx) & (y >= 0) & (y < ny) & (z == 0)
    return torch.where(inside, y * nx + x, ny * nx).long()


def pillars(grid: Any, points: Any, features: Any) -> Any:
    """One scatter straight to the canvas, which is faster than finding the voxels first."""
    ny, nx = workloads.CANVAS
    index = _pillar_numbers(grid, points)[:, None].expand_as(features)
    rows = features.new_zeros(ny * nx + 1, features.shape[1])
    rows = rows.scatter_reduce_(0, index, features, "amax", include_self=False)
    return rows[:-1].view(1, ny, nx, -1).permute(0, 3, 1, 2).contiguous()


def voxelize(grid: Any, points: Any) -> Any:
    """mmcv's result, by a stable sort."""
    (ny, nx), (max_points, max_voxels) = workloads.CANVAS, workloads.VOXEL_LIMITS
    numbers, order = _pillar_numbers(grid, points).sort(stable=True)
    order = order[numbers < ny * nx]
    cells, group, sizes = numbers[: len(order)].unique_consecutive(True, True)
    starts = sizes.cumsum(0) - sizes
    by_first_point = order[starts].argsort()
    voxel = by_first_point.argsort()[group]
    slot = torch.arange(len(order), device=points.device) - starts[group]
    held, kept = (voxel < max_voxels) & (slot < max_points), by_first_point[:max_voxels]
    voxels = points.new_zeros(len(kept), max_points, points.shape[1])
    voxels[voxel[held], slot[held]] = points[order[held]]
    coors = F.pad(torch.stack([cells[kept] // nx, cells[kept] % nx], 1), (1, 0))
    return voxels, coors.int(), sizes[kept].clamp(max=max_points).int()


def sample_masks(masks: Any, boxes: Any, rows: Any, columns: Any) -> Any:
    """[K, len(rows), len(columns)]: each mask, stretched over its box, at those pixels."""
    x1, y1, x2, y2 = boxes[:, None, None].unbind(3)
    x, y = (columns + 0.5 - x1) / (x2 - x1), (rows[:, None] + 0.5 - y1) / (y2 - y1)
    grid = torch.stack(torch.broadcast_tensors(x * 2 - 1, y * 2 - 1), 3)
    return F.grid_sample(masks[:, None].to(grid.dtype), grid, align_corners=False)[:, 0]


def paste_whole_masks(masks: Any, boxes: Any, image_size: tuple[int, int]) -> Any:
    rows, columns = (torch.arange(side, device=masks.device) for side in image_size)
    return sample_masks(masks, boxes, rows, columns) >= 0.5


def paste_masks(masks: Any, boxes: Any, image_size: tuple[int, int]) -> Any:
    """Samples only near each box, as detectron2 does on the CPU."""
    rows, columns = (torch.arange(side, device=masks.device) for side in image_size)
    result = masks.new_zeros(len(masks), *image_size, dtype=torch.bool)
    for k, (x1, y1, x2, y2) in enumerate(boxes.long().tolist()):
        y, x = slice(max(y1 - 1, 0), y2 + 2), slice(max(x1 - 1, 0), x2 + 2)
        result[k, y, x] = (
            sample_masks(masks[k, None], boxes[k, None], rows[y], columns[x])[0] >= 0.5
        )
    return result


def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return F.layer_norm(x, weight.shape, weight, bias)


_REFERENCES: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (pooler, proposals, nms, batched_nms, paste_masks, layer_norm)},
    "own_pooler": pooler,
    **rotated.REFERENCES,
    **sampling.REFERENCES,
}


def reference(name: str, device: str) -> Callable[..., Any]:
    """The workload in eager mode, whose results are taken as right."""
    if name in _REFERENCES:
        return _REFERENCES[name]
    if workloads.WORKLOADS[name].forward:
        return functools.partial(train, pooler)
    if name in ("pillars", "voxelize"):
        grid = torch.tensor([workloads.CLOUD_RANGE[:3], workloads.VOXEL_SIZE], device=device)
        return functools.partial(pillars if name == "pillars" else voxelize, grid)
    if name == "preprocess":
        constants = (torch.tensor(item, device=device) for item in (workloads.MEAN, workloads.STD))
        return functools.partial(preprocess, *constants)
    return functools.partial(getattr(workloads, name), torch)


def assert_agrees(name: str, result: Any, expected: Any, tolerance: float | None = None) -> None:
    """By default to 1e-4, but for what the last bits of the type decide."""
    results, wanted = tree_leaves(result), tree_leaves(expected)
    if name == "paste_masks":
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        differing = int(torch.count_nonzero(result != expected))
        assert differing <= 1e-5 * torch.count_nonzero(expected), f"{differing} pixels differ"
        return
    if name == "rotated_iou":  # In float32, the peers lose a corner of about one pair in a million.
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        differing = int(torch.count_nonzero(~torch.isclose(result, expected, rtol=0, atol=1e-4)))
        assert differing <= 2e-5 * expected.numel(), f"{differing} pairs differ"
        return
    assert len(results) == len(wanted), f"{len(results)} results, where {len(wanted)} are expected"
    for ours, theirs in zip(results, wanted, strict=True):
        limit = tolerance or 1e-4
        if theirs.dtype == torch.float16:
            limit = 2**-8 * float(theirs.abs().max())
        elif name == "column_sum":  # A sum of thousands of terms depends on their order.
            limit = 5e-6 * float(theirs.abs().max())
        elif name == "proposals":  # The last place of a coordinate above 1,024 is already 1.2e-4.
            limit = 1e-3
        elif name == "letterbox":  # The peers resize in fixed point, and may be a grey level off.
            limit = 1 / 255 + 1e-6
        torch.testing.assert_close(ours, theirs, atol=limit, rtol=0, equal_nan=True)


def bytes_of(tensors: Any) -> int:
    return sum(leaf.nbytes for leaf in tree_leaves(tensors) if isinstance(leaf, torch.Tensor))


def copy_of(size: int, device: str) -> Callable[[], Any]:
    """A plain copy that reads and writes `size` bytes in all: about the least a workload takes."""
    source, destination = torch.ones(2, size // 8, device=device)
    return functools.partial(destination.copy_, source)
