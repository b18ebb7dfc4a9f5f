"""RT-DETR's denoising queries: groups of noisy copies of the objects, made with no wait.

With W for the most objects in an image, a group has W queries that are to find theirs, and then W
with more noise that are not. The random numbers are the library's own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..geometry import to_centres, to_corners
from ..shared.rows import lengths, picked, stacked
from .layers import INVERSE_SIGMOID, logits_of
from .targets import objects_of

DIGESTS = {
    "get_contrastive_denoising_training_group": "304ba19a20",
    "inverse_sigmoid": INVERSE_SIGMOID,
    "center_to_corners_format": "f2769f2b3a",
    "corners_to_center_format": "0e6fefd62e",
}


@df.fuse
def noisy_queries(
    labels: Sequence[Operand],
    boxes: Sequence[Operand],
    width: int,
    groups: int,
    classes: int,
    queries: int,
    label_noise: tuple[Operand, Operand, float] | None,
    box_noise: tuple[Operand, Operand, float] | None,
) -> tuple[Operand, ...]:
    """Their labels and boxes, the attention mask, and the queries that match the objects."""
    df.require(width > 0, "denoising needs an object")
    sizes, count = lengths(labels)[:, None], 2 * width * groups
    place = df.arange(count)
    is_object = place % width < sizes
    source = df.where(is_object, place % width, -1)

    names = picked(stacked(labels, width), source, classes).int()
    if label_noise is not None:
        chances, others, ratio = label_noise
        names = df.where((chances < ratio * 0.5) & is_object, others, names)

    copies = picked(stacked(boxes, width, 4), source).float()
    if box_noise is not None:
        signs, shares, scale = box_noise
        is_far = (place // width % 2 == 1)[:, None]
        reach = (copies[..., 2:] * 0.5).tile(1, 1, 2) * scale
        moves = df.where(is_far, shares + 1, shares) * (signs * 2 - 1) * reach
        copies = logits_of(to_centres((to_corners(copies) + moves).clamp(0, 1)))

    # A denoising query is seen only by its own group.
    every = df.arange(count + queries)
    group = every // (2 * width)
    mask = df.where((every < count) & (group[:, None] != group), -float("inf"), 0.0)

    match, period = df.arange(width * groups), sizes.clamp(min=1)
    return names, copies, mask, match // period * (2 * width) + match % period


def denoising_group(
    original: Any,
    targets: Any,
    num_classes: int,
    num_queries: int,
    class_embed: Any,
    num_denoising_queries: int = 100,
    label_noise_ratio: float = 0.5,
    box_noise_scale: float = 1.0,
) -> Any:
    """As the library's function, which is `original`."""
    device = targets[0]["class_labels"].device if targets else None
    objects = objects_of(targets, device)
    if not (
        objects
        and num_denoising_queries > 0
        and max(objects.counts) > 0
        and torch.get_default_dtype() == torch.float32
    ):
        options = num_denoising_queries, label_noise_ratio, box_noise_scale
        return original(targets, num_classes, num_queries, class_embed, *options)

    width = max(objects.counts)
    groups = max(1, num_denoising_queries // width)
    shape = len(targets), 2 * width * groups
    label_noise = box_noise = None
    if label_noise_ratio > 0:
        chances = torch.rand(shape, device=device)
        others = torch.randint(0, num_classes, shape, dtype=torch.int32, device=device)
        label_noise = chances, others, float(label_noise_ratio)
    if box_noise_scale > 0:
        signs = torch.randint(0, 2, (*shape, 4), dtype=torch.float32, device=device)
        box_noise = signs, torch.rand_like(signs), float(box_noise_scale)
    sizes = width, groups, num_classes, num_queries
    labels, boxes, mask, matches = noisy_queries(*objects[:2], *sizes, label_noise, box_noise)
    layout = {
        "dn_positive_idx": tuple(matches[b, : n * groups] for b, n in enumerate(objects.counts)),
        "dn_num_group": groups,
        "dn_num_split": [shape[1], num_queries],
    }
    return class_embed(labels), boxes, mask, layout
