"""`accelerate` on backbones and heads, against the libraries' own modules."""

import pickle

import pytest
import torch
from torch import nn
from torchvision.models import resnet
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.ops import Conv2dNormActivation, FrozenBatchNorm2d
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

import detfuse as df
import detfuse.torch
from detfuse.torch._models.layers import features_in_any_layout, kernels
from support.backbones import (
    accelerated,
    assert_same,
    assert_same_model,
    choose_as_on_a_gpu,
    computing_ops,
    randomised,
    results_and_gradients,
    saved_bytes,
    seen_by_hook,
)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    choose_as_on_a_gpu(monkeypatch)


def block(kind=resnet.Bottleneck, norm=FrozenBatchNorm2d, inputs=8, outputs=16, stride=2):
    downsample = None
    if inputs != outputs:
        downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), norm(outputs))
    return kind(inputs, outputs // kind.expansion, stride, downsample, norm_layer=norm)


def backbone(norm=FrozenBatchNorm2d, **options):
    body = nn.Sequential()
    body.conv1, body.bn1 = nn.Conv2d(3, 8, 7, 2, 3, bias=False), norm(8)
    body.relu, body.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    body.layer1 = nn.Sequential(
        block(norm=norm, stride=1), block(resnet.BasicBlock, norm, 16, 16, 1)
    )
    body.layer2 = nn.Sequential(block(norm=norm, inputs=16, outputs=24))
    body.layer3 = nn.Sequential(block(resnet.BasicBlock, norm, 24, 32))
    names = {"layer1": "0", "layer2": "1", "layer3": "2"}
    return randomised(BackboneWithFPN(body, names, [16, 24, 32], 8, **options))


def maps(channels=3, channels_last=False):
    x = torch.randn(2, channels, 38, 50, generator=torch.Generator().manual_seed(1))
    return x.contiguous(memory_format=torch.channels_last) if channels_last else x


@pytest.mark.parametrize("channels_last", [False, True])
def test_backbone(channels_last):
    stock, x = backbone(), maps(3, channels_last)
    fused = accelerated(stock)
    assert_same_model(fused, stock, x)
    assert saved_bytes(fused, x) <= saved_bytes(stock, x)
    with torch.no_grad():
        assert computing_ops(lambda: fused(x)) == {"max_pool2d_with_indices"}  # The extra level.


@pytest.mark.parametrize("extra", [None, LastLevelP6P7(32, 8)], ids=["pool", "p6p7"])
def test_backbone_hides_its_layout(as_on_a_gpu, extra):
    stock, x = backbone(extra_blocks=extra), maps()
    fused = accelerated(stock)
    assert_same_model(fused, stock, x)
    assert saved_bytes(fused, x) <= saved_bytes(stock, x)
    with torch.no_grad():
        found = features_in_any_layout(fused, x)
        assert all(y.is_contiguous(memory_format=torch.channels_last) for y in found.values())
        assert_same([y.contiguous() for y in found.values()], list(stock(x).values()))
        fused.register_forward_hook(lambda *_: None)
        assert_same(features_in_any_layout(fused, x), stock(x))


def test_hooks_see_what_they_saw(as_on_a_gpu):
    stock, x = backbone(), maps()
    fused = accelerated(stock)
    for name, _ in stock.named_modules():
        assert_same(seen_by_hook(fused, name, x), seen_by_hook(stock, name, x))


def test_a_hook_for_all_modules_sees_them_all():
    stock, seen = backbone(), []
    with nn.modules.module.register_module_forward_hook(lambda *_: seen.append(1)):
        stock(maps())
        calls = len(seen)
        accelerated(stock)(maps())
    assert len(seen) == 2 * calls


@pytest.mark.parametrize(
    "change",
    [
        lambda m, _: m.bn2.weight.data.mul_(2),
        lambda m, _: setattr(m.bn2, "eps", 0.5),
        lambda m, _: setattr(m.bn2, "weight", nn.Parameter(m.bn2.weight * 2)),
        lambda m, _: setattr(m, "bn2", nn.GroupNorm(2, 4)),
        lambda m, _: setattr(m, "relu", nn.Tanh()),
        lambda m, _: setattr(m.conv2, "padding_mode", "reflect"),
        lambda m, _: setattr(m.bn3, "forward", torch.sin),
        lambda m, _: m.downsample.append(nn.ReLU()),
        lambda m, _: nn.utils.parametrize.register_parametrization(m.conv1, "weight", nn.Tanh()),
        lambda _, patch: patch.setattr(nn.ReLU, "forward", lambda _, x: x.sin()),
        lambda _, patch: patch.setattr(FrozenBatchNorm2d, "forward", lambda _, x: x.sin()),
        lambda _, patch: patch.setattr(nn.functional, "relu", lambda x, inplace: x.sin()),
    ],
)
@torch.no_grad()
def test_a_later_change_takes_effect(change, monkeypatch):
    stock, x = randomised(block()), maps(8)
    fused = accelerated(stock)
    before = fused(x)
    change(stock, monkeypatch)
    change(fused, monkeypatch)
    assert not torch.allclose(stock(x), before, atol=1e-3)
    assert_same(fused(x), stock(x))


def test_batch_norm_follows_its_mode(as_on_a_gpu):
    stock, x = randomised(block(norm=nn.BatchNorm2d)), maps(8)
    fused = accelerated(stock)
    assert computing_ops(lambda: fused(x)) == set()
    assert_same_model(fused, stock, x)
    assert saved_bytes(fused, x) <= saved_bytes(stock, x)
    for model in (stock, fused):
        model.bn2.train()
    assert_same_model(fused, stock, x)
    assert_same(fused.state_dict(), stock.state_dict())


def test_second_order_gradients():
    stock = randomised(block())

    def penalty_gradients(model):
        x = maps(8).requires_grad_()
        (slope,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *model.parameters()])

    assert_same(penalty_gradients(accelerated(stock)), penalty_gradients(stock))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("activation", [None, nn.ReLU6])
