"""What a training step reads back from the device: its errors, and the scalars that it logs."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Ledger:
    """Gathers tallies, so that one wait reads them all."""

    def __init__(self, images: int) -> None:
        self.images = images
        self._entries: list[tuple[Tensor, Callable[..., None]]] = []

    def add(self, tallies: Tensor, use: Callable[..., None]) -> None:
        """`use` is to get this ledger, and then each of the int64 `tallies`."""
        self._entries.append((tallies, use))

    def settle(self) -> None:
        """Waits for the GPU."""
        numbers = iter(torch.cat([tallies for tallies, _ in self._entries]).tolist())
        for tallies, use in self._entries:
            use(self, *itertools.islice(numbers, tallies.shape[0]))

    def log(self, group: str, **scalars: Any) -> None:
        from detectron2.utils.events import get_event_storage

        storage = get_event_storage()
        for name, value in scalars.items():
            storage.put_scalar(f"{group}/{name}", value)

    # Each of these takes the tallies of one fused function.

    def anchors(self, positives: int, negatives: int) -> None:
        means = positives / self.images, negatives / self.images
        self.log("rpn", num_pos_anchors=means[0], num_neg_anchors=means[1])

    def proposals(self, not_finite: int) -> None:
        if not_finite:
            raise FloatingPointError(  # The type and the words that detectron2 has.
                "Predicted boxes or scores contain Inf/NaN. Training has diverged."
            )

    def boxes(self, rows: int, positives: int, right: int, hits: int, misses: int) -> None:
        means = positives / self.images, (rows - positives) / self.images
        self.log("roi_head", num_fg_samples=means[0], num_bg_samples=means[1])
        if rows:
            self.log("fast_rcnn", cls_accuracy=right / rows)
        if positives:
            shares = hits / positives, misses / positives
            self.log("fast_rcnn", fg_cls_accuracy=shares[0], false_negative=shares[1])

    def masks(self, cells: int, inside: int, extra: int, missed: int) -> None:
        if cells:
            self.log(
                "mask_rcnn",
                accuracy=1 - (extra + missed) / cells,
                false_positive=extra / max(cells - inside, 1),
                false_negative=missed / max(inside, 1),
            )
