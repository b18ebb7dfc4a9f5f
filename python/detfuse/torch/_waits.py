"""Which of PyTorch's ops make the host wait for a GPU."""

from __future__ import annotations

from typing import Any

import torch

_aten = torch.ops.aten
_INDEXING = (_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_)
_SIZED_BY_DATA = ("torchvision::nms",)
"""These lack PyTorch's tag for that."""


def why_it_waits(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """Why `op` makes the host wait, and so cannot be captured, when its tensors are on a GPU."""
    packet = op.overloadpacket
    if packet in _INDEXING:
        masks = [x for x in args[1] if x is not None and x.dtype in (torch.bool, torch.uint8)]
        # One number, written under one mask, is a `masked_fill`.
        fills = packet is not _aten.index and len(args[1]) == 1 and args[2].numel() == 1
        return "takes a size from a mask" if masks and not fills else None
    if torch.Tag.data_dependent_output in op.tags:
        return "reads a value"
    if torch.Tag.dynamic_output_shape in op.tags or op.name() in _SIZED_BY_DATA:
        return "takes a size from data" if kwargs.get("output_size") is None else None
    if packet is _aten.copy_ and args[0].device != args[1].device:
        return "copies between the host and the GPU"
    if packet is _aten._to_copy and (kwargs.get("device") or args[0].device) != args[0].device:
        return "copies between the host and the GPU"
    return None
