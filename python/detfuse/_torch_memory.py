"""Memory from PyTorch's allocator, for python/bindings/torch_memory.cpp.

Inductor's programs make their buffers with compiled functions that skip the dispatcher: no mode
sees them, and nothing is filled when deterministic algorithms are asked for. Those functions are
private, so each has a slower twin here.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from . import errors

Sizes: TypeAlias = tuple[int, ...]


class OutOfMemoryError(errors.OutOfMemoryError, torch.OutOfMemoryError):  # type: ignore[misc]
    """Code that recovers from PyTorch's error recovers from this one too."""


def empty(shape: Sizes, strides: Sizes, dtype: Any, device: int | str) -> torch.Tensor:
    """A row-major tensor for use on the device's current stream. A storage is never filled."""
    storage = torch.UntypedStorage(math.prod(shape) * dtype.itemsize, device=torch.device(device))
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, 0, shape, strides)


def _part_of(whole: torch.Tensor, shape: Sizes, strides: Sizes, offset: int) -> torch.Tensor:
    """It shares the storage of `whole`, but is no view to autograd."""
    return whole.new_empty(0).set_(whole.untyped_storage(), offset, shape, strides)


def _compiled_functions() -> tuple[Callable[..., torch.Tensor], ...] | None:
    """None in a PyTorch that has changed them."""
    try:
        found = torch._C._dynamo.guards
        part = found._reinterpret_tensor(
            found._empty_strided_cpu((6,), (1,), torch.int8), (2,), (1,), 3
        )
        if (part.shape, part.storage_offset(), part.dtype) == ((2,), 3, torch.int8):
            return found._empty_strided_cpu, found._empty_strided_cuda, found._reinterpret_tensor
    except (AttributeError, TypeError, RuntimeError):
        pass
    return None


current_gpu = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
empty_on_cpu, empty_on_current_gpu, part_of = _compiled_functions() or (
    lambda shape, strides, dtype: empty(shape, strides, dtype, "cpu"),
    lambda shape, strides, dtype: empty(shape, strides, dtype, "cuda"),
    _part_of,
)
