"""torchvision's ResNet, FPN and `Conv2dNormActivation`."""

from __future__ import annotations

import collections
from typing import Any

import torch

from detfuse.torch import _compat

from ..stock import first_overridden
from .parts import Block, Body, Layer, Pyramid, Stem, UnfusableError
from .reading import SEQUENTIAL, TORCHVISION_NORM, Reader, child
from .replacements import Backbone, Layers, LoneLayer, LoneNorm, LoneStem, ResidualBlock, is_map

_FPN = "torchvision.ops.feature_pyramid_network."


class FrozenNorm(LoneNorm):
    target = TORCHVISION_NORM


class ConvNormActivation(LoneLayer):
    target = "torchvision.ops.misc.Conv2dNormActivation"
    methods_from = SEQUENTIAL

    @classmethod
    def read_layer(cls, reader: Reader, module: Any) -> Layer:
        return reader.chain(list(_compat.children(module).values()))

    def forward(self, input: Any) -> Any:
        return super().forward(input)


class BasicBlock(ResidualBlock):
    target = "torchvision.models.resnet.BasicBlock"
    names: tuple[tuple[str, str], ...] = ("conv1", "bn1"), ("conv2", "bn2")

    @classmethod
    def read(cls, reader: Reader, module: Any) -> Block:
        get = _compat.children(module).get
        activation = reader.activation(child(module, "relu"))
        layers = [reader.layer(get(conv), get(norm), activation) for conv, norm in cls.names]
        return reader.downsampled_block(layers, child(module, "downsample"))


class Bottleneck(BasicBlock):
    target = "torchvision.models.resnet.Bottleneck"
    names = (*BasicBlock.names, ("conv3", "bn3"))


_BLOCKS = {block.target: block.read for block in (BasicBlock, Bottleneck)}


class ResNet(LoneStem):
    target = "torchvision.models.resnet.ResNet"
    skips = ("forward", "_forward_impl")

    @classmethod
    def read(cls, reader: Reader, module: Any) -> Stem:
        return reader.stem(*[child(module, name) for name in ("conv1", "bn1", "relu", "maxpool")])

    def fused(self, x: Any) -> Any:
        x = super().fused(x)
        if x is None:
            return None
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(torch.flatten(self.avgpool(x), 1))


class LayerGetter(LoneStem):
    target = "torchvision.models._utils.IntermediateLayerGetter"

    @classmethod
    def read(cls, reader: Reader, module: Any) -> Stem:
        names, modules = list(_compat.children(module)), list(_compat.children(module).values())
        if len(names) < 4 or any(name in module.return_layers for name in names[:3]):
            raise UnfusableError
        return reader.stem(*modules[:4])

    def fused(self, x: Any) -> Any:
        x = super().fused(x)
        if x is None:
            return None
        maps = collections.OrderedDict()
        for position, (name, module) in enumerate(list(_compat.children(self).items())[3:]):
            x = module(x) if position else x
            if name in self.return_layers:
                maps[self.return_layers[name]] = x
        return maps


def _read_body(reader: Reader, getter: Any) -> Body:
    stem = LayerGetter.read(reader, reader.expect(getter, LayerGetter.target))
    stages = []
    for position, (name, stage) in enumerate(list(_compat.children(getter).items())[3:]):
        blocks = reader.blocks(stage, _BLOCKS) if position else []
        stages.append((getter.return_layers.get(name), blocks))
    return Body(stem, stages)


def _read_level(reader: Reader, module: Any) -> Layer:
    return ConvNormActivation.read_layer(reader, reader.expect(module, ConvNormActivation.target))


class FeaturePyramid(Layers):
    target = _FPN + "FeaturePyramidNetwork"
    skips = ("forward", "get_result_from_inner_blocks", "get_result_from_layer_blocks")
    summary = "each level's bias or frozen norm, upsampling and add"

    @classmethod
    def read(cls, reader: Reader, module: Any) -> Pyramid:
        laterals, outputs = (
            [
                _read_level(reader, level)
                for level in _compat.children(_compat.children(module)[name]).values()
            ]
            for name in ("inner_blocks", "layer_blocks")
        )
        return Pyramid(laterals, outputs, "to fit")

    def fused(self, x: Any) -> Any:
        if not (isinstance(x, dict) and x):
            return None
        maps = list(x.values())
        pyramid = self.part_for(maps[0])
        if pyramid is None or len(maps) != len(pyramid.laterals) or not all(map(is_map, maps[1:])):
            return None
        return _with_extra_levels(self, pyramid.run(maps), x)


def _with_extra_levels(fpn: Any, results: list[Any], maps: dict[str, Any]) -> Any:
    names, extra = list(maps), child(fpn, "extra_blocks")
    if extra is not None:
        results, names = extra(results, list(maps.values()), names)
    return collections.OrderedDict(zip(names, results, strict=False))


class BackboneWithFPN(Backbone):
    target = "torchvision.models.detection.backbone_utils.BackboneWithFPN"

    @classmethod
    def read(cls, reader: Reader, module: Any) -> tuple[Body, Pyramid]:
        body = _read_body(reader, child(module, "body"))
        fpn = reader.expect(child(module, "fpn"), FeaturePyramid.target)
        pyramid = FeaturePyramid.read(reader, fpn)
        reader.extra_levels(child(fpn, "extra_blocks"), _FPN)
        names = {name for name, _ in body.stages if name is not None}
        if len(names) != len(pyramid.laterals) or first_overridden(
            fpn, FeaturePyramid.target, FeaturePyramid.skips
        ):
            raise UnfusableError
        return body, pyramid

    def run(self, body: Any, pyramid: Pyramid, x: Any, row_major: bool) -> Any:
        maps = body.run(x)
        results = pyramid.run(list(maps.values()), row_major)
        return _with_extra_levels(_compat.children(self)["fpn"], results, maps)


REPLACEMENTS = (
    FrozenNorm,
    ConvNormActivation,
    BasicBlock,
    Bottleneck,
    ResNet,
    LayerGetter,
    FeaturePyramid,
    BackboneWithFPN,
)