def test_writes_before_the_backward_pass(as_on_a_gpu, activation, channels_last):
    """To a result, and to a frozen norm's buffers, as `DistributedDataParallel` makes them."""
    stock = Conv2dNormActivation(8, 4, norm_layer=FrozenBatchNorm2d, activation_layer=activation)

    def gradients(model):
        x, gain = maps(8, channels_last).requires_grad_(), torch.ones(1, requires_grad=True)
        with torch.no_grad():
            constant = model(x)
        loss = model(x).mul_(2).sum() + constant.mul_(gain).sum()
        model[1].weight.add_(1)
        return torch.autograd.grad(loss, [x, gain])

    fused = accelerated(randomised(stock))
    assert_same(gradients(fused), gradients(stock))


@pytest.mark.parametrize(
    ("norm", "activation"),
    [
        (None, nn.ReLU),
        (FrozenBatchNorm2d, nn.Hardswish),
        (lambda channels: nn.BatchNorm2d(channels, affine=False), nn.SiLU),
    ],
)
def test_conv_norm_activation(as_on_a_gpu, norm, activation):
    stock = randomised(Conv2dNormActivation(8, 4, norm_layer=norm, activation_layer=activation))
    fused, x = accelerated(stock), maps(8, channels_last=True)
    assert_same_model(fused, stock, x)
    assert saved_bytes(fused, x) <= saved_bytes(stock, x)
    with torch.no_grad():
        assert computing_ops(lambda: fused(input=x)) == set()
        assert_same(fused(x[:0]), stock(x[:0]))


def test_autocast_gives_the_same_types(as_on_a_gpu):
    stock = backbone()
    fused = accelerated(stock)
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        assert_same(fused(maps()), stock(maps()), 0.03)
        # Where each block's result is seen, there is no more rounding than in torchvision.
        assert_same(fused.body(maps()), stock.body(maps()), 0)


def test_gradients_have_the_strides_that_ddp_expects(as_on_a_gpu, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    fused = accelerated(backbone())
    found = features_in_any_layout(fused, maps()).values()
    assert all(y.is_contiguous() for y in found)  # For the sake of the heads' weights.
    sum(y.sum() for y in found).backward()
    assert all(p.grad.stride() == p.stride() for p in fused.parameters())


def test_lone_norm_and_classifier():
    norm = randomised(FrozenBatchNorm2d(8))
    fused, x = accelerated(norm), maps(8)
    assert computing_ops(lambda: fused(x)) == set()
    for given in (x, x[0], maps(1), x.long()):
        assert_same(fused(given), norm(given))
    stock = randomised(resnet.ResNet(resnet.BasicBlock, [1] * 4, 5, norm_layer=FrozenBatchNorm2d))
    with torch.no_grad():
        assert_same(accelerated(stock)(maps()), stock(maps()))


@pytest.mark.parametrize("window", [(3, 2, 1), (3, 2, 0), (2, 2, 0), ((3, 2), 1, 0)])
@torch.no_grad()
def test_stem_pools_as_pytorch_does(window):
    stock, x = backbone().body, maps()
    stock.maxpool, stock.return_layers = nn.MaxPool2d(*window), {"maxpool": "stem"}
    x[0, 0, 9, 9] = torch.nan
    fused = accelerated(stock)
    for images in (x, x[..., :35, :47], x[..., :5, :5]):
        torch.testing.assert_close(fused(images), stock(images), equal_nan=True)


@torch.no_grad()
def test_a_returned_stem_layer_is_the_librarys():
    stock = backbone().body
    fused = accelerated(stock)
    for name in ("conv1", "bn1", "relu", "maxpool"):
        stock.return_layers = fused.return_layers = {name: "stem", "layer1": "0"}
        assert_same(fused(maps()), stock(maps()))


def test_report_lists_only_what_is_fused():
    class Own(resnet.BasicBlock):
        def forward(self, x):
            return x

    model = nn.ModuleDict(
        {
            "plain": nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.ReLU()),
            "grouped": block(norm=lambda channels: nn.GroupNorm(2, channels)),
            "bare": Conv2dNormActivation(3, 3, norm_layer=None, activation_layer=None),
            "head": Conv2dNormActivation(3, 3, norm_layer=None),
            "unfrozen": block(norm=nn.BatchNorm2d),
            "own": Own(4, 4),
        }
    )
    report = detfuse.torch.accelerate(model)
    assert list(report.changed) == ["head", "unfrozen"]
    assert report.left == {"own": "it overrides forward"}


