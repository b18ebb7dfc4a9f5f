"""The backend on normalisation layers, on symbolic sizes, and when its own steps fail."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from detfuse.torch import backend
from detfuse.torch.backend import _rewrite
from support.compiled import assert_agree, compile_logged, left_ops, reals, regions

NORMS = {
    "batch": lambda: nn.BatchNorm2d(4),
    "batch_not_affine": lambda: nn.BatchNorm2d(4, affine=False),
    "batch_without_statistics": lambda: nn.BatchNorm2d(4, track_running_stats=False),
    "sync_batch": lambda: nn.SyncBatchNorm(4),
    "instance": lambda: nn.InstanceNorm2d(4),
    "instance_with_statistics": lambda: nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
    "group": lambda: nn.GroupNorm(2, 4),
    "layer": lambda: nn.LayerNorm(5),
    "rms": lambda: nn.RMSNorm(5),
}


@pytest.mark.parametrize(
    ("training", "grad", "layout"),
    [
        (False, True, torch.channels_last),
        (False, False, torch.contiguous_format),
        (True, True, torch.channels_last),
    ],
    ids=["eval", "no_grad", "train"],
)
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_is_fused_in_either_mode(name, training, grad, layout, request):
    quick = name in ("batch_not_affine", "instance_with_statistics") and grad and not training
    if name != "batch" and not quick:
        request.getfixturevalue("thorough")
    eager = NORMS[name]().train(training)
    for tensor in eager.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    ours = copy.deepcopy(eager)
    compiled, log = compile_logged(ours, dynamic=training)
    x = reals(2, 4, 3, 5).to(memory_format=layout).requires_grad_(grad)
    with torch.set_grad_enabled(grad):
        assert_agree(compiled, eager, x)
    torch.testing.assert_close(ours.state_dict(), eager.state_dict())
    assert left_ops(log, but="there is nothing to fuse it with") == []
    assert not any(region.fallback for region in regions(log))


def scaled(x):
    large = F.pad(F.interpolate(x, scale_factor=1.5, mode="bilinear"), (1, 2, 1, 2))
    return F.interpolate(large, scale_factor=0.5) + 1


def rounded(x):
    h, w = x.shape[2:]
    y = F.pad(x * 2, (0, -w % 4, 0, math.ceil(h / 8) * 8 - h))[..., : min(h, 10), : max(w // 3, 3)]
    ratio = min(20 / h, 20 / w)
    z = F.interpolate(y + 1, (round(h * ratio), int(w * ratio)), mode="bilinear").flatten(2)
    return z / z.numel() * math.sqrt(h) + torch.arange(z.shape[2]) % (h // 2)


def from_data(x):
    y = x[x > 0] * 2
    z = torch.cat([y, y, y.new_ones(3)]) + 1
    count = (x > 1).sum().item()
    torch._check(count >= 0)
    return z / z.numel() + torch.arange(z.shape[0]), torch.ones(count // 2 + 1) * count + 1


@pytest.mark.parametrize(
    ("function", "dynamic"), [(scaled, None), (rounded, True), (from_data, True)]
)
def test_any_arithmetic_on_sizes_compiles(function, dynamic):
    compiled, log = compile_logged(function, dynamic=dynamic)
    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        for size in (8, 11, 23):
            assert_agree(compiled, function, reals(2, 3, size, size + 2))
    assert regions(log)
    assert not any(region.fallback for region in regions(log))


@pytest.mark.parametrize(
    ("module", "step"),
    [(_rewrite, "Partition"), (backend, "split_passes")],
    ids=["ours", "autograd"],
)
def test_a_step_that_fails_leaves_the_graph_to_pytorch(module, step, monkeypatch, caplog):
    def fail(*args, **kwargs):
        raise KeyError("a slip")

    def function(x):
        return (x * 2).sin() + 1

    monkeypatch.setattr(module, step, fail)
    compiled, log = compile_logged(function)
    assert_agree(compiled, function, reals(3, grad=True))
    assert {region.fallback for region in regions(log)} == {
        "compiling it raised KeyError('a slip')"
    }
    assert "a graph falls back to PyTorch" in caplog.text
