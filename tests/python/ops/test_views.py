import pytest
import torch

import detfuse as df
from support.oracle import check, randint, randn

VIEWS = {
    "permute": lambda xp, x: x.permute(2, 0, 1).transpose(0, -1).flip(0, 2)[1].T,
    "reshape": lambda xp, x: x.reshape(-1, 5).flatten(0).view(x.size(0), 2, -1),
    "odd slice of a reshape": lambda xp, x: xp.reshape(x.permute(1, 0, 2), (-1,))[3:-2:2],
    "slices": lambda xp, x: x[-1, ..., None, 1:100:3] + x[0, -100:, None, :2],
    "empty slice": lambda xp, x: x[:, 3:1],
    "narrow and select": lambda xp, x: x.narrow(1, 1, 2).select(2, -2),
    "squeeze": lambda xp, x: x[:1, :, 2:3].unsqueeze(-1).squeeze(0).squeeze(),
    "expand": lambda xp, x: x[:, :1].expand(2, -1, 4, -1) + x[0, 0].expand_as(x),
    "repeat": lambda xp, x: x.repeat(2, 1, 2, 3),
    "pieces": lambda xp, x: xp.stack([*x.unbind(1), *x.permute(1, 0, 2)], -1),
    "splits": lambda xp, x: xp.cat(
        [*x.split(2, 2)[::-1], x.split([1, 4], 2)[1], x.chunk(2, 2)[1]], 2
    ),
    "cat promotes": lambda xp, x: xp.concat((x > 0, x[:, :0], x.long(), x), 1),
    "meshgrid": lambda xp, x: xp.stack(xp.meshgrid(x[0, 0], x[:, 1, 1], indexing="xy")),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_match_pytorch(device, name):
    check(device, VIEWS[name], 3 * randn(3, 4, 5), tolerance=0)


def test_a_list_argument_is_joined_along_any_axis(device):
    items = [randn(2, 3, seed=seed) for seed in range(3)]
    check(device, lambda xp, xs: xp.cat(xs), [randn(rows, 3) for rows in (2, 0, 5, 1)])
    check(device, lambda xp, xs: xp.stack(xs, 1), items)
    check(device, lambda xp, xs: xp.cat(xs, -1), items)


def test_tensors_are_made_from_numbers_and_sizes(device):
    def body(xp, x, step):
        n = x.shape[0]
        return {
            "arange": xp.arange(n, device=x.device),
            "arange down": xp.arange(2 * n, 0, -2, dtype=xp.int32),
            "arange real": xp.arange(0, n / 2, step),
            "linspace": xp.linspace(-1, step, n),
            "full": xp.full((n,), 7) + xp.full_like(x, 2),
            "zeros": xp.zeros(n) + xp.zeros_like(x, dtype=xp.float64),
            "ones": xp.ones((n,), dtype=xp.uint8) + xp.ones_like(x),
            "new": x.new_zeros(n) + x.new_ones((n,)) + x.new_full((n,), 3) + x.new_tensor([2]),
            "tensor": xp.tensor([[1, n], [step, 4]]),
        }

    check(device, body, randint(0, 9, 6), 0.5)


def test_direct_creation_gives_numpy_or_an_array_on_the_device(device):
    assert df.arange(3).tolist() == [0, 1, 2]
    assert df.tensor([[1.5], [2]]).tolist() == [[1.5], [2]]
    ones = df.ones(2, 1, device=device)
    assert (ones.device, ones.tolist()) == (device, [[1], [1]])


def test_ragged_and_oversized_tables_are_refused():
    with pytest.raises(df.ShapeError, match="differ in length"):
        df.tensor([[1, 2], [3]])
    with pytest.raises(df.ArgumentError, match="1024"):
        df.tensor(list(range(1025)))


def test_an_output_never_aliases_an_input():
    x = torch.arange(4.0)
    same, view, again = df.fuse(lambda x: (x, x[1:], x))(x)
    same += 10
    view += 10
    assert x.tolist() == again.tolist() == [0, 1, 2, 3]
