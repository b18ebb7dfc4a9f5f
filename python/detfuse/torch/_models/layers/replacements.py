"""The kinds of replacement, which each library's file fills in with how its modules are read."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import BatchNorm2d

from detfuse.torch import _compat
from detfuse.torch._compat import FakeTensor

from ..replacement import Replacement, takes
from ..stock import first_overridden, has_hooks
from . import finishing, layouts
from .parts import Body, Layer, Pyramid, UnfusableError, promoted
from .reading import AT_A_CALL, IN_PRINCIPLE, TRAINING_ON_THE_CPU, Reader, functions_are_stock

_PLAIN = Tensor, torch.nn.Parameter, FakeTensor


def is_map(x: Any) -> bool:
    return type(x) in _PLAIN and x.ndim == 4 and x.is_floating_point() and takes(x)


class Layers(Replacement):
    """Runs a module as the part that `read` makes of it, and never calls its submodules."""

    skips: ClassVar[tuple[str, ...]] = ("forward",)
    methods_from: ClassVar[str | None] = None
    """The class from which the target inherits the methods in `skips`, if it does."""

    @classmethod
    def read(cls, reader: Reader, module: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def applies_to(cls, module: Any) -> bool:
        try:
            cls.read(IN_PRINCIPLE, module)
        except (UnfusableError, AttributeError, KeyError):  # A subclass may have other members.
            return False
        return True

    @classmethod
    def obstacle(cls, module: Any) -> str | None:
        method = first_overridden(module, cls.methods_from or cls.target, cls.skips)
        return method and f"it overrides {method}"

    def part_for(self, x: Any) -> Any:
        """The part that stands in for this module in a call on the map `x`, or None."""
        if torch.jit.is_tracing() or not is_map(x):
            return None
        if _compat.has_global_hooks() or not functions_are_stock() or self.obstacle(self):
            return None
        on_cpu = not finishing.on_gpu(x)
        try:
            return self.read(
                TRAINING_ON_THE_CPU if on_cpu and torch.is_grad_enabled() else AT_A_CALL, self
            )
        except UnfusableError:
            return None

    def forward(self, x: Any) -> Any:
        # A compiler fuses these layers itself, and a saved graph is the more portable without them.
        result = None if torch.compiler.is_compiling() else self.fused(x)
        return super().forward(x) if result is None else result

    def fused(self, x: Any) -> Any:
        """The module's result, or None to leave the call to the library."""
        part = self.part_for(x)
        return None if part is None else part.run(x)


class LoneNorm(Layers):
    summary = "the frozen norm"

    @classmethod
    def read(cls, reader: Reader, module: Any) -> Any:
        return reader.norm(module, cls.target)

    def fused(self, x: Any) -> Any:
        norm = self.part_for(x)
        if norm is None or norm[0].shape != x.shape[1:2]:
            return None
        return finishing.finish(x, norm, None, promoted(x.dtype, norm[0].dtype))


class LoneLayer(Layers):
    summary = "the convolution's bias or frozen norm, with its activation"

    @classmethod
    def read_layer(cls, reader: Reader, module: Any) -> Layer:
        raise NotImplementedError

    @classmethod
    def read(cls, reader: Reader, module: Any) -> Layer:
        layer = cls.read_layer(reader, module)
        if layer.norm is None and (layer.bias is None or layer.activation is None):
            raise UnfusableError
        return layer

    def fused(self, x: Any) -> Any:
        # A MobileNet has many layers so small that even reading them would show.
        for module in _compat.children(self).values():
            if type(module) is BatchNorm2d and (module.training or not finishing.on_gpu(x)):
                return None
        layer = self.part_for(x)
        return layer.run(x) if layer is not None and layer.pays_alone(x) else None


class LoneStem(Layers):
    summary = "the stem's frozen norm, activation and max pool"


class ResidualBlock(Layers):
    summary = "frozen norms, with their activations and the residual add"


class Backbone(Layers):
    """An FPN with what it is built on. `read` gives a `Body`, if it is one, and a `Pyramid`."""

    summary = "the whole backbone, in channels-last where cuDNN prefers it"

    def run(self, body: Body | None, pyramid: Pyramid, x: Tensor, row_major: bool) -> Any:
        raise NotImplementedError

    def fused(self, x: Any, any_layout: bool = False) -> Any:
        parts = self.part_for(x)
        if parts is None:
            return None
        body, pyramid = parts
        row_major = not any_layout and body is not None and body.changes_layout(x)
        maps = self.run(body, pyramid, x, row_major)
        if row_major:  # An extra level may have come straight from the body.
            maps.update([(name, level.contiguous()) for name, level in maps.items()])
        return maps


def features_in_any_layout(backbone: Any, images: Tensor) -> Any:
    """`backbone(images)`, for a caller that hands the maps to no user's code.

    They may then stay channels-last where the library's are row-major.
    """
    is_plain = (
        not torch.compiler.is_compiling()
        and isinstance(backbone, Backbone)
        and type(backbone).forward is Layers.forward
        and not _compat.is_compiled(backbone)
        and not has_hooks(backbone)
    )
    maps = (
        backbone.fused(images, any_layout=not layouts.may_share_gradients()) if is_plain else None
    )
    return backbone(images) if maps is None else maps
