"""The parts of a backbone, whichever library's they are, and how they run.

One is made anew at each call, from what its modules hold then. A result that is `hidden` goes only
to other parts. Under autocast it then keeps its convolution's half type, which the next convolution
would give it anyway.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import finishing, layouts
from .finishing import finish
from .kernels import Norm, Window


class UnfusableError(Exception):
    """A module is not one that a part can stand in for."""


def promoted(first: torch.dtype, second: torch.dtype) -> torch.dtype:
    return first if first is second else torch.promote_types(first, second)


@dataclasses.dataclass(slots=True)
class Layer:
    """A convolution, and the frozen norm and the activation that may follow it."""

    convolve: Callable[[Tensor, Tensor, Any], Tensor]
    """Of a map, a weight and a bias."""
    weight: Tensor
    bias: Any
    norm: Norm | None
    promotes: bool
    """Whether the norm's result has the wider of its own type and the map's, or else the map's."""
    activation: str | None

    def then(self, activation: str | None) -> Layer:
        """Gives it an activation, which its parent applies. It must have none of its own."""
        if self.activation is not None:
            raise UnfusableError
        self.activation = activation
        return self

    def takes_bias_out(self, x: Tensor) -> bool:
        """Whether the fused call should add the bias.

        On the CPU a convolution adds it for nothing, and on any device it finds the gradient for
        less host time.
        """
        if self.norm is not None or self.bias is None or not finishing.on_gpu(x):
            return False
        return not torch.is_grad_enabled() or not (
            x.requires_grad or self.weight.requires_grad or self.bias.requires_grad
        )

    def pays_alone(self, x: Tensor) -> bool:
        """Whether it is faster than its modules, which may have a fused norm of their own."""
        if self.norm is None:
            return self.takes_bias_out(x)
        keeps_input = self.activation not in (None, "relu") and torch.is_grad_enabled()
        return finishing.on_gpu(x) or not keeps_input

    def start(self, x: Tensor) -> tuple[Tensor, Norm | None]:
        """The convolution's result, and the norm or the bias that it still lacks."""
        if self.norm is None and self.takes_bias_out(x):
            return self.convolve(x, self.weight, None), (None, self.bias, None, None, 0.0)
        return self.convolve(x, layouts.with_row_major_gradient(self.weight), self.bias), self.norm

    def result_type(self, y: Tensor, hidden: bool) -> torch.dtype:
        if not self.promotes or self.norm is None or (hidden and layouts.is_autocast(y)):
            return y.dtype
        return promoted(y.dtype, self.norm[0].dtype)

    def run(self, x: Tensor, hidden: bool = False) -> Tensor:
        y, norm = self.start(x)
        if norm is None and self.activation is None:
            return y
        return finish(y, norm, self.activation, self.result_type(y, hidden))


@dataclasses.dataclass(slots=True)
class Stem:
    layer: Layer
    window: Window

    def run(self, x: Tensor, hidden: bool = False) -> Tensor:
        layer = self.layer
        y, norm = layer.start(x)
        dtype = layer.result_type(y, hidden)
        return finishing.finish_and_pool(y, norm, layer.activation, dtype, self.window)


@dataclasses.dataclass(slots=True)
class Block:
    """A residual block. The activation of the `last` layer follows the sum."""

    layers: Sequence[Layer]
    last: Layer
    shortcut_pool: Callable[[Tensor], Tensor] | None
    shortcut: Layer | None

    def run(self, x: Tensor, hidden: bool = False) -> Tensor:
        y, last = x, self.last
        for layer in self.layers:
            y = layer.run(y, True)
        y, norm = last.start(y)
        if self.shortcut_pool is not None:
            x = self.shortcut_pool(x)
        x, other_norm = (x, None) if self.shortcut is None else self.shortcut.start(x)
        return finish(y, norm, last.activation, last.result_type(y, hidden), x, other_norm)


@dataclasses.dataclass(slots=True)
class Pyramid:
    """An FPN, without its extra levels. Lists go from the finest level to the coarsest."""

    laterals: Sequence[Layer]
    outputs: Sequence[Layer]
    upsampling: str

    def __post_init__(self) -> None:
        levels = *self.laterals, *self.outputs
        if len(self.laterals) != len(self.outputs) or any(x.activation for x in levels):
            raise UnfusableError

    def run(self, maps: Sequence[Tensor], row_major: bool = False) -> list[Tensor]:
        """The results are laid out as `maps` are, unless they must be `row_major`."""
        results, merged = [], None
        for level in reversed(range(len(maps))):
            lateral, output = self.laterals[level], self.outputs[level]
            if merged is None:
                merged = lateral.run(maps[level], True)
            else:
                y, norm = lateral.start(maps[level])
                dtype = lateral.result_type(y, True)
                merged = finish(y, norm, None, dtype, merged, None, self.upsampling)
            if row_major and output.takes_bias_out(merged):
                results.append(finishing.finish_as_row_major(*output.start(merged)))
            else:
                result = output.run(merged)
                results.append(result.contiguous() if row_major else result)
        return results[::-1]


@dataclasses.dataclass(slots=True)
class Body:
    """A whole ResNet whose maps no user's code sees, so that it may choose their layout."""

    stem: Stem
    stages: Sequence[tuple[Any, Sequence[Block]]]
    """Each with the name of its result, or None if that is not wanted."""

    def changes_layout(self, images: Tensor) -> bool:
        """Whether `run` gives channels-last maps where the library gives row-major ones."""
        row_major = images.is_contiguous() and self.stem.layer.weight.is_contiguous()
        return bool(row_major and layouts.prefers_channels_last(images))

    def run(self, images: Tensor) -> dict[Any, Tensor]:
        if self.changes_layout(images):
            images = images.contiguous(memory_format=torch.channels_last)
        x, maps = self.stem.run(images, True), {}
        for name, blocks in self.stages:
            for block in blocks:
                x = block.run(x, True)
            if name is not None:
                maps[name] = x
        return maps
