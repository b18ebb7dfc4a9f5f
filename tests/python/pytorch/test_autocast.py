"""Calls under `torch.autocast`."""

import math

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch._subclasses import FakeTensorMode
from torchvision.models.detection._utils import BoxCoder

import detfuse as df
from support.oracle import TORCH, assert_matches, distinct, randn

HALVES = [torch.float16, torch.bfloat16]
# Either half type would move these by a pixel or more, and make the first two overlap entirely.
BOXES = torch.tensor([[4097.3, 1.2, 4099.1, 5.7], [4098.4, 1.2, 4099.9, 5.7], [3.3, 0.4, 9.6, 7.1]])


@pytest.mark.parametrize("dtype", HALVES)
def test_roi_align_keeps_its_boxes_in_float32(dtype):
    features = randn(1, 2, 8, 4104, dtype=dtype).requires_grad_()
    with torch.autocast("cpu", dtype):
        pooled = df.ops.roi_align(features, [BOXES], 2, aligned=True)
    expected = torchvision.ops.roi_align(features.float(), [BOXES], 2, aligned=True).to(dtype)
    assert_matches(pooled, expected)
    seeds = randn(*pooled.shape, dtype=dtype)
    assert_matches(*(torch.autograd.grad(x, features, seeds) for x in (pooled, expected)))


def test_boxes_are_decoded_and_suppressed_in_float32():
    deltas, scores = (randn(3, 4) / 50).bfloat16(), distinct(3).bfloat16()
    with torch.autocast("cpu"):
        boxes = df.ops.decode_boxes(deltas, BOXES)
        results = boxes, df.ops.box_iou(boxes, BOXES), df.ops.nms(boxes, scores, 0.5)
    decoded = BoxCoder((1, 1, 1, 1)).decode_single(deltas.float(), BOXES)
    overlaps = torchvision.ops.box_iou(decoded, BOXES)
    assert_matches(results, (decoded, overlaps, torchvision.ops.nms(decoded, scores.float(), 0.5)))
    assert len(results[2]) == 3


@pytest.mark.parametrize("factor", [1.0, 1e9, math.nan])
def test_a_gradient_that_is_not_finite_makes_grad_scaler_skip_the_step(factor):
    torch.manual_seed(0)
    layer, scaler = torch.nn.Conv2d(1, 2, 1), torch.amp.GradScaler("cpu", init_scale=8)
    optimiser, before = torch.optim.SGD(layer.parameters(), 0.1), layer.weight.clone()
    with torch.autocast("cpu", torch.float16):
        pooled = df.ops.roi_align(layer(randn(1, 1, 8, 12)), [BOXES[2:]], 2, aligned=True)
    assert pooled.dtype == torch.float16
    scaler.scale(pooled.float().sum() * factor).backward()
    scaler.step(optimiser)
    scaler.update()
    skipped = factor != 1
    assert (torch.equal(layer.weight, before), scaler.get_scale()) == (skipped, 4 if skipped else 8)


def functions(xp, x, grid):
    names = "exp expm1 log log1p log2 reciprocal rsqrt square sum tan sqrt sigmoid tanh mean amax"
    return [
        *(getattr(xp, name)(x) for name in names.split()),
        *(getattr(xp, name)(x, 1) for name in ("cumsum", "softmax", "log_softmax", "pow")),
        *(xp.pad(x, (1, 1, 1, 1), mode) for mode in ("constant", "reflect", "replicate")),
        xp.interpolate(x, size=(3, 3), mode="bilinear"),
        xp.interpolate(x, size=(3, 3)),
        xp.grid_sample(x, grid, align_corners=False),
        xp.grid_sample(x, grid.to(x.dtype), align_corners=False),
        xp.atan2(x, grid[0, 0, 0, 0]),
        xp.cat([x, grid]),
        x * 2,
    ]


@pytest.mark.parametrize("device_type", ["cpu", "cuda"])
def test_tensor_functions_have_the_types_that_autocast_gives_pytorch_s(device_type):
    # Fake tensors need no GPU, but without one `torch.autocast` turns itself off.
    if device_type == "cuda" and torch.version.cuda is None:
        pytest.skip("needs a CUDA build of PyTorch")
    dtype = torch.get_autocast_dtype(device_type)
    with FakeTensorMode():
        x, grid = (torch.empty(1, 2, 2, 2, dtype=t, device=device_type) for t in (dtype, None))
        torch.set_autocast_enabled(device_type, True)
        try:
            ours, theirs = df.fuse(lambda *a: functions(df, *a))(x, grid), functions(TORCH, x, grid)
        finally:
            torch.set_autocast_enabled(device_type, False)
    assert [(y.dtype, y.device) for y in ours] == [(y.dtype, y.device) for y in theirs]


def test_a_function_is_traced_apart_for_autocast():
    x = randn(1, 2, 4, dtype=torch.bfloat16)
    for enabled in (False, True, False):
        with torch.autocast("cpu", enabled=enabled):
            assert_matches(df.pad(x, (1, 1), "reflect"), F.pad(x, (1, 1), "reflect"))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, i: 1 / x, torch.float32),
        (lambda x, i: x.scatter_add(0, i, x.exp()), torch.float32),
        (lambda x, i: x.softmax(0, dtype=torch.float16), torch.float16),
        (lambda x, i: df.einsum("i,i", x.float(), x), torch.float16),
    ],
)
def test_types_under_cuda_s_autocast(function, expected):
    if torch.version.cuda is None:
        pytest.skip("needs a CUDA build of PyTorch")
    with FakeTensorMode():
        x, i = (torch.empty(2, dtype=t, device="cuda") for t in (torch.float16, torch.int64))
        torch.set_autocast_enabled("cuda", True)
        try:
            assert df.fuse(function)(x, i).dtype == expected
        finally:
            torch.set_autocast_enabled("cuda", False)


def test_autocast_leaves_a_call_with_out_alone():
    def product(x):
        return torch.mm(x, x, out=torch.empty_like(x)), torch.mm(x, x)

    with torch.autocast("cpu"):
        assert_matches(df.fuse(product)(randn(3, 3)), product(randn(3, 3)))
