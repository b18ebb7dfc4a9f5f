"""The anchors of torchvision's generators, for a batch at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..shared.anchors import grid_anchors
from ..stock import is_stock

_GENERATOR = "torchvision.models.detection.anchor_utils.AnchorGenerator"


def is_stock_generator(generator: Any) -> bool:
    return is_stock(generator, _GENERATOR, "forward", "grid_anchors", "set_cell_anchors")


def anchors_of(generator: Any, images: Any, features: Sequence[Tensor]) -> Tensor:
    """[1, N, 4] if all images share them, or else [B, N, 4]. They are never of a half type."""
    dtype = torch.float64 if features[0].dtype == torch.float64 else torch.float32
    if not (is_stock_generator(generator) and len(generator.cell_anchors) == len(features)):
        return torch.stack(generator(images, list(features))).to(dtype)
    cells, device = generator.cell_anchors, features[0].device
    if any(x.dtype != dtype or x.device != device for x in cells):
        cells = [x.to(device, dtype) for x in cells]
        if not torch.compiler.is_compiling():
            generator.cell_anchors = cells  # As torchvision does, so that they move only once.
    height, width = images.tensors.shape[-2:]
    grids = [(level.shape[-2], level.shape[-1]) for level in features]
    return grid_anchors(cells, grids, [(height // rows, width // cols) for rows, cols in grids])
