"""`accelerate` on detectron2's backbones and layers. This runs in detectron2's environment."""

import pytest
import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from detectron2.modeling.backbone import fpn, resnet

from detfuse.torch._models.layers import features_in_any_layout
from support.backbones import (
    accelerated,
    assert_same,
    assert_same_model,
    choose_as_on_a_gpu,
    computing_ops,
    randomised,
    saved_bytes,
    seen_by_hook,
)

IMAGES = torch.randn(2, 3, 64, 96, generator=torch.Generator().manual_seed(1))


@pytest.fixture(params=[False, True], ids=["as on the CPU", "as on a GPU"])
def on_gpu(request, monkeypatch):
    if request.param:
        choose_as_on_a_gpu(monkeypatch)
    return request.param


def backbone(top=None, fpn_norm="", **options):
    norm = {"norm": "FrozenBN"}
    stages = [
        [
            resnet.BottleneckBlock(8, 16, bottleneck_channels=4, **norm),
            resnet.BasicBlock(16, 16, **norm),
        ],
        [resnet.BottleneckBlock(16, 24, bottleneck_channels=4, stride=2, **norm)],
        [resnet.BasicBlock(24, 32, stride=2, **norm)],
    ]
    names = ["res2", "res3", "res4"]
    body = resnet.ResNet(resnet.BasicStem(3, 8, **norm), stages, out_features=names)
    return randomised(fpn.FPN(body, names, 8, fpn_norm, top, **options))


def pooled():
    top = fpn.LastLevelMaxPool()
    top.in_feature = "p4"
    return backbone(top)


@pytest.mark.parametrize(
    "build", [pooled, lambda: backbone(fpn.LastLevelP6P7(32, 8, "res4"), "FrozenBN")]
)
def test_backbone(on_gpu, build):
    stock = build()
    fused = accelerated(stock)
    assert_same_model(fused, stock, IMAGES)
    assert saved_bytes(fused, IMAGES) <= saved_bytes(stock, IMAGES)
    with torch.no_grad():
        assert features_in_any_layout(fused, IMAGES)["p2"].is_contiguous() != on_gpu
        assert computing_ops(lambda: fused(IMAGES)) <= {"max_pool2d_with_indices", "relu", "clone"}
        with torch.autocast("cpu", torch.bfloat16):
            assert_same(fused(IMAGES), stock(IMAGES), 0.05)


@torch.no_grad()
def test_hooks_see_what_they_saw(on_gpu):
    stock = pooled()
    fused = accelerated(stock)
    for name, _ in stock.named_modules():
        assert_same(seen_by_hook(fused, name, IMAGES), seen_by_hook(stock, name, IMAGES))


@torch.no_grad()
def test_what_the_fpn_leaves_to_the_library():
    class Marked(torch.Tensor):
        pass

    stock = backbone(fuse_type="avg")
    assert_same(accelerated(stock)(IMAGES), stock(IMAGES))
    stock, calls = pooled(), []

    def mark(_, __, maps):
        calls.append(1)
        return {name: x.as_subclass(Marked) for name, x in maps.items()}

    stock.bottom_up.register_forward_hook(mark)
    found = accelerated(stock)(IMAGES)
    assert (len(calls), type(found["p2"])) == (1, Marked)
    assert_same(found, stock(IMAGES))


@pytest.mark.parametrize("norm", [None, FrozenBatchNorm2d(4), torch.nn.GroupNorm(2, 4)])
@pytest.mark.parametrize("activation", [torch.nn.ReLU(), torch.nn.functional.relu, torch.tanh])
def test_conv2d(on_gpu, norm, activation):
    stock = Conv2d(3, 4, 3, padding=1, padding_mode="reflect", norm=norm, activation=activation)
    assert_same_model(accelerated(randomised(stock)), stock, IMAGES)
