"""The anchors of torchvision's `DefaultBoxGenerator`, for a batch at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import DType, Operand

from ...shared.rows import wide
from ...stock import is_stock
from ..anchors import anchors_of
from ..parts import Size

_GENERATOR = "torchvision.models.detection.anchor_utils.DefaultBoxGenerator"


def makes_default_boxes(generator: Any) -> bool:
    return is_stock(generator, _GENERATOR, "forward", "_grid_default_boxes")


@df.fuse
def _default_boxes(
    like: Operand,
    shapes: Sequence[Any],
    grids: Sequence[Size],
    spans: Sequence[Sequence[float]],
    canvas: Size,
    clips: bool,
) -> Operand:
    """A level has its `shapes` [A, 2], as shares of the canvas, which `spans` of its cells cover.

    The arithmetic is torchvision's to the bit, since many anchors tie for an object. The result is
    on the device of `like`, and of its type unless that is a half one.
    """
    is_x, dtype, levels = df.arange(4) % 2 == 0, wide(like).dtype, []
    for sides, (rows, columns), (down, across) in zip(shapes, grids, spans, strict=True):
        sides = df.tensor(sides, dtype=dtype) if isinstance(sides, tuple) else sides
        df.require(sides.shape[1] == 2, "a default box has a width and a height")
        y = (df.arange(rows).to(DType.FLOAT32) + 0.5) / down
        x = (df.arange(columns).to(DType.FLOAT32) + 0.5) / across
        centres = df.where(is_x, x[None, :, None, None], y[:, None, None, None]).to(dtype)
        halves = 0.5 * (sides.clamp(0, 1) if clips else sides).to(dtype)
        levels.append((centres + df.cat([-halves, halves], 1)).flatten(0, 2))
    return (df.cat(levels) * df.where(is_x, canvas[1], canvas[0]))[None]


def _shapes_in(pairs: Tensor, device: torch.device) -> Any:
    """The generator keeps them on the CPU, and a copy to a GPU would wait. Numbers do not."""
    if torch.compiler.is_compiling() or not pairs.is_cpu:
        return pairs.to(device)
    return tuple(map(tuple, np.from_dlpack(pairs).tolist()))


def default_boxes_of(generator: Any, images: Any, features: Sequence[Tensor]) -> Tensor:
    """As `anchors_of`, which also serves any other generator."""
    if not (makes_default_boxes(generator) and len(generator._wh_pairs) == len(features)):
        return anchors_of(generator, images, features)
    height, width = images.tensors.shape[-2:]
    grids = [(level.shape[-2], level.shape[-1]) for level in features]
    steps = generator.steps
    spans = grids if steps is None else [(height / step, width / step) for step in steps]
    shapes = [_shapes_in(pairs, features[0].device) for pairs in generator._wh_pairs]
    like = features[0].detach()
    return _default_boxes(like, shapes, grids, spans, (height, width), bool(generator.clip))
