"""From a batch's padded detections to detectron2's `Instances`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..shared.masks import Pasting
from ..shared.parts import Size
from ..shared.rows import Found, read_counts, to_list


def _paste(masks: Operand, boxes: Operand, size: Size) -> Operand:
    return df.ops.paste_masks(masks, boxes, size)


_PASTE = Pasting(_paste)


def to_instances(found: Found, sizes: Sequence[Size], pastes: bool = False) -> list[Any]:
    """Waits for the GPU. The first field is the boxes. The results share no memory with `found`."""
    from detectron2.structures import Boxes, Instances

    name_of_boxes, boxes = next(iter(found.fields.items()))
    counts, lists = read_counts(found.counts, boxes.shape[1]), {}
    if pastes and "pred_masks" in found.fields:  # First, as it takes the GPU longest.
        plain = [(int(height), int(width)) for height, width in sizes]
        lists["pred_masks"] = _PASTE(found.fields["pred_masks"], boxes, found.counts, counts, plain)
    lists = {name: lists.get(name) or to_list(x, counts) for name, x in found.fields.items()}
    lists[name_of_boxes] = [Boxes(x) for x in lists[name_of_boxes]]
    return [
        Instances(size, **dict(zip(lists, own, strict=True)))
        for size, *own in zip(sizes, *lists.values(), strict=True)
    ]
