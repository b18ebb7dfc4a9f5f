"""Runs all that follows a convolution as one fused call, which keeps little for gradients."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import kernels
from .kernels import Norm, Window


def on_gpu(x: Any) -> bool:
    """Whether to make the choices that suit a GPU. Tests replace this, to make them on the CPU."""
    return isinstance(x, Tensor) and x.is_cuda


def is_channels_last(x: Tensor) -> bool:
    return not x.is_contiguous() and x.stride(1) == 1


def is_trained(norm: Norm | None) -> bool:
    if norm is not None:
        for values in norm[:4]:
            if values is not None and values.requires_grad:
                return True
    return False


def _as_map(y: Tensor, channels_last: bool) -> Tensor:
    """For a result with no gradient. Were it a view, autograd would refuse some writes to it."""
    return y.permute(0, 3, 1, 2).detach() if channels_last else y


def finish(
    x: Tensor,
    norm: Norm | None,
    activation: str | None,
    dtype: torch.dtype,
    other: Tensor | None = None,
    other_norm: Norm | None = None,
    upsampling: str | None = None,
) -> Tensor:
    """`kernels.finish`, as a map [N, C, H, W] that is laid out as `x` is."""
    channels_last = is_channels_last(x)
    options = upsampling, activation, dtype, channels_last, on_gpu(x)
    if torch.is_grad_enabled():
        if is_trained(norm) or is_trained(other_norm):
            return _keeping_inputs(x, norm, other, other_norm, options)
        if x.requires_grad or (other is not None and other.requires_grad):
            if norm is not None and upsampling is None and activation in (None, "relu"):
                return FrozenNorm.apply(x, other, (norm, other_norm, options))
            return _keeping_inputs(x, _folded(norm), other, _folded(other_norm), options)
    return _as_map(kernels.finish(x, norm, other, other_norm, *options), channels_last)


def finish_as_row_major(x: Tensor, bias: Norm | None) -> Tensor:
    """Adds a bias, and leaves channels-last in the same pass. There must be no gradient."""
    return kernels.finish(x, bias, None, None, None, None, x.dtype, False, on_gpu(x))


def finish_and_pool(
    x: Tensor, norm: Norm | None, activation: str | None, dtype: torch.dtype, window: Window
) -> Tensor:
    if torch.is_grad_enabled() and (x.requires_grad or is_trained(norm)):
        return torch.max_pool2d(finish(x, norm, activation, dtype), *window)
    channels_last = is_channels_last(x)
    pooled = kernels.finish_and_pool(x, norm, activation, dtype, channels_last, window)
    return _as_map(pooled, channels_last)


def _folded(norm: Norm | None) -> Norm | None:
    """The same norm in new tensors, since a frozen one may be written before the backward pass.

    `DistributedDataParallel` writes every buffer at each call.
    """
    if norm is None or norm[3] is None:
        return norm
    scale, shift = kernels.folded(norm)
    return scale, shift, None, None, 0.0


def _keeping_inputs(
    x: Tensor, norm: Norm | None, other: Any, other_norm: Norm | None, options: tuple[Any, ...]
) -> Tensor:
    """With the fused function's own backward pass, for where PyTorch too keeps a norm's input or
    its result."""
    if not is_channels_last(x):
        return kernels.finish(x, norm, other, other_norm, *options)
    x, other = (None if y is None else y.permute(0, 2, 3, 1) for y in (x, other))
    return kernels.finish_permuted(x, norm, other, other_norm, *options).permute(0, 3, 1, 2)


class FrozenNorm(torch.autograd.Function):  # type: ignore[misc]
    """`finish` with a ReLU or no activation. It keeps only a ReLU's result, as PyTorch does."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, other: Any, settings: tuple[Any, ...]) -> Tensor:
        norm, other_norm, options = settings
        _, activation, _, channels_last, _ = options
        y, *scales = kernels.finish_with_scales(x, norm, other, other_norm, *options)
        y = _as_map(y, channels_last)
        ctx.save_for_backward(y if activation else None, *scales)
        wanted = ctx.needs_input_grad
        ctx.dtypes = x.dtype if wanted[0] else None, other.dtype if wanted[1] else None
        ctx.channels_last = channels_last
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        rectified, scale, other_scale = ctx.saved_tensors
        grads = kernels.gradients(
            grad, rectified, (scale, other_scale), ctx.dtypes, ctx.channels_last
        )
        if ctx.channels_last:
            grads = [None if x is None else x.permute(0, 3, 1, 2) for x in grads]
        return *grads, None
