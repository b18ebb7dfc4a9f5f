"""The ResNets of transformers' RT-DETR and Deformable DETR, and RT-DETR's convolutional encoder.

Deformable DETR's ResNet is either transformers' own or timm's.
"""

from __future__ import annotations

from typing import Any

from .parts import Block, Layer, UnfusableError
from .reading import IDENTITY, SEQUENTIAL, TRANSFORMERS_NORMS, Reader, child
from .replacements import LoneLayer, LoneNorm, ResidualBlock

_RESNET = "transformers.models.resnet.modeling_resnet.ResNet"
_RT_DETR_RESNET = "transformers.models.rt_detr.modeling_rt_detr_resnet.RTDetrResNet"
_RT_DETR = "transformers.models.rt_detr.modeling_rt_detr.RTDetr"
_SHORTCUTS = _RESNET + "ShortCut", _RT_DETR_RESNET + "ShortCut"


class RTDetrNorm(LoneNorm):
    target = TRANSFORMERS_NORMS[0]


class DeformableDetrNorm(LoneNorm):
    target = TRANSFORMERS_NORMS[1]


class ConvLayer(LoneLayer):
    target = _RESNET + "ConvLayer"
    names = "convolution", "normalization"

    @classmethod
    def read_layer(cls, reader: Reader, module: Any) -> Layer:
        conv, norm = cls.names
        activation = reader.activation(child(module, "activation"))
        return reader.layer(child(module, conv), child(module, norm), activation)


class RTDetrConvLayer(ConvLayer):
    target = _RT_DETR_RESNET + "ConvLayer"


class RTDetrConvNormLayer(ConvLayer):
    target = _RT_DETR + "ConvNormLayer"
    names = "conv", "norm"


class BasicLayer(ResidualBlock):
    target = _RESNET + "BasicLayer"

    @classmethod
    def read(cls, reader: Reader, module: Any) -> Block:
        layers = [
            ConvLayer.read_layer(reader, reader.expect(x, ConvLayer.target, RTDetrConvLayer.target))
            for x in reader.items(child(module, "layer"))
        ]
        if layers:
            layers[-1].then(reader.activation(child(module, "activation")))
        shortcut = child(module, "shortcut")
        is_chain = reader.kind(shortcut) == SEQUENTIAL
        pool, rest = reader.shortcut(reader.items(shortcut) if is_chain else [shortcut])
        if not rest:
            return reader.block(layers, pool, None)
        if len(rest) > 1:
            raise UnfusableError
        projection = ConvLayer.read_layer(reader, reader.expect(rest[0], *_SHORTCUTS))
        return reader.block(layers, pool, projection)


class BottleNeckLayer(BasicLayer):
    target = _RESNET + "BottleNeckLayer"


class RTDetrBasicLayer(BasicLayer):
    target = _RT_DETR_RESNET + "BasicLayer"


class RTDetrBottleNeckLayer(BasicLayer):
    target = _RT_DETR_RESNET + "BottleNeckLayer"


class RTDetrRepVggBlock(ResidualBlock):
    target = _RT_DETR + "RepVggBlock"

    @classmethod
    def read(cls, reader: Reader, module: Any) -> Block:
        kind = RTDetrConvNormLayer
        first, second = (
            kind.read_layer(reader, reader.expect(child(module, name), kind.target))
            for name in ("conv1", "conv2")
        )
        if first.promotes != second.promotes:  # This sum is not in place, so it takes either type.
            raise UnfusableError
        activation = reader.activation(child(module, "activation"))
        return reader.block([first.then(activation)], None, second)


class TimmBasicBlock(ResidualBlock):
    target = "timm.models.resnet.BasicBlock"
    names: tuple[tuple[str, ...], ...] = ("conv1", "bn1", "act1"), ("conv2", "bn2", "act2")

    @classmethod
    def read(cls, reader: Reader, module: Any) -> Block:
        for name in ("drop_block", "aa", "se", "drop_path"):
            if (option := child(module, name)) is not None:
                reader.expect(option, IDENTITY)
        layers = [reader.chain([child(module, name) for name in names]) for names in cls.names]
        return reader.downsampled_block(layers, child(module, "downsample"))


class TimmBottleneck(TimmBasicBlock):
    target = "timm.models.resnet.Bottleneck"
    names = (*TimmBasicBlock.names, ("conv3", "bn3", "act3"))


REPLACEMENTS = (
    RTDetrNorm,
    DeformableDetrNorm,
    ConvLayer,
    RTDetrConvLayer,
    RTDetrConvNormLayer,
    BasicLayer,
    BottleNeckLayer,
    RTDetrBasicLayer,
    RTDetrBottleNeckLayer,
    RTDetrRepVggBlock,
    TimmBasicBlock,
    TimmBottleneck,
)
