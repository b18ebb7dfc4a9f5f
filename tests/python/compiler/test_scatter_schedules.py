"""Each schedule of scatters and scans, at sizes on both sides of the rules that choose it."""

import math

import pytest
import torch

import detfuse as df
from support.oracle import assert_matches, check, put, randint, randn, to_torch


def schedules(body, *arguments, target):
    return " | ".join(k.schedule for k in df.explain(body, *arguments, target=target).kernels)


def extremes(x, index, rows):
    index = index[:, None].expand_as(rows)
    return [x.scatter_reduce(0, index, rows, way, include_self=False) for way in ("amax", "amin")]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_extremes_keep_nan_infinities_and_the_sign_of_a_lone_zero(device, dtype):
    values = [math.nan, -math.nan, math.inf, -math.inf, -0.0, 1e-40, -1e-40, 2.5, -2.5, -7]
    pairs = torch.cartesian_prod(*[torch.tensor(values, dtype=dtype)] * 2)
    rows = pairs.reshape(-1, 1).repeat(1, 3)
    arguments = randn(101, 3, dtype=dtype), torch.arange(200) // 2, rows
    results = df.fuse(extremes)(*put(device, arguments))
    for result, expected in zip(results, extremes(*arguments), strict=True):
        torch.testing.assert_close(to_torch(result), expected, rtol=0, atol=0, equal_nan=True)
        assert to_torch(result)[expected == 0].signbit().all()


def test_extremes_on_cuda_sort_nothing():
    plan = schedules(extremes, randn(9, 64), randint(0, 9, 5000), randn(5000, 64), target="sm_90")
    assert "integer atomics" in plan
    assert "sort" not in plan


def add_rows(x, index, rows):
    return x.index_add(0, index, rows)


def test_runs_of_every_length_are_summed_whole(device):
    lengths = torch.tensor([0, 1, 15, 16, 17, 0, 511, 513, 2, 4000, 31, 1100, 0])
    index = torch.arange(13).repeat_interleave(lengths)
    index = index[randn(len(index)).argsort()]
    fused = df.fuse(add_rows)
    for count in (1, 64, 65, 1030, len(index)):
        # Whole numbers add exactly, in any order.
        arguments = torch.zeros(13, 5), index[:count], randint(1, 99, count, 5).float()
        assert_matches(fused(*put(device, arguments)), add_rows(*arguments), 0)


def test_the_pieces_of_long_runs_are_stored_even_if_their_terms_are_an_outer_product():
    def body(x, index, weights, row):
        return add_rows(x, index, weights[:, None] * row)

    arguments = randn(9, 64), randint(0, 9, 9000), randn(9000), randn(64)
    assert str(df.explain(body, *arguments, target="sm_90")).count("share out the long runs") == 2


