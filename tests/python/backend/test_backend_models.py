"""Whole models under `torch.compile(backend="detfuse")`, against eager mode, at changing sizes."""

import copy

import pytest
import torch
import torchvision
from torch import nn
from torch.utils._pytree import tree_leaves

from support.compiled import compile_logged, left_ops, regions


def convolution(inputs, outputs, size, stride=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU(inplace=True))


class YoloBlock(nn.Module):
    """A split with a bottleneck, a pooling pyramid, an upsampling neck and a decoded head."""

    def __init__(self):
        super().__init__()
        self.stem, self.bottleneck = convolution(3, 8, 3, 2), convolution(4, 4, 3)
        self.down, self.pool = convolution(12, 4, 3, 2), nn.MaxPool2d(5, 1, 2)
        self.up, self.head = nn.Upsample(scale_factor=2), nn.Conv2d(20, 18, 1)

    def forward(self, x):
        a, b = self.stem(x).chunk(2, 1)
        fine = torch.cat([a, b, b + self.bottleneck(b)], 1)
        coarse = self.down(fine)
        pyramid = torch.cat([coarse, self.pool(coarse)], 1)
        bins, classes = self.head(torch.cat([self.up(pyramid), fine], 1)).flatten(2).split(16, 1)
        steps = torch.arange(4, dtype=x.dtype)[:, None]
        return (bins.unflatten(1, (4, 4)).softmax(2) * steps).sum(2), classes.sigmoid()


def resnet_stem():
    """ResNet-18 up to its first block that changes the size."""
    full = torchvision.models.resnet18()
    return nn.Sequential(*list(full.children())[:4], full.layer2[0], full.avgpool)


class RetinaNet(nn.Module):
    """It gives its losses in training, and else its detections."""

    def __init__(self):
        super().__init__()
        # Its own resize would bring all images to one size.
        self.model = torchvision.models.detection.retinanet_resnet50_fpn(
            weights_backbone=None, num_classes=3, score_thresh=0.0
        )
        self.model.transform.resize = lambda image, target: (image, target)

    def forward(self, x):
        target = {"boxes": x.new_tensor([[4, 6, 40, 50]]), "labels": torch.tensor([1])}
        return self.model(list(x), [target] * len(x))


class RtDetr(nn.Module):
    def __init__(self, small=False):
        super().__init__()
        transformers = pytest.importorskip("transformers")
        options = {}
        if small:
            backbone = transformers.RTDetrResNetConfig(
                embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic", out_indices=[1]
            )
            options = {
                "backbone_config": backbone, "encoder_in_channels": [8], "feat_strides": [4],
                "encode_proj_layers": [0], "decoder_in_channels": [16], "num_feature_levels": 1,
                "encoder_hidden_dim": 16, "d_model": 16, "encoder_ffn_dim": 16,
                "decoder_ffn_dim": 16, "encoder_attention_heads": 2, "decoder_attention_heads": 2,
                "decoder_layers": 1,
            }  # fmt: skip
        config = transformers.RTDetrConfig(num_queries=10, num_labels=3, **options)
        self.model = transformers.RTDetrForObjectDetection(config)

    def forward(self, x):
        outputs = self.model(x)
        return outputs.logits, outputs.pred_boxes


def step(model, x):
    """The results, and the gradients of the parameters."""
    results = model(x)
    floats = [y for y in tree_leaves(results) if y.requires_grad]
    if not floats:
        return results, []
    loss = sum((y * torch.linspace(-1, 2, y.numel()).view(y.shape)).sum() for y in floats)
    return results, torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)


def assert_near(got, wanted, tolerance):
    """Within a share of the largest element of all, since some gradients are only rounding."""
    scale = max(float(x.detach().abs().max()) for x in tree_leaves(wanted) if x.numel())
    torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance * min(scale, 1e3))


def check_model(make, sizes, training, dynamic, dtype=torch.float64):
    """Deep nets with random weights magnify rounding, so most are compared in float64."""
    eager = make().to(dtype).train(training)
    for name, tensor in eager.state_dict().items():
        # Layers that start at zero would hide those before them.
        if name.endswith("running_mean") or (tensor.is_floating_point() and not tensor.any()):
            tensor.normal_(0, 0.02)
    ours = copy.deepcopy(eager)
    compiled, log = compile_logged(ours, dynamic=dynamic, fullgraph=False)
    tolerance = 1e-6 if dtype == torch.float64 else 1e-4
    for size in sizes:
        x = torch.rand(2, 3, *size, dtype=dtype)
        with torch.set_grad_enabled(training):
            got, wanted = step(compiled, x), step(eager, x)
        assert_near(got[0], wanted[0], tolerance)
        if training:
            assert_near(got[1], wanted[1], tolerance)
        torch.testing.assert_close(ours.state_dict(), eager.state_dict())
    assert [region.fallback for region in regions(log) if region.fallback] == []
    assert any("rsqrt" in region.ops for region in regions(log))
    assert not [op for op in left_ops(log) if "grid_sampler" in op or "batch_norm" in op]


@pytest.mark.parametrize(
    ("make", "training", "dynamic"),
    [(YoloBlock, True, True), (resnet_stem, False, True)],
)
def test_a_small_model(make, training, dynamic):
    check_model(make, [(16, 24), (32, 20)], training, dynamic, torch.float32)


def test_a_small_rt_detr():
    check_model(lambda: RtDetr(small=True), [(32, 32)], training=False, dynamic=None)


@pytest.mark.parametrize("dynamic", [None, True], ids=["automatic", "dynamic"])
@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("make", [YoloBlock, torchvision.models.resnet18, RetinaNet, RtDetr])
def test_a_whole_model(make, training, dynamic, thorough):
    check_model(make, [(64, 96), (128, 160)], training, dynamic)
