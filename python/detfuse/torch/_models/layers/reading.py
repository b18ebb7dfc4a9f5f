"""Reads PyTorch's and the libraries' modules as the parts that can stand in for them.

This runs for some 150 modules at each call of a ResNet-50. So it goes to their dicts, past
`Module.__getattr__`, and remembers what it has found out about each class.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch.nn import functional

from detfuse.torch import _compat

from ..stock import name_of
from .kernels import Norm, Window
from .parts import Block, Layer, Stem, UnfusableError

CONV = "torch.nn.modules.conv.Conv2d"
IDENTITY = "torch.nn.modules.linear.Identity"
SEQUENTIAL = "torch.nn.modules.container.Sequential"
_BATCH_NORM = "torch.nn.modules.batchnorm.BatchNorm2d"

TORCHVISION_NORM = "torchvision.ops.misc.FrozenBatchNorm2d"
TRANSFORMERS_NORMS = (
    "transformers.models.rt_detr.modeling_rt_detr.RTDetrFrozenBatchNorm2d",
    "transformers.models.deformable_detr.modeling_deformable_detr.DeformableDetrFrozenBatchNorm2d",
)
_PROMOTES = {
    _BATCH_NORM: False,
    "detectron2.layers.batch_norm.FrozenBatchNorm2d": False,
    TORCHVISION_NORM: True,
    **dict.fromkeys(TRANSFORMERS_NORMS, True),
}
"""The norms, each with its `Layer.promotes`."""
_TRANSFORMERS_EPS = 1e-5

_ACTIVATIONS = {
    IDENTITY: None,
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.ReLU6": "relu6",
    "torch.nn.modules.activation.Hardswish": "hardswish",
    "torch.nn.modules.activation.SiLU": "silu",
    "transformers.activations.SiLUActivation": "silu",
}

_WINDOWS: tuple[Window, ...] = (3, 2, 1), (3, 2, 0), (2, 2, 0)
"""The max pools that are fused into a stem."""

_AFFINE = operator.itemgetter("weight", "bias")
_STATISTICS = operator.itemgetter("running_mean", "running_var")
_FUNCTIONS = operator.attrgetter(
    "batch_norm", "hardswish", "hardtanh", "interpolate", "max_pool2d", "relu", "relu_", "silu"
)


def _is_written_in(function: Any, homes: Sequence[str]) -> bool:
    return getattr(function, "__module__", None) in homes and not hasattr(function, "__wrapped__")


@functools.lru_cache(maxsize=8)
def _are_pytorchs(functions: tuple[Any, ...]) -> bool:
    return all(_is_written_in(x, ("torch", "torch.nn.functional")) for x in functions)


def functions_are_stock() -> bool:
    """Whether nothing has been assigned to those of `torch.nn.functional` that are skipped."""
    return _are_pytorchs(_FUNCTIONS(functional))


_CLASSES: dict[type, tuple[str | None, Any, Any]] = {}
"""For each: its name if its `forward` is its library's, the library's class, and that `forward`."""


def _look_at(cls: type) -> tuple[str | None, Any, Any]:
    library = vars(cls).get("library_class", cls)
    forward = getattr(library, "forward", None)
    is_own = _is_written_in(forward, [base.__module__ for base in library.__mro__])
    if len(_CLASSES) > 1024:  # A program may make classes without end.
        _CLASSES.clear()
    found = _CLASSES[cls] = name_of(library) if is_own else None, library, forward
    return found


def child(module: Any, name: str) -> Any:
    """The attribute, which is usually a submodule, or None."""
    found = _compat.children(module).get(name)
    return module.__dict__.get(name) if found is None else found


def weight_and_bias(module: Any, home: dict[str, Any]) -> tuple[Any, Any]:
    try:
        return _AFFINE(home)
    except KeyError:  # As in a replica of `DataParallel`.
        return module.weight, module.bias


class Reader:
    """Its methods raise `UnfusableError`.

    One that is not `strict` overlooks what comes and goes: hooks, and training mode.
    """

    def __init__(self, strict: bool, takes_batch_norm: bool = True) -> None:
        self.strict = strict
        self.takes_batch_norm = takes_batch_norm

    def kind(self, module: Any) -> str:
        """The name of its class, if a call would run just the `forward` of that class."""
        name, library, forward = _CLASSES.get(type(module)) or _look_at(type(module))
        if getattr(library, "forward", None) is not forward:
            name = _look_at(type(module))[0]
        if name is None:
            raise UnfusableError
        if self.strict and _compat.has_own_call(module):
            raise UnfusableError
        return name

    def expect(self, module: Any, *kinds: str) -> Any:
        if self.kind(module) not in kinds:
            raise UnfusableError
        return module

    def items(self, sequential: Any) -> list[Any]:
        return list(_compat.children(self.expect(sequential, SEQUENTIAL)).values())

    def norm(self, module: Any, kind: str) -> Norm:
        if kind not in _PROMOTES:
            raise UnfusableError
        state = module.__dict__
        buffers = _compat.own_buffers(module)
        try:
            mean, variance = _STATISTICS(buffers)
        except KeyError:
            mean, variance = module.running_mean, module.running_var
        if kind != _BATCH_NORM:
            eps = _TRANSFORMERS_EPS if kind in TRANSFORMERS_NORMS else state["eps"]
            return *weight_and_bias(module, buffers), mean, variance, eps
        if not self.takes_batch_norm or (self.strict and state["training"]):
            raise UnfusableError
        if mean is None or variance is None:
            raise UnfusableError
        return (
            *weight_and_bias(module, _compat.own_parameters(module)),
            mean,
            variance,
            state["eps"],
        )

    def activation(self, module: Any) -> str | None:
        if module is None:
            return None
        if module is functional.relu or module is functional.relu_:
            return "relu"
        kind = self.kind(module)
        if kind not in _ACTIVATIONS:
            raise UnfusableError
        name = _ACTIVATIONS[kind]
        if name == "relu6" and (module.min_val, module.max_val) != (0, 6):
            raise UnfusableError
        return name

    def layer(self, conv: Any, norm: Any, activation: str | None) -> Layer:
        if self.kind(conv) != CONV:
            raise UnfusableError
        convolve = _compat.convolution_of(conv)
        if getattr(convolve, "__module__", None) != "torch.nn.modules.conv":
            raise UnfusableError
        return self.layer_of(convolve, conv, norm, activation)

    def layer_of(
        self, convolve: Callable[..., Any], conv: Any, norm: Any, activation: str | None
    ) -> Layer:
        weight, bias = weight_and_bias(conv, _compat.own_parameters(conv))
        if norm is None:
            return Layer(convolve, weight, bias, None, False, activation)
        kind = self.kind(norm)
        return Layer(convolve, weight, bias, self.norm(norm, kind), _PROMOTES[kind], activation)

    def chain(self, modules: Sequence[Any]) -> Layer:
        """A convolution, then perhaps a norm, then perhaps an activation."""
        if len(modules) == 3:
            return self.layer(modules[0], modules[1], self.activation(modules[2]))
        if len(modules) == 2 and self.kind(modules[1]) in _PROMOTES:
            return self.layer(modules[0], modules[1], None)
        if len(modules) == 2:
            return self.layer(modules[0], None, self.activation(modules[1]))
        if len(modules) == 1:
            return self.layer(modules[0], None, None)
        raise UnfusableError

    def stem(self, conv: Any, norm: Any, activation: Any, pool: Any) -> Stem:
        self.expect(pool, "torch.nn.modules.pooling.MaxPool2d")
        window = pool.kernel_size, pool.stride, pool.padding
        if window not in _WINDOWS or pool.dilation != 1 or pool.ceil_mode or pool.return_indices:
            raise UnfusableError
        return Stem(self.layer(conv, norm, self.activation(activation)), window)

    def shortcut(self, modules: list[Any]) -> tuple[Any, list[Any]]:
        """The average pool that a shortcut may start with, and its other modules that do work."""
        modules = [module for module in modules if self.kind(module) != IDENTITY]
        if modules and self.kind(modules[0]) == "torch.nn.modules.pooling.AvgPool2d":
            return modules[0].forward, modules[1:]
        return None, modules

    def downsampled_block(self, layers: list[Layer], downsample: Any) -> Block:
        """One whose shortcut is None or a `Sequential`."""
        if downsample is None:
            return self.block(layers, None, None)
        pool, rest = self.shortcut(self.items(downsample))
        return self.block(layers, pool, self.chain(rest))

    def blocks(self, stage: Any, readers: dict[str, Callable[..., Block]]) -> list[Block]:
        """`readers` has a function for each kind of block."""
        blocks = []
        for module in self.items(stage):
            read = readers.get(self.kind(module))
            if read is None:
                raise UnfusableError
            blocks.append(read(self, module))
        return blocks

    def extra_levels(self, module: Any, home: str) -> None:
        """Accepts what follows an FPN if no user's code runs in it. Libraries share these names."""
        if module is not None:
            self.expect(module, home + "LastLevelMaxPool", home + "LastLevelP6P7")
            for conv in _compat.children(module).values():
                self.layer(conv, None, None)

    @staticmethod
    def block(layers: list[Layer], pool: Any, shortcut: Layer | None) -> Block:
        if not layers or (shortcut is not None and shortcut.activation is not None):
            raise UnfusableError
        for layer in layers:
            if layer.norm is None:
                raise UnfusableError
        return Block(layers[:-1], layers[-1], pool, shortcut)


AT_A_CALL = Reader(strict=True)
TRAINING_ON_THE_CPU = Reader(strict=True, takes_batch_norm=False)
"""There, PyTorch's backward pass of `BatchNorm2d` is the faster."""
IN_PRINCIPLE = Reader(strict=False)
