"""Memory from PyTorch's allocator, for python/bindings/torch_memory.cpp."""

from __future__ import annotations

import functools

import torch

from . import errors
from ._types import CPU


class OutOfMemoryError(errors.OutOfMemoryError, torch.OutOfMemoryError):  # type: ignore[misc]
    """Code that recovers from PyTorch's error recovers from this one too."""


@functools.cache
def _device(number: int) -> torch.device:
    return torch.device("cpu") if number == CPU else torch.device("cuda", number)


def allocate(size: int, device: int) -> tuple[torch.UntypedStorage, int]:
    """Bytes for use on the device's current stream, and their address.

    Unlike `torch.empty`, a storage is not filled when deterministic algorithms are asked for.
    """
    storage = torch.UntypedStorage(size, device=_device(device))
    return storage, storage.data_ptr()


def tensor(
    storage: torch.UntypedStorage | None, offset: int, dtype: str, shape: list[int], device: int
) -> torch.Tensor:
    """A row-major tensor that starts `offset` elements in. An empty one needs no storage."""
    if storage is None:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=_device(device))
    result = torch.empty(0, dtype=getattr(torch, dtype), device=_device(device))
    return result.set_(storage, offset, shape)
