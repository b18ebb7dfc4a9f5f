"""Memory from PyTorch's allocator, for python/bindings/cuda/torch_memory.cpp.

Inductor's programs make their buffers with compiled functions that skip the dispatcher: no mode
sees them, and nothing is filled when deterministic algorithms are asked for. Those functions are
private, so each has a slower twin here.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch

from detfuse import errors

from . import _compat

Sizes: TypeAlias = tuple[int, ...]


class OutOfMemoryError(errors.OutOfMemoryError, torch.OutOfMemoryError):  # type: ignore[misc]
    """Code that recovers from PyTorch's error recovers from this one too."""

    __module__ = "detfuse._torch_memory"  # For pickles: see `detfuse._pickling`.


def empty(shape: Sizes, strides: Sizes, dtype: Any, device: int | str) -> torch.Tensor:
    """A row-major tensor for use on the device's current stream. A storage is never filled."""
    storage = torch.UntypedStorage(math.prod(shape) * dtype.itemsize, device=torch.device(device))
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, 0, shape, strides)


def _part_of(whole: torch.Tensor, shape: Sizes, strides: Sizes, offset: int) -> torch.Tensor:
    """It shares the storage of `whole`, but is no view to autograd."""
    return whole.new_empty(0).set_(whole.untyped_storage(), offset, shape, strides)


def fastest_functions() -> tuple[Callable[..., torch.Tensor], ...]:
    """`empty` for the CPU and for the current GPU, and `_part_of`."""
    slower = partial(empty, device="cpu"), partial(empty, device="cuda"), _part_of
    return _compat.fast_allocators() or slower


current_gpu = _compat.current_gpu
empty_on_cpu, empty_on_current_gpu, part_of = fastest_functions()
