import math

import pytest
import torch

import detfuse as df
from support.oracle import assert_matches, check, distinct, put, randint, randn


def test_sorts_are_stable_in_both_directions(device):
    x = randint(-4, 4, 3, 700).float()
    x[:, ::50], x[:, 1::70], x[:, 2::90] = math.nan, -0.0, -math.inf

    def body(xp, x):
        return x.sort(dim=1, stable=True), xp.argsort(x.T, dim=0, descending=True, stable=True)

    check(device, body, x)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16, torch.float64], ids=str)
def test_other_types_are_sorted(dtype):
    x = (randn(300).double().round(decimals=1) * 2**40).to(dtype)
    check("cpu", lambda xp, x: xp.sort(x, descending=True, stable=True), x)


def test_one_trace_of_topk_serves_any_k_and_any_size(device):
    best = df.fuse(lambda x, k: x.topk(k))
    for size, k in [(3000, 300), (3000, 3000), (5, 1), (9, 0)]:
        x = distinct(2, size)
        assert_matches(best(put(device, x), k), x.topk(k))
    assert best.trace_count == 1
    with pytest.raises(df.ShapeError, match=r"topk: .*10"):
        best(put(device, x), 10)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_long_rows_give_the_start_of_their_stable_order(dtype):
    best = df.fuse(lambda x, k: df.topk(x * 2, k).indices)
    for shape, k in [((1, 300_001), 100), ((3, 70_000), 3000), ((200, 4100), 7), ((2, 9000), 5000)]:
        noise = randn(*shape, dtype=dtype)
        for x in (noise, noise.round(), noise.sort().values, noise[:, 1::2].repeat(1, 2)):
            assert torch.equal(best(x, k), x.argsort(descending=True, stable=True)[:, :k])


def test_the_cpu_keeps_few_of_the_keys_that_topk_drops():
    x = torch.empty(10_000_000)
    assert df.explain(lambda x: x.topk(100), x, target="cpu").scratch_bytes < x.nbytes / 4


def test_topk_takes_the_lower_index_among_equals():
    x = torch.tensor([[1.0], [0], [2], [0], [0]])
    assert df.topk(x, 2, dim=0, largest=False).indices.tolist() == [[1], [3]]


def test_cumsum_agrees_with_pytorch(device):
    def body(xp, x):
        return x.cumsum(1), xp.cumsum(x > 0, 0), x.cumsum(-1, dtype=torch.float64)

    check(device, body, randint(-9, 9, 3, 5000).float())


def test_unique_agrees_with_pytorch(device):
    for x in (randint(-30, 300, 20, 50), torch.ones(1, 1).long(), torch.zeros(0, 3).long()):
        options = {"return_inverse": True, "return_counts": True}
        assert_matches(df.unique(put(device, x), **options), torch.unique(x, **options))


def test_unique_finds_distinct_rows(device):
    check(device, lambda xp, x: x.unique(dim=0, return_counts=True), randint(-1, 3, 200, 3))