def test_pickle_export_and_other_tracers():
    stock, x = backbone(), maps()
    fused = pickle.loads(pickle.dumps(accelerated(stock)))
    sizes = {"x": {0: torch.export.Dim("batch", max=8)}}
    with torch.no_grad():
        assert_same(torch.export.export(fused, (x,), dynamic_shapes=sizes).module()(x), stock(x))
        assert_same(torch.compile(fused, backend="eager", fullgraph=True)(x), stock(x))
        traced = torch.fx.symbolic_trace(fused.body)
        assert_same(list(traced(x).values()), list(stock.body(x).values()))
        assert_same(torch.vmap(fused.body)(x[None]), torch.vmap(stock.body)(x[None]))


@pytest.mark.parametrize("channels_last", [False, True])
def test_one_launch_for_a_convolution_and_no_check(channels_last):
    x, norm = maps(8, channels_last), (*torch.rand(4, 8), 1e-5)
    options = x.dtype, channels_last, True
    for function, arguments, launches in (
        (kernels.finish, (x, norm, x, norm, None, "relu", *options), "1 kernel,"),
        (kernels.finish, (x, norm, x[..., :19, :25], None, "to fit", None, *options), "1 kernel,"),
        (kernels.finish_and_pool, (x, norm, "relu", *options[:2], (3, 2, 1)), "3 kernels,"),
    ):
        plan = str(function.explain(*arguments, target="sm_90"))
        assert launches in plan.splitlines()[0]
        assert "no run-time bounds check" in plan


@pytest.mark.parametrize("channels_last", [False, True])
def test_cuda_kernels(cuda, channels_last):
    norm, x = randomised(FrozenBatchNorm2d(8)), maps(8)[..., :9, :12]
    buffers = norm.weight, norm.bias, norm.running_mean, norm.running_var
    fields = (*(df.asarray(values, device=cuda) for values in buffers), norm.eps)
    order, back = ((0, 2, 3, 1), (0, 3, 1, 2)) if channels_last else ((0, 1, 2, 3),) * 2

    @df.fuse
    def both(x, fields):
        x, options = x.permute(back), ("relu", df.float32, channels_last)
        summed = kernels.finish(x, fields, x, None, None, *options, True)
        return summed, kernels.finish_and_pool(x, fields, *options, (3, 2, 1))

    found = both(df.asarray(x.permute(order).contiguous(), device=cuda), fields)
    expected = (norm(x) + x).relu(), torch.max_pool2d(norm(x).relu(), 3, 2, 1)
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(torch.from_numpy(ours.numpy()), theirs.permute(order))


@torch.no_grad()
def test_channels_last_only_for_tensor_cores(gpu):
    fused, x = accelerated(backbone().to(gpu)), maps().to(gpu)
    for allow_tf32 in (False, True):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allow_tf32):
            expected = allow_tf32 and torch.cuda.get_device_capability() >= (8, 0)
            assert features_in_any_layout(fused, x)["0"].is_contiguous() != expected
            assert fused(x)["0"].is_contiguous()


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("norm", [FrozenBatchNorm2d, nn.BatchNorm2d])
def test_on_a_gpu(gpu, norm, autocast):
    stock, x = backbone(norm).to(gpu), maps().to(gpu)
    fused = accelerated(stock)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        with torch.autocast("cuda", enabled=autocast):
            found, expected = results_and_gradients(fused, x), results_and_gradients(stock, x)
        assert_same(found[0], expected[0], 0.01 if autocast else 1e-4)
        assert_same(found[1], expected[1], 0.2 if autocast else 1e-3)
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad(), torch.autocast("cuda", enabled=autocast, cache_enabled=False):
            fused(x)
            with torch.cuda.graph(graph):
                replayed = fused(x)
            x.neg_()
            graph.replay()
            assert_same(replayed, stock(x), 0.01 if autocast else 1e-4)


def test_a_quantizable_model_keeps_the_classes_by_which_it_joins_its_layers():
    from torchvision.models.quantization import mobilenet_v2

    assert detfuse.torch.accelerate(mobilenet_v2(width_mult=0.1).eval()).changed == {}
