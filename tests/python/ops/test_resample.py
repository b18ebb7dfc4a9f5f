import itertools

import pytest
import torch

import detfuse as df
from support.oracle import TORCH, assert_matches, check, put, randint, randn


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_pad_grows_and_crops(device, mode):
    for amounts in [(2, 3, 1, 4), (0, 0, 0, 0), (-2, 3, 2, -1), (-1, -2, -3, 0)]:
        check(device, lambda xp, x, n: xp.pad(x, n, mode), randn(2, 3, 6, 7), amounts, tolerance=0)


def test_constant_pad_takes_a_value_and_may_crop_to_nothing(device):
    for amounts in [(1, 2), (-5, 0)]:
        check(device, lambda xp, x, n: xp.pad(x, n, value=114), randint(0, 9, 3, 5).byte(), amounts)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "nearest"},
        {"mode": "nearest-exact"},
        {"mode": "bilinear"},
        {"mode": "bilinear", "align_corners": True},
        {"mode": "bilinear", "antialias": True},
        {"mode": "bicubic"},
        {"mode": "bicubic", "align_corners": True},
        {"mode": "bicubic", "antialias": True},
    ],
    ids=lambda options: "-".join([options["mode"], *list(options)[1:]]),
)
def test_interpolate_shrinks_and_enlarges(device, options):
    x = randn(2, 3, 39, 20)
    for size in [(33, 47), (7, 20), (1, 3), (78, 2)]:
        results = df.interpolate(put(device, x), size, **options)
        assert_matches(results, TORCH.interpolate(x, size, **options), 3e-5)


@pytest.mark.parametrize("recompute", [False, True])
def test_interpolate_by_a_factor(device, recompute):
    def body(xp, x, factor):
        return xp.interpolate(x, None, factor, "bilinear", recompute_scale_factor=recompute)

    for factor in [(0.37, 1.7), (2.0, 0.5)]:
        check(device, body, randn(1, 2, 23, 17), factor, tolerance=1e-5)


def test_interpolate_in_one_and_three_dimensions(device):
    check(device, lambda xp, x: xp.interpolate(x, 13, mode="linear"), randn(2, 3, 9))
    check(
        device, lambda xp, x: xp.interpolate(x, (3, 7, 4), mode="trilinear"), randn(1, 2, 4, 5, 6)
    )


def test_uint8_is_blended_in_float32_and_rounded(device):
    x = randint(0, 256, 1, 3, 16, 16, dtype=torch.uint8)
    expected = TORCH.interpolate(x.float(), (8, 32), mode="bilinear").round().byte()
    assert_matches(df.interpolate(put(device, x), (8, 32), mode="bilinear"), expected)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample_inside_and_outside(device, mode):
    def body(xp, x, grid):
        cases = itertools.product(["zeros", "border", "reflection"], [False, True])
        return {str(case): xp.grid_sample(x, grid, mode, *case) for case in cases}

    check(device, body, randn(2, 3, 9, 11), randn(2, 5, 7, 2, seed=1), tolerance=2e-5)


def test_grid_sample_in_three_dimensions(device):
    x, grid = randn(1, 2, 4, 5, 6), randn(1, 3, 3, 4, 3, seed=1)
    check(device, lambda xp, x, grid: xp.grid_sample(x, grid, align_corners=False), x, grid)
