"""The backend's backward passes of sampling, resizing and padding, which come from `df.grad`."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import detfuse as df
from detfuse.torch.backend._resampling import RESAMPLINGS
from support.compiled import check, compile_logged, left_ops, reals, regions
from support.oracle import put, to_torch

MODES, PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
SETTINGS = list(itertools.product((2, 3), MODES, PADDINGS))
QUICK = [(2, "bilinear", "border"), (2, "bicubic", "zeros"), (3, "nearest", "reflection")]
WILD = [float("nan"), float("inf"), float("-inf"), 3e38, -3e38, 2.0**31, -(2.0**63)]


def inputs(rank, mode):
    if (rank, mode) == (3, "bicubic"):
        try:
            F.grid_sample(torch.ones(1, 1, 1, 1, 1), torch.ones(1, 1, 1, 1, 3), mode, "zeros", True)
        except RuntimeError:
            pytest.skip("this PyTorch has no bicubic sampling in three dimensions")
    return reals(2, 3, *(4, 5, 6)[:rank], grad=True), reals(2, *(3, 4, 2)[:rank], rank, grad=True)


@pytest.mark.parametrize(("rank", "mode", "padding"), SETTINGS)
def test_grid_sample_is_fused_in_both_passes(rank, mode, padding, request):
    if (rank, mode, padding) not in QUICK:
        request.getfixturevalue("thorough")

    def sample(x, grid):
        return F.grid_sample(x, grid, mode, padding, align_corners=padding == "border")

    log = check(sample, *inputs(rank, mode), dynamic=padding == "zeros", rtol=1e-4, atol=1e-4)
    assert left_ops(log) == []
    assert f"grid_sampler_{rank}d_backward" in regions(log)[-1].ops


@pytest.mark.parametrize("aligned", [False, True])
def test_an_affine_warp_stores_no_grid(aligned):
    def warp(x, theta):
        return F.grid_sample(x, F.affine_grid(theta, x.shape, aligned), align_corners=aligned)

    log = check(warp, reals(2, 3, 5, 7), reals(2, 2, 3), dynamic=aligned, rtol=1e-4, atol=1e-4)
    assert left_ops(log) == []
    check(warp, reals(2, 3, 5, 7), reals(2, 2, 3, grad=True), rtol=1e-3, atol=1e-3)


def test_a_grid_that_is_made_from_the_input_has_its_gradient_counted_once():
    def warp(x):
        return F.grid_sample(x, x * 0.5, align_corners=False) + F.grid_sample(
            x, x, align_corners=False
        )

    assert left_ops(check(warp, reals(2, 3, 4, 2, grad=True))) == []


@pytest.mark.parametrize(("rank", "mode", "padding"), SETTINGS)
def test_wild_points_are_safe_and_leave_the_others_alone(device, rank, mode, padding, request):
    if (rank, mode, padding) not in QUICK[: 3 if device == "cpu" else 1]:
        request.getfixturevalue("thorough")
    x, grid = inputs(rank, mode)
    options = MODES.index(mode), PADDINGS.index(padding), False
    result = F.grid_sample(x, grid, mode, padding, align_corners=False)
    upstream = torch.randn_like(result)
    wanted = torch.autograd.grad(result, (x, grid), upstream)

    # PyTorch cannot use the driver double, and its own kernel may crash on these points.
    wild = grid.detach().clone()
    wild[0].view(-1, rank)[: len(WILD), 0] = torch.tensor(WILD)
    wild[0].view(-1, rank)[-len(WILD) :, -1] = torch.tensor(WILD)
    lowering = RESAMPLINGS[f"grid_sampler_{rank}d_backward"]
    backward = df.fuse(lambda *tensors: lowering(*tensors, *options, [True, True]))
    first, second = (
        to_torch(backward(*put(device, (upstream, x.detach(), wild)))) for _ in range(2)
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close([y[1] for y in first], [y[1] for y in wanted], rtol=1e-4, atol=1e-4)
    if mode != "bicubic" or padding == "zeros":
        assert first[0].isfinite().all()


def test_a_nan_point_at_a_border_trains():
    compiled, _ = compile_logged(lambda x, g: F.grid_sample(x, g, "bilinear", "border", False))
    x, grid = torch.ones(1, 1, 4, 4, requires_grad=True), torch.full((1, 1, 1, 2), torch.nan)
    compiled(x, grid.requires_grad_()).sum().backward()
    assert (x.grad[0, 0, 0, 0], x.grad.sum(), grid.grad.count_nonzero()) == (1, 1, 0)


def test_the_gradient_has_the_same_bits_at_any_thread_count():
    compiled, _ = compile_logged(lambda x, g: F.grid_sample(x, g, align_corners=False))
    x, grid, upstream = reals(1, 2, 3, 3, grad=True), reals(1, 300, 300, 2), reals(1, 2, 300, 300)
    threads, gradients = torch.get_num_threads(), []
    for count in (1, 3, threads):
        torch.set_num_threads(count)
        gradients += torch.autograd.grad(compiled(x, grid), x, upstream)
    assert all(torch.equal(gradients[0], other) for other in gradients[1:])


def test_antialiased_resizing_and_padding_are_fused_in_both_passes():
    def shrink(x):
        y = F.pad(x * 2, (1, 2, 2, 1), "reflect") + F.pad(x, (1, 2, 2, 1), "replicate")
        return F.interpolate(y, (5, 11), mode="bilinear", antialias=True)

    assert left_ops(check(shrink, reals(2, 3, 14, 6, grad=True))) == []
