"""Which of PyTorch's tensors detfuse can take."""

from __future__ import annotations

from typing import Any

import torch

from .._types import DType

_MAX_RANK = 12
"""kMaxRank of ir/core/tensor.h."""
_DTYPES = {getattr(torch, dtype.value) for dtype in DType}


def tensor_fault(tensor: Any) -> str | None:
    """Why detfuse cannot hold a tensor like this one."""
    if tensor.dtype not in _DTYPES:
        return f"{tensor.dtype} is not supported"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "a tensor is not dense"
    if tensor.device.type not in ("cpu", "cuda") or (tensor.is_cuda and torch.version.hip):
        return f"the device {tensor.device} is not supported"
    return f"a tensor has more than {_MAX_RANK} axes" if tensor.ndim > _MAX_RANK else None
