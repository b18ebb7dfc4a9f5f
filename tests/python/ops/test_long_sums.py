"""Long float sums and scans keep their accuracy. Terms that are all alike round worst."""

import math

import pytest
import torch

import detfuse as df
from support.oracle import TORCH, put, randn, to_torch


def tenths(*shape, dtype=torch.float32):
    return torch.full(shape, 0.1, dtype=dtype)


def assert_accurate(device, body, *arguments, rtol=3e-6):
    """`body(xp, *arguments)` must give what PyTorch does in float64."""
    found = to_torch(df.fuse(lambda *traced: body(df, *traced))(*put(device, arguments)))
    exact = body(TORCH, *(x.double() if x.is_floating_point() else x for x in arguments))
    torch.testing.assert_close(found, exact.to(arguments[0].dtype), rtol=rtol, atol=0)


def gradient(xp, body, x):
    if xp is df:
        return df.grad(body(x), x)[0]
    x = x.detach().requires_grad_()
    return torch.autograd.grad(body(x).sum(), x)[0]


def test_the_gradient_of_a_bias_under_a_mean(device):
    def body(xp, x, bias):
        return gradient(xp, lambda b: (x + b).mean(), bias)

    assert_accurate(device, body, torch.zeros(2, 3, 800, 1216), torch.zeros(3, 1, 1))


@pytest.mark.parametrize(
    ("shapes", "axes"),
    [
        ([(2, 16000), (1, 200_000), (70, 30_000)], (1,)),
        ([(200_000, 2), (5000, 70), (65, 9)], (0,)),
        ([(2, 2, 100_000), (100_000, 2, 2), (300, 2, 300)], (0, 2)),
        ([(2, 2, 50_000, 2), (50_000, 2, 2, 2)], (0, 2)),
    ],
    ids=["rows", "columns", "apart", "apart_and_strided"],
)
def test_sums_over_any_axes(device, shapes, axes):
    for shape in shapes:
        assert_accurate(device, lambda xp, x: x.sum(axes), tenths(*shape))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_types_and_layouts(dtype):
    x = tenths(2, 300_000, dtype=dtype).t()
    found = df.fuse(lambda x: x.mean(0))(x)
    torch.testing.assert_close(found, x[0], rtol=3e-15, atol=0)


def test_a_layout_changes_no_bit_of_a_long_sum():
    x = randn(1, 8, 400, 300)
    fused = df.fuse(lambda x: (x.sum(2), df.interpolate(x, 2, mode="bicubic", antialias=True)))
    other = fused(x.contiguous(memory_format=torch.channels_last))
    torch.testing.assert_close(other, fused(x), rtol=0, atol=0)


def test_a_sum_whose_length_comes_from_data(device):
    def body(xp, x, ends):
        if xp is TORCH:
            return torch.stack([x[:end].sum() for end in ends])
        return df.compute(ends.shape, lambda k: df.reduce(0, ends[k], lambda i: x[i]))

    assert_accurate(device, body, tenths(200_000), torch.tensor([0, 64, 65, 200_000, 129]))
    assert_accurate(device, lambda xp, x: x[x > 0].mean(), tenths(200_000))


def test_sums_in_one_loop_with_other_reductions(device):
    x = randn(1000, 9)
    x[700, 1], x[70, 2], x[70, 3], x[700, 3] = math.nan, math.inf, math.inf, -math.inf
    x[:2, 4] = 3e38

    def body(x):
        return x.argmax(0), x.sum(0), x.amin(0), (x > 0).sum(0), (x > 3).any(0)

    found = to_torch(df.fuse(body)(put(device, x)))
    torch.testing.assert_close(found, body(x), equal_nan=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_of_long_rows(device, axis):
    for length in (16_000, 200_000):
        x = tenths(2, length).index_fill(1, torch.tensor(0), 1.0).movedim(1, axis).contiguous()
        assert_accurate(device, lambda xp, x: x.softmax(axis), x)


def test_a_long_run_of_a_scatter(device):
    def body(xp, rows, cells):
        return xp.zeros_like(rows[:2]).index_add(0, cells, rows)

    count = 30_000 if device != "cpu" else 1_000_000
    assert_accurate(device, body, tenths(count, 2), (torch.arange(count) % 7 == 0).long())


def test_cumsum_neither_drifts_nor_stops(device):
    for x in (tenths(1, 600_000), randn(3, 9000), randn(5, 32), torch.ones(1, 50_000)):
        x[0, 0] = 2.0**24 * x[0, 0]
        assert_accurate(device, lambda xp, x: x.cumsum(1), x, rtol=2e-7)


def test_the_gradient_of_cumsum():
    def body(xp, x):
        return gradient(xp, lambda x: x.cumsum(0) * 0.1, x)

    assert_accurate("cpu", body, torch.zeros(1_000_000), rtol=2e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_cumsum_of_what_is_not_negative_never_falls(device, dtype):
    x = randn(1, 600_000, dtype=torch.float64).div(3).relu().to(dtype)
    steps = to_torch(df.fuse(lambda x: x.cumsum(1))(put(device, x))).diff()
    assert (steps >= 0).all()
    assert not steps[x[:, 1:] == 0].any()


def test_a_sum_that_decides_whether_another_runs(device):
    def body(xp, x, y):
        return xp.where(x.sum() > 0, y, 0).sum()

    assert_accurate(device, body, tenths(5000), tenths(5000))
