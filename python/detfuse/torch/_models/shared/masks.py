"""A mask head's loss and results, and the pasting of those into a batch of photos."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand
from detfuse._tracing.tracer import apply
from detfuse.errors import BoundsError

from .box_head import of_class
from .padding import Layout, avoids_waits
from .rows import lookup, table_on, wide

Paste: TypeAlias = Callable[[Operand, Operand, tuple[int, int]], Operand]
"""Inside a fused function: masks [K, M, M], boxes [K, 4] and (H, W) give [K, H, W]. A pixel's value
must not depend on H and W."""

_RUN = 1024
"""Where photos differ in size, each one's masks start at a multiple of this many elements."""

_MOST_MIXED = 10_000_000
"""One call for photos of different sizes works out every element, and not only those near a box.
From this many elements for each photo, that takes a GPU longer than the host takes to make a call
for each."""


@df.fuse
def mask_targets(
    masks: Sequence[Operand],
    boxes: Operand,
    objects: Operand,
    layout: Layout,
    side: int,
    aligned: bool,
    sizes: Operand | None,
) -> Operand:
    """[B, slots, side, side]. With `sizes`, the masks count as resized to them."""
    rows = layout.fitted(boxes), layout.fitted(objects)
    return apply("crop_masks", masks, *rows, side, aligned, None if sizes is None else sizes[:, :2])


@df.fuse
def mask_loss(logits: Operand, layout: Layout, labels: Operand, targets: Operand) -> Operand:
    """For a head's [R, C, M, M]. It is 0 for no rows."""
    own = of_class(wide(layout.by_image(logits)), layout.fitted(labels))
    each = df.binary_cross_entropy_with_logits(own, targets.to(own.dtype), reduction="none")
    total = df.where(layout.filled()[:, :, None, None], each, 0).sum()
    return total / (layout.counts.sum() * (own.shape[2] * own.shape[3])).clamp(min=1)


@df.fuse
def mask_chances(logits: Operand, layout: Layout, labels: Operand, dtype: Any) -> Operand:
    """[B, slots, 1, M, M], from a head's [R, C, M, M]."""
    own = of_class(wide(layout.by_image(logits)), layout.fitted(labels))
    return own.sigmoid().to(dtype)[:, :, None]


def require_masks_for(labels: Tensor, classes: int) -> None:
    """It waits, which only a model with too few masks for its classes has to."""
    if labels.numel() > 0 and (label := int(labels.max())) >= classes:
        raise BoundsError(
            f"a detection has the label {label}, but the mask predictor has {classes} classes"
        )


def _paste_rows(
    paste: Paste, masks: Operand, boxes: Operand, counts: Operand, total: int, size: tuple[int, int]
) -> Operand:
    """[total, H, W]: the filled rows of all images, end to end."""
    ends, images = counts.cumsum(0), counts.shape[0]

    def packed(x: Operand) -> Operand:
        def element(row: Operand, *inner: Operand) -> Operand:
            return lookup(x, (owners[row], row - lookup(ends, (owners[row] - 1,)), *inner))

        return df.compute((total, *x.shape[2:]), element, "packed")

    owners = (ends <= df.arange(total)[:, None]).sum(1).clamp(max=images - 1)
    return paste(packed(masks[:, :, 0]), packed(boxes), size)


class Pasting:
    """Pastes a batch's masks by one library's rule."""

    def __init__(self, paste: Paste) -> None:
        def alike(masks: Any, boxes: Any, counts: Any, total: int, size: tuple[int, int]) -> Any:
            return _paste_rows(paste, masks, boxes, counts, total, size)

        def mixed(masks: Any, boxes: Any, table: Any, runs: int, size: tuple[int, int]) -> Any:
            slots = masks.shape[1]
            rows = masks[:, :, 0].flatten(0, 1), boxes.narrow(1, 0, slots).flatten(0, 1)
            return _in_runs(paste(*rows, size), slots, table, runs)

        self._one, self._alike, self._mixed = df.fuse(paste), df.fuse(alike), df.fuse(mixed)

    def __call__(
        self,
        masks: Tensor,
        boxes: Tensor,
        counts: Tensor,
        numbers: Sequence[int],
        sizes: Sequence[tuple[int, int]],
    ) -> list[Tensor]:
        """[Ni, Hi, Wi] for each image, from [B, L, 1, M, M]. `numbers` are the `counts`, read."""
        is_traced = not all(type(n) is int for n in (*numbers, *(n for s in sizes for n in s)))
        if len(sizes) == 1:
            return [self._alike(masks, boxes, counts, numbers[0], sizes[0])]
        if is_traced or torch.compiler.is_compiling() or not avoids_waits(masks):
            return [
                self._alike(masks[i : i + 1], boxes[i : i + 1], counts[i : i + 1], number, size)
                for i, (number, size) in enumerate(zip(numbers, sizes, strict=True))
            ]
        if len(set(sizes)) == 1:
            pasted = self._alike(masks, boxes, counts, sum(numbers), sizes[0])
            return list(pasted.unsafe_split_with_sizes(numbers))
        photos = list(zip(numbers, sizes, strict=True))
        if sum(n * height * width for n, (height, width) in photos) <= _MOST_MIXED * len(photos):
            return self._paste_mixed(masks, boxes, numbers, sizes)
        return [
            self._one(masks[i, :n, 0], boxes[i, :n], size) for i, (n, size) in enumerate(photos)
        ]

    def _paste_mixed(
        self, masks: Tensor, boxes: Tensor, numbers: Sequence[int], sizes: Sequence[tuple[int, int]]
    ) -> list[Tensor]:
        table, parts, runs = [], [], 0
        for number, (height, width) in zip(numbers, sizes, strict=True):
            elements = number * height * width
            table.append((runs, height, width))
            parts += [elements, -elements % _RUN]
            runs += (elements + _RUN - 1) // _RUN
        canvas = max(height for height, _ in sizes), max(width for _, width in sizes)
        flat = self._mixed(masks, boxes, table_on(masks, table), runs, canvas)
        own = flat.view(-1).unsafe_split_with_sizes(parts)[::2]
        return [x.view(n, *size) for x, n, size in zip(own, numbers, sizes, strict=True)]


def _in_runs(pasted: Operand, slots: int, table: Operand, runs: int) -> Operand:
    """[runs, _RUN]: the part of [B slots, H, W] that each photo covers, flattened.

    `table` has each image's first run, height and width. `pasted` is never stored whole.
    """
    run = df.arange(runs)
    images = (table[:, 0] <= run[:, None]).sum(1) - 1
    first, heights, widths = (
        df.compute((runs,), lambda r, c=c: lookup(table, (images[r], c)), "photo") for c in range(3)
    )
    heights, widths = heights.clamp(min=1), widths.clamp(min=1)
    # Where each run starts, so that its elements need only narrow arithmetic.
    start = (run - first) * _RUN
    line, column = start // widths, (start % widths).int()
    mask, row = images * slots + line // heights, (line % heights).int()

    def element(r: Operand, i: Operand) -> Operand:
        height, width = heights[r].int().clamp(min=1), widths[r].int().clamp(min=1)
        x = column[r] + i.int()
        y = row[r] + x // width
        return lookup(pasted, (mask[r] + y // height, (y % height).long(), (x % width).long()))

    return df.compute((runs, _RUN), element, "pasted")
