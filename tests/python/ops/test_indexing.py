import pytest
import torch

import detfuse as df
from support.oracle import assert_matches, check, put, randint, randn

READS = {
    "gather": lambda xp, x, i, j: xp.gather(x, 2, (i[:, None] + j).abs()[None] % 6),
    "index_select": lambda xp, x, i, j: x.index_select(1, j.abs().int()),
    "take_along_dim": lambda xp, x, i, j: xp.take_along_dim(x, j[None, None], 2),
    "take_along_dim flat": lambda xp, x, i, j: xp.take_along_dim(x, j.abs()[None]),
    "negative indices wrap": lambda xp, x, i, j: x[i],
    "adjacent tensors": lambda xp, x, i, j: x[:, i[:, None], j],
    "tensors split by a slice": lambda xp, x, i, j: x[i[:, None], 1:, j],
    "integers apply first": lambda xp, x, i, j: x[1, None, :, j],
    "lists": lambda xp, x, i, j: x[..., range(3), [5, 0, -1]],
    "an index of an index": lambda xp, x, i, j: x[:, :, j[i]],
    "no indices": lambda xp, x, i, j: x[:, i[:0]],
}


@pytest.mark.parametrize("name", READS)
def test_reads_match_pytorch(device, name):
    check(device, READS[name], randn(4, 5, 6), randint(-4, 4, 3), randint(-4, 5, 7), tolerance=0)


def test_a_bad_index_raises_with_position_and_value_and_the_next_call_works(device):
    x, good = randn(10), randint(0, 10, 50_000)
    bad = good.clone()
    bad[17], bad[40_000] = 10, -3
    with pytest.raises(df.BoundsError, match=r"gather: index\[17\] is 10, .*\(valid: 0\.\.9\)"):
        df.gather(put(device, x), 0, put(device, bad))
    assert_matches(df.gather(put(device, x), 0, put(device, good)), x[good])


@pytest.mark.parametrize("bad", [4, -5, 2**32 + 1, -(2**63)])
def test_an_index_is_checked_before_it_is_narrowed(device, bad):
    x, index = put(device, (randn(4), torch.tensor([0, bad])))
    with pytest.raises(IndexError, match=rf"\[1\] is {bad},"):
        x[index]


def test_a_bad_index_raises_even_if_its_result_is_never_used(device):
    first_row = df.fuse(lambda x, index: x[index][:1])
    with pytest.raises(df.BoundsError, match=r"\[2\] is 9"):
        first_row(*put(device, (randn(4), torch.tensor([0, 1, 9]))))


def test_bad_indices_can_be_clamped_or_filled_instead(device):
    @df.fuse
    def f(x, i):
        return (
            df.gather(x, 0, i, out_of_range="clamp"),
            df.index_select(x, 0, i, out_of_range="fill", fill=-7),
            df.index(x, i, out_of_range="fill"),
        )

    arguments = put(device, (torch.tensor([10, 11, 12]), torch.tensor([-1, 1, 3])))
    assert [r.tolist() for r in f(*arguments)] == [[10, 11, 12], [-7, 11, -7], [12, 11, 0]]
    assert f.explain(*arguments).checks == []


def test_clamping_does_not_make_a_read_from_an_empty_tensor_safe(device):
    f = df.fuse(lambda x, i: x[i.clamp(0, x.shape[0] - 1)])
    with pytest.raises((df.BoundsError, df.ShapeError)):
        f(*put(device, (torch.empty(0), torch.tensor([0]))))


def test_indices_of_other_types_are_refused():
    with pytest.raises(df.DTypeError, match="int32 or int64"):
        df.index(randn(1), torch.tensor([0.0]))