def soft_targets(logits, labels, weights):
    codes = torch.zeros_like(logits).scatter(1, labels[:, None], 0.9)
    return codes.scatter_add(1, torch.stack([labels // 2, labels // 3], 1), weights) * logits


def gradient_of_the_best(x, order, weights):
    return torch.zeros_like(x).scatter_add(1, order[:, :20], weights)


def test_elements_test_their_few_items_in_place_of_a_scatter(device):
    rows = randn(50, 30), randint(0, 30, 48), randn(48, 2)
    best = randn(7, 9), randint(0, 9, 7, 25), randn(7, 20)
    for body, arguments in ((soft_targets, rows), (gradient_of_the_best, best)):
        assert_matches(df.fuse(body)(*put(device, arguments)), body(*arguments))
        plan = schedules(body, *arguments, target="sm_90")
        assert "sort" not in plan
        assert "scatter" not in plan


def add_along(dim):
    return lambda x, index, source: x.scatter_add(dim, index, source)


@pytest.mark.parametrize(
    ("shape", "dim", "items", "way"),
    [
        ((70, 300), 1, (65, 40), "into a box"),
        ((3, 70_000), 1, (3, 900), "into a box"),
        ((3, 70_000), 1, (3, 40_000), "scatter: in item order |"),
        ((900, 37), 0, (200, 35), "into a box"),
        ((9000, 37), 0, (200, 37), "scatter: in item order |"),
        ((2, 50), 1, (2, 70_001), "merges the tables"),
        ((20, 50), 1, (20, 7000), "into a box"),
    ],
)
def test_a_cpu_takes_items_in_order_by_boxes_by_rows_or_by_parts(shape, dim, items, way):
    x, index = randint(0, 9, *shape).float(), randint(0, shape[dim], *items)
    arguments = x, index, randint(-9, 9, *items).float()
    assert way in schedules(add_along(dim), *arguments, target="cpu")
    assert_matches(df.fuse(add_along(dim))(*arguments), add_along(dim)(*arguments), 0)


@pytest.mark.parametrize(
    ("shape", "dim", "items", "joins"),
    [
        ((70, 300), 1, (65, 40), True),
        ((900, 37), 0, (200, 35), True),
        ((3, 70_000), 1, (3, 900), False),
    ],
)
def test_a_cpu_checks_indices_as_it_scatters_them(shape, dim, items, joins):
    x, index, source = randn(*shape), randint(0, shape[dim], *items), randn(*items)
    plan = schedules(add_along(dim), x, index, source, target="cpu")
    assert ("only if the scatter met" in plan) == joins
    fused = df.fuse(add_along(dim))
    for row, column, bad in ((items[0] - 1, items[1] - 1, shape[dim]), (1, 7, -1), (0, 0, 2**32)):
        index[row, column] = bad
        with pytest.raises(df.BoundsError, match=rf"index\[{row}, {column}\].* {bad}\b"):
            fused(x, index, source)
    padded = df.fuse(add_along(dim), padded=True)
    with pytest.raises(df.BoundsError):
        padded(x, index, source).check()
    index.clamp_(0, shape[dim] - 1)
    padded(x, index, source).check()
    assert_matches(fused(x, index, source), x.scatter_add(dim, index, source))


def test_a_cpu_checks_indices_that_have_no_element_to_land_on():
    with pytest.raises(df.BoundsError):
        df.fuse(add_along(1))(randn(5, 0), randint(0, 1, 5, 40), randn(5, 40))


def test_a_cpu_sorts_items_only_if_their_channels_share_work():
    def along_rows(x, index, source):
        return x.scatter_add(1, index.expand_as(source), source)

    def sampled(x, grid):
        return df.grad(df.grid_sample(x, grid).square().sum(), x)

    rows = randn(16, 90), randint(0, 90, 1, 500), randn(16, 500)
    assert "sort" not in schedules(along_rows, *rows, target="cpu")
    assert "sort" in schedules(sampled, randn(1, 16, 9, 9), randn(1, 20, 20, 2), target="cpu")


@pytest.mark.parametrize(("count", "mends"), [(62, True), (63, False)])
def test_a_cpu_mends_a_copy_where_few_values_overwrite_it(count, mends):
    def body(x, rows, columns, values):
        return x.index_put((rows, columns), values) * 2

    x, rows, columns = randn(40, 25), randint(0, 9, count), randint(0, 9, count) // 2
    values, expected = randn(count), x.clone()
    for row, column, value in zip(rows, columns, values, strict=True):
        expected[row, column] = value
    assert ("mends" in schedules(body, x, rows, columns, values, target="cpu")) == mends
    assert_matches(df.fuse(body)(x, rows, columns, values), expected * 2, 0)


def test_a_scatter_whose_consumer_also_reduces_its_rows():
    def body(xp, x, index):
        return x.scatter(1, index, 1.0) / x.exp().sum(1, keepdim=True)

    check("cpu", body, randn(30, 200), randint(0, 200, 30, 3))


@pytest.mark.parametrize("shape", [(1, 33), (3, 2049), (1, 70_001), (17, 33_000), (1, 530_000)])
def test_integers_are_scanned_exactly_across_tiles_parts_and_batches(device, shape):
    check(device, lambda xp, x: x.cumsum(1), randint(-(2**40), 2**40, *shape))
