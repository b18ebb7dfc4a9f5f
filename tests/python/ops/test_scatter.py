import math

import pytest
import torch

import detfuse as df
from support.oracle import assert_matches, check, put, randint, randn

X, SOURCE, INDEX = randn(6, 5), randn(40, 5, seed=1), randint(0, 5, 40, 5)


def test_scatter_writes_a_tensor_or_a_number(device):
    def body(xp, x, index, source):
        return x.scatter(0, index, source), xp.scatter(x, 1, index[:2, :3] % 5, value=7)

    check(device, body, X, randn(6, 5, seed=2).argsort(0)[:4], SOURCE)


def test_scatter_reduce_agrees_with_pytorch(device):
    def body(xp, x, index, source):
        return [
            x.scatter_reduce(0, index, source, reduce, include_self=include_self)
            for reduce in ("sum", "mean", "amax", "amin")
            for include_self in (True, False)
        ]

    check(device, body, X, INDEX, SOURCE.index_fill(0, torch.tensor(3), math.nan))


def test_integers_are_scattered_exactly(device):
    def body(xp, x, index, source):
        return x.scatter_add(0, index, source), x.scatter_reduce(0, index, source, "mean")

    check(device, body, randint(-9, 9, 6, 5), INDEX, randint(-(2**50), 2**50, 40, 5))


def test_index_add_and_index_put_agree_with_pytorch(device):
    def body(xp, x, rows, columns, source):
        return (
            x.index_add(0, rows, source, alpha=0.5),
            x.index_put((rows - 6, columns), source[:, 0], accumulate=True),
            xp.index_put(x, [x > 0], source[0, 0]),
        )

    check(device, body, X, INDEX[:, 0], INDEX[:, 1], SOURCE)


def test_index_put_takes_any_subscript_and_the_last_value_wins(device):
    x, columns = put(device, (X, torch.tensor([4, 1, 4])))
    expected = X.clone()
    expected[1:3, 4], expected[1:3, 1] = 30, 20
    values = put(device, torch.tensor([10.0, 20, 30]))
    assert_matches(df.index_put(x, (slice(1, 3), columns), values), expected)
    assert_matches(x, X)


def test_many_values_in_four_cells_give_one_sum_on_every_run(device):
    count, runs = (200_000, 40) if device == "cpu" else (10_000, 3)
    values, cells = randn(count), randint(0, 4, count)
    arguments = put(device, (torch.zeros(4), 0, cells, values))
    sums = {tuple(df.index_add(*arguments).tolist()) for _ in range(runs)}
    assert len(sums) == 1
    exact = torch.zeros(4).double().index_add(0, cells, values.double())
    assert sums.pop() == pytest.approx(exact.tolist(), abs=1e-2)


@pytest.mark.parametrize("bad", [6, -1, 2**32])
def test_a_bad_index_raises_and_the_next_call_works(device, bad):
    x, source = put(device, (X, SOURCE[:3]))
    with pytest.raises(df.BoundsError, match=rf"index_add: index\[1\] is {bad}, .*0\.\.5"):
        df.index_add(x, 0, put(device, torch.tensor([0, bad, 2])), source)
    good = torch.tensor([0, 5, 2])
    assert_matches(df.index_add(x, 0, put(device, good), source), X.index_add(0, good, SOURCE[:3]))


@pytest.mark.parametrize(("mode", "expected"), [("drop", [0, 2, 0]), ("clamp", [1, 2, 3])])
def test_a_bad_index_can_be_dropped_or_clamped(device, mode, expected):
    x, index, source = put(device, (torch.zeros(3), torch.tensor([-4, 1, 3]), torch.arange(1.0, 4)))
    assert df.scatter(x, 0, index, source, out_of_range=mode).tolist() == expected


def test_no_indices_leave_the_input_as_it_is(device):
    assert_matches(df.index_add(*put(device, (X, 0, INDEX[:0, 0], SOURCE[:0]))), X)


def test_a_result_that_is_known_to_be_empty_can_be_written(device):
    def body(xp, x, index, source):
        return x.to(torch.uint8).repeat([1, 0, 2, 1])[1:, :, 1:, 0].scatter(1, index, source)

    x, index = torch.zeros(5, 2, 0, 2, dtype=torch.bool), torch.zeros(4, 0, 0, dtype=torch.int64)
    check(device, body, x, index, index.to(torch.uint8))
