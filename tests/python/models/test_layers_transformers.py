"""`accelerate` on the convolutional parts of transformers' detectors."""

import pytest
import torch

from support.backbones import (
    accelerated,
    assert_same,
    assert_same_model,
    choose_as_on_a_gpu,
    computing_ops,
    randomised,
)

transformers = pytest.importorskip("transformers")

SMALL = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 2], "out_indices": [1, 2]}
IMAGES = torch.randn(2, 3, 38, 50, generator=torch.Generator().manual_seed(1))
POOLS = {"max_pool2d_with_indices", "avg_pool2d"}


class Maps(torch.nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone

    def forward(self, x):
        return self.backbone(x).feature_maps


def freeze(model, library):
    with torch.no_grad():
        library.replace_batch_norm(model)


def check(stock, x, left_to_pytorch):
    fused = accelerated(randomised(stock))
    assert_same_model(fused, stock, x)
    with torch.no_grad():
        assert computing_ops(lambda: fused(x)) <= left_to_pytorch
        with torch.autocast("cpu", torch.bfloat16):
            assert_same(fused(x), stock(x), 0.03)


@pytest.mark.parametrize("layer_type", ["basic", "bottleneck"])
def test_rt_detr_backbone(layer_type):
    config = transformers.RTDetrResNetConfig(layer_type=layer_type, **SMALL)
    stock = Maps(transformers.RTDetrResNetBackbone(config))
    freeze(stock, transformers.models.rt_detr.modeling_rt_detr)
    check(stock, IMAGES, POOLS)


def test_rt_detr_encoder_layer(monkeypatch):
    choose_as_on_a_gpu(monkeypatch)
    config = transformers.RTDetrConfig(encoder_hidden_dim=4)
    stock = transformers.models.rt_detr.modeling_rt_detr.RTDetrCSPRepLayer(config)
    check(stock, torch.randn(2, 8, 9, 11), {"add"})


@pytest.mark.parametrize("layer_type", ["basic", "bottleneck"])
def test_deformable_detr_backbone(layer_type):
    config = transformers.ResNetConfig(layer_type=layer_type, **SMALL)
    stock = Maps(transformers.ResNetBackbone(config))
    freeze(stock, transformers.models.deformable_detr.modeling_deformable_detr)
    check(stock, IMAGES, POOLS)


@pytest.mark.parametrize("name", ["resnet10t", "resnet26"])
def test_deformable_detr_backbone_from_timm(name):
    timm = pytest.importorskip("timm")
    stock = timm.create_model(name, features_only=True, out_indices=(1, 2))
    freeze(stock, transformers.models.deformable_detr.modeling_deformable_detr)
    check(stock, IMAGES, {*POOLS, "relu_"})  # Its stem has no class of its own.
