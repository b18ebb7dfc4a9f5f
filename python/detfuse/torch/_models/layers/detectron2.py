"""detectron2's `Conv2d`, ResNet and FPN."""

from __future__ import annotations

import copy
import functools
from typing import Any

import torch
from torch import Tensor

from .parts import Block, Body, Layer, Pyramid, Stem, UnfusableError
from .reading import Reader, child
from .replacements import Backbone, LoneLayer, LoneStem, ResidualBlock, is_map

_RESNET = "detectron2.modeling.backbone.resnet."
_FPN = "detectron2.modeling.backbone.fpn."


def _convolve(conv: Any, x: Tensor, weight: Tensor, bias: Any) -> Tensor:
    """Unlike PyTorch's module, it ignores `padding_mode`."""
    settings = conv.stride, conv.padding, conv.dilation, conv.groups
    return torch.nn.functional.conv2d(x, weight, bias, *settings)


class Conv2d(LoneLayer):
    target = "detectron2.layers.wrappers.Conv2d"

    @classmethod
    def read_layer(cls, reader: Reader, module: Any) -> Layer:
        convolve = functools.partial(_convolve, module)
        activation = reader.activation(child(module, "activation"))
        return reader.layer_of(convolve, module, child(module, "norm"), activation)


def _read_conv(reader: Reader, conv: Any, activation: str | None = None) -> Layer:
    """`activation` is the one that its parent applies."""
    return Conv2d.read_layer(reader, reader.expect(conv, Conv2d.target)).then(activation)


class BasicStem(LoneStem):
    target = _RESNET + "BasicStem"

    @classmethod
    def read(cls, reader: Reader, module: Any) -> Stem:
        return Stem(_read_conv(reader, child(module, "conv1"), "relu"), (3, 2, 1))


class BasicBlock(ResidualBlock):
    target = _RESNET + "BasicBlock"
    names: tuple[str, ...] = "conv1", "conv2"

    @classmethod
    def read(cls, reader: Reader, module: Any) -> Block:
        layers = [_read_conv(reader, child(module, name), "relu") for name in cls.names]
        shortcut = child(module, "shortcut")
        return reader.block(
            layers, None, None if shortcut is None else _read_conv(reader, shortcut)
        )


class BottleneckBlock(BasicBlock):
    target = _RESNET + "BottleneckBlock"
    names = "conv1", "conv2", "conv3"


_BLOCKS = {block.target: block.read for block in (BasicBlock, BottleneckBlock)}


def _read_body(reader: Reader, resnet: Any) -> Body:
    if reader.expect(resnet, _RESNET + "ResNet").num_classes is not None:
        raise UnfusableError
    stem = BasicStem.read(reader, reader.expect(child(resnet, "stem"), BasicStem.target))
    blocks = [reader.blocks(stage, _BLOCKS) for stage in resnet.stages]
    stages = [("stem", []), *zip(resnet.stage_names, blocks, strict=False)]
    return Body(stem, [(name if name in resnet._out_features else None, x) for name, x in stages])


class FPN(Backbone):
    target = _FPN + "FPN"
    summary = "each level's bias or frozen norm, upsampling and add, and a stock ResNet as a whole"

    @classmethod
    def read(cls, reader: Reader, module: Any) -> tuple[Body | None, Pyramid]:
        laterals, outputs = (
            [_read_conv(reader, conv) for conv in reversed(convs)]
            for convs in (module.lateral_convs, module.output_convs)
        )
        if module._fuse_type != "sum" or len(laterals) != len(module.in_features):
            raise UnfusableError
        pyramid = Pyramid(laterals, outputs, "twice")
        try:
            reader.extra_levels(child(module, "top_block"), _FPN)
            return _read_body(reader, child(module, "bottom_up")), pyramid
        except UnfusableError:
            return None, pyramid

    def run(self, body: Body | None, pyramid: Pyramid, x: Tensor, row_major: bool) -> Any:
        maps = self.bottom_up(x) if body is None else body.run(x)
        levels = [maps[name] for name in self.in_features]
        if body is None and not all(map(is_map, levels)):
            rest: Any = copy.copy(self)  # `bottom_up` must not run twice.
            rest.__dict__["bottom_up"] = lambda _: maps
            return self.library_class.forward(rest, x)  # type: ignore[attr-defined]
        results = pyramid.run(levels, row_major)
        top = child(self, "top_block")
        if top is not None:
            name = top.in_feature
            results += top(maps[name] if name in maps else results[self._out_features.index(name)])
        return dict(zip(self._out_features, results, strict=True))


REPLACEMENTS = (Conv2d, BasicStem, BasicBlock, BottleneckBlock, FPN)
