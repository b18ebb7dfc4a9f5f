"""Copies from the host that do not wait for the GPU."""

from __future__ import annotations

import torch
from torch import Tensor


def uploaded(x: Tensor, device: torch.device) -> Tensor:
    """`x` on `device`. The caller may change `x` as soon as this returns."""
    if x.device.type != "cpu" or device.type != "cuda" or torch.compiler.is_compiling():
        return x.to(device)
    pinned = torch.empty(x.shape, dtype=x.dtype, device="cpu", pin_memory=True)
    return pinned.copy_(x).to(device, non_blocking=True)
