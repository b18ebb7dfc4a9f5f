"""The forms that the gradients of resizes, pools and norms take, and their results."""

import pytest
import torch
import torch.nn.functional as F

import detfuse as df
from support.gradient_oracle import check_gradients
from support.oracle import assert_matches, randint, randn


def resize_gradient(x, dy):
    return df.grad(df.interpolate(x, dy.shape[2:], mode="bilinear"), x, dy)


def schedules(*arguments):
    return " | ".join(k.schedule for k in df.explain(resize_gradient, *arguments).kernels)


def test_lanes_take_the_rows_of_a_resize_if_those_are_many_and_fit_in_the_cache():
    assert "across rows" in schedules(randn(2, 3, 5, 9), randn(2, 3, 11, 2048))
    assert "across rows" not in schedules(randn(2, 3, 5, 9), randn(2, 3, 11, 2049))
    assert "across rows" not in schedules(randn(2, 3, 5, 9), randn(2, 3, 4, 20))


def test_the_taps_of_a_sample_share_one_loop():
    plan = schedules(randn(1, 1, 5, 9), randn(1, 1, 11, 20))
    assert plan.count("loops with bounds from data: 1") == plan.count("loops with") == 2


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_rows_and_columns_that_fill_no_whole_tile(mode):
    def body(xp, x, size):
        return xp.interpolate(x, size, mode=mode)

    for width, size in [(2, (11, 1)), (3, (22, 130)), (70, (13, 17)), (129, (11, 2048))]:
        check_gradients("cpu", body, randn(2, 3, 5, width), size, tolerance=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_a_row_has_the_same_bits_alone_and_among_many(dtype):
    x, dy = randn(9, 1, 5, 37).to(dtype), randn(9, 1, 11, 90).to(dtype)
    fused = df.fuse(resize_gradient)
    assert torch.equal(fused(x, dy)[0][:1], fused(x[:1], dy[:1])[0])


def test_an_infinite_gradient_reaches_only_the_cells_of_its_box():
    x = randn(1, 40, 20, 20).requires_grad_()
    pooled = df.ops.roi_align(x, torch.tensor([[0, 2.3, 3.3, 6.2, 7.2]]), 2)
    [found] = torch.autograd.grad(pooled, x, torch.full_like(pooled, torch.inf))
    expected = torch.zeros_like(x)
    expected[..., 3:8, 2:7] = torch.inf
    assert torch.equal(found, expected)


def test_adaptive_maxima_that_tie_send_their_gradient_to_the_first(device):
    def body(xp, x):
        return (df if xp is df else F).adaptive_max_pool2d(x, (3, 4))

    check_gradients(device, body, randint(0, 3, 2, 3, 11, 14).float())


NORMS = {
    "group": lambda x, weight, bias: F.group_norm(x, 2, weight, bias),
    "batch": lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, True),
}


def derivatives(norm, order, *arguments):
    leaves = [x.clone().requires_grad_() for x in arguments]
    results = [norm(*leaves)]
    for _ in range(order):
        total = sum((y.sin() * y).sum() for y in results)
        results = torch.autograd.grad(total, leaves, create_graph=True)
    return [y.detach() for y in results]


@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_the_gradients_of_a_norm_stay_accurate_far_from_zero(norm):
    arguments = randn(3, 4, 5, 6) + 300, randn(4, seed=1), randn(4, seed=2)
    exact = derivatives(norm, 1, *(x.double() for x in arguments))
    assert_matches(derivatives(df.fuse(norm), 1, *arguments), [y.float() for y in exact], 1e-3)


@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_a_norm_has_second_derivatives(norm):
    arguments = [randn(*s, seed=i).double() for i, s in enumerate([(3, 4, 5), (4,), (4,)])]
    assert_matches(derivatives(df.fuse(norm), 2, *arguments), derivatives(norm, 2, *arguments))


@pytest.mark.parametrize("shape", [(0, 4, 5), (3, 4, 0)], ids=str)
@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_the_parameters_of_a_norm_get_zeros_from_an_empty_input(norm, shape):
    _, weight, bias = derivatives(df.fuse(norm), 1, randn(*shape), randn(4), randn(4))
    assert weight.tolist() == bias.tolist() == [0] * 4


def test_the_rows_that_a_mask_drops_get_zeros_however_short_they_are():
    mask = randint(0, 9, 3, 7000) == 0
    for width in (0, 1, 4, 15, 16, 40):
        check_gradients("cpu", lambda xp, x, mask: x[mask].sin(), randn(3, 7000, width), mask)
