"""The anchors of torchvision's `DefaultBoxGenerator`, for a batch at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

import detfuse as df

from ....._types import DType, Operand
from ...stock import is_stock
from ..anchors import anchors_of
from ..parts import Size

_GENERATOR = "torchvision.models.detection.anchor_utils.DefaultBoxGenerator"

_COPIES = WeakIdKeyDictionary()
"""For a generator's tensor: its version and its copy, by device. The generator's own code needs
that tensor on the CPU, and a copy at each call would wait for the GPU."""


def makes_default_boxes(generator: Any) -> bool:
    return is_stock(generator, _GENERATOR, "forward", "_grid_default_boxes")


@df.fuse
def _default_boxes(
    shapes: Sequence[Operand],
    grids: Sequence[Size],
    spans: Sequence[Sequence[float]],
    canvas: Size,
    clips: bool,
    dtype: Any,
) -> Operand:
    """A level has its `shapes` [A, 2], as shares of the canvas, which `spans` of its cells cover.

    The arithmetic is torchvision's to the bit, since many anchors tie for an object.
    """
    column = df.arange(4)
    is_x, levels = column % 2 == 0, []
    for sides, (rows, columns), (down, across) in zip(shapes, grids, spans, strict=True):
        df.require(sides.shape[1] == 2, "a default box has a width and a height")
        y = (df.arange(rows).to(DType.FLOAT32) + 0.5) / down
        x = (df.arange(columns).to(DType.FLOAT32) + 0.5) / across
        centres = df.where(is_x, x[None, :, None, None], y[:, None, None, None]).to(dtype)
        halves = 0.5 * (sides.clamp(0, 1) if clips else sides).to(dtype)
        levels.append((centres + df.cat([-halves, halves], 1)).flatten(0, 2))
    return (df.cat(levels) * df.where(is_x, canvas[1], canvas[0]))[None]


def _on(device: torch.device, tensor: Tensor) -> Tensor:
    if tensor.device == device or torch.compiler.is_compiling():
        return tensor.to(device)
    version = 0 if tensor.is_inference() else tensor._version
    copies = _COPIES.setdefault(tensor, {})
    if device not in copies or copies[device][0] != version:
        copies[device] = version, tensor.to(device)
    return copies[device][1]


def default_boxes_of(generator: Any, images: Any, features: Sequence[Tensor]) -> Tensor:
    """As `anchors_of`, which also serves any other generator."""
    if not (makes_default_boxes(generator) and len(generator._wh_pairs) == len(features)):
        return anchors_of(generator, images, features)
    height, width = images.tensors.shape[-2:]
    grids = [(level.shape[-2], level.shape[-1]) for level in features]
    steps = generator.steps
    spans = grids if steps is None else [(height / step, width / step) for step in steps]
    shapes = [_on(features[0].device, pairs) for pairs in generator._wh_pairs]
    dtype = torch.float64 if features[0].dtype == torch.float64 else torch.float32
    return _default_boxes(shapes, grids, spans, (height, width), bool(generator.clip), dtype)
