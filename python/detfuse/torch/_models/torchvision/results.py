"""A batch's padded detections, and torchvision's list of them."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from detfuse._arrays.dtypes import Operand
from detfuse._tracing.tracer import apply

from ..shared.masks import Pasting
from ..shared.rows import Found, read_counts, to_list
from .parts import Size

__all__ = ["Found", "to_dicts"]


def _paste(masks: Operand, boxes: Operand, size: Size) -> Operand:
    return apply("paste_soft_masks", masks, boxes, size)


PASTE = Pasting(_paste)


def to_dicts(found: Found, photo_sizes: Sequence[Size] | None = None) -> list[dict[str, Tensor]]:
    """Waits for the GPU. The results share no memory with `found`. `photo_sizes` pastes masks."""
    boxes = found.fields["boxes"]
    counts = read_counts(found.counts, boxes.shape[1])
    lists = {}
    if "masks" in found.fields and photo_sizes is not None:  # First, as it takes the GPU longest.
        pasted = PASTE(found.fields["masks"], boxes, found.counts, counts, photo_sizes)
        lists["masks"] = [masks[:, None] for masks in pasted]
    lists = {name: lists.get(name) or to_list(x, counts) for name, x in found.fields.items()}
    return [dict(zip(lists, own, strict=True)) for own in zip(*lists.values(), strict=True)]
