"""Where a backbone runs in channels-last of its own accord."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from detfuse.torch import _compat


def is_autocast(x: Tensor) -> bool:
    return bool(torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu"))


@functools.cache
def _generation(device: int) -> int:
    return int(torch.cuda.get_device_capability(device)[0])


def _allows_tf32() -> bool:
    return _compat.tf32_setting(torch.backends.cudnn) in ("tf32", True)


def prefers_channels_last(images: Tensor) -> bool:
    """Whether cuDNN convolves them on tensor cores, for which it transposes any other layout."""
    if not (images.is_cuda and torch.cuda.is_available() and torch.backends.cudnn.enabled):
        return False
    generation = _generation(images.get_device())
    if images.dtype != torch.float32:
        return images.dtype != torch.float64 and generation >= 7
    return generation >= 7 if is_autocast(images) else generation >= 8 and _allows_tf32()


def may_share_gradients() -> bool:
    """Whether `DistributedDataParallel` may see the gradients of this call.

    It warns of a 1 x 1 weight's if that comes from channels-last maps, though only the strides of
    its axes of length 1 differ.
    """
    distributed = torch.distributed
    return bool(
        torch.is_grad_enabled() and distributed.is_available() and distributed.is_initialized()
    )


def with_row_major_gradient(weight: Tensor) -> Tensor:
    """See `may_share_gradients`. A gradient that has been flat gets its strides anew."""
    if may_share_gradients() and weight.stride()[1:] == (1, 1, 1):
        return weight.flatten().view(weight.shape)
    return weight
