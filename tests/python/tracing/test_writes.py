"""In-place ops and views under `fuse`, against eager mode."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import detfuse as df
from support.eager import X, agrees, leaf, line_of
from support.oracle import assert_matches, put, randn


def through_a_slice(b):
    b = b.clone()
    xy = b[:2]
    xy += 1
    return b


def test_a_write_through_a_view_reaches_its_base(device):
    assert_matches(df.fuse(through_a_slice)(put(device, X)), torch.tensor([1.2, 1.4, 0.6, 0.8]))


def views_of_views(x):
    y = x * 2
    corner, column = y.t()[1:, ::2], y[:, 1]
    corner.mul_(3).add_(x[0, 0])
    y.view(-1)[-2:] = 7
    y.unsqueeze(0).permute(2, 0, 1)[0].neg_()
    return y, corner, column


def pieces(x):
    y = x.clone()
    left, right = y.chunk(2, 1)
    first, second, *_ = y.unbind(0)
    right -= left
    second.copy_(first)
    y.split([1, 5], -1)[1].narrow(1, -2, 2).clamp_(min=0)
    y.select(0, -1).zero_()
    return y, left, right


def masks_and_indices(x):
    y = x + 0
    y[y > 0.5] = 0
    y[[0, 2], 1:3] += 1
    y[y[:, 0] < 0] *= 2
    y[..., None][1].masked_fill_(x[1, :, None] < 0, 9)
    y.index_add_(0, torch.tensor([1, 1]), x[:2])
    return y


def copies_are_left_alone(x):
    y = x * 1
    copies = y[[0]], y.flip(0), y.t().reshape(-1), y.t().contiguous(), y.double(), y.clone()
    aliases = y.reshape(-1), y.contiguous(), y.float(), y.flatten()[:3], y[1:].reshape(2, -1)
    for copy in copies:
        copy += 1
    y *= 3
    aliases[0][4] = 5
    return y, copies, aliases


def out_and_inplace(x):
    y, z = torch.empty_like(x), torch.empty(0)
    torch.add(x.detach(), 1, out=y)
    torch.mul(x.detach()[0], 2, out=y[1])
    torch.cat([y, y], out=z)
    w = x * 1
    F.relu(w[:, :3], inplace=True)
    return y, z, w, w.clone().unsqueeze_(0).sigmoid_()


def unseen_by_autograd(x):
    y = x * x
    view = y[1:]
    with torch.no_grad():
        y[1] = 3
    y.detach()[:, 0] += 1
    y.data.add_(2)
    return y * x, view


def through_pytorch(x):
    y = x.detach().clone()
    y[1:].cumprod_(1)
    y.fill_diagonal_(4)
    return y


@pytest.mark.parametrize(
    "function",
    [views_of_views, pieces, masks_and_indices, copies_are_left_alone, out_and_inplace,
     unseen_by_autograd, through_pytorch],
)  # fmt: skip
def test_values_and_gradients_are_those_of_eager_mode(function):
    x = randn(4, 6)
    agrees(function, x if function is pieces else leaf(x))


def test_whether_reshape_gave_a_view_follows_the_strides_of_each_call():
    def f(x):
        y = x * 2
        y.reshape(-1)[0] = 9
        y.contiguous()[1] = 8
        return y

    fused = df.fuse(f)
    for x in (randn(3, 4), randn(4, 3).t(), randn(5, 6), randn(4, 8)[:, ::2]):
        agrees(f, x, fused=fused)
    assert fused.trace_count == 3


def test_a_copy_of_an_argument_may_be_written_but_the_argument_may_not():
    def f(x):
        y = x.permute(1, 0).contiguous()
        y[0] += 1
        return y

    fused = agrees(f, randn(3, 4))
    with pytest.raises(df.ArgumentError, match="writes to its argument x"):
        fused(randn(4, 3).t())


def test_a_write_that_may_or_may_not_have_reached_a_tensor_loses_it():
    def f(x, reads_base):
        base = x.t().sort(0).values
        flat = base.reshape(-1)
        flat[0] = 1
        return base if reads_base else flat

    fused = agrees(f, randn(3, 4), False)
    with pytest.raises(df.ArgumentError, match="may or may not share memory"):
        fused(randn(3, 4), True)


def add_one(x):
    x += 1


TABLE = torch.ones(4)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x[1:].zero_(), lambda x: x.float().mul_(2), lambda x: x.view(2, 2).t().fill_(0),
        lambda x: torch.neg(x, out=x), lambda x: x.unsqueeze_(0), lambda x: x.uniform_(),
        lambda x: TABLE.add_(x), lambda x: TABLE.add_(1), lambda x: TABLE[:2].copy_(x[:2]),
        lambda x: F.relu(x, inplace=True), lambda x: x.data.clamp_(0, 0.1),
    ],
)  # fmt: skip
def test_a_write_to_an_input_raises_with_its_line(write):
    x = X.clone()
    with pytest.raises(df.ArgumentError, match=rf"input.*{line_of(write)}"):
        df.fuse(write)(x)
    assert_matches([x, TABLE], [X, torch.ones(4)])


@pytest.mark.parametrize("x", [X, X.numpy()], ids=["torch", "numpy"])
def test_augmented_assignment_to_an_argument_says_what_to_write_instead(x):
    with pytest.raises(df.ArgumentError, match=rf"x = x \+ 1.*{line_of(add_one, 1)}"):
        df.fuse(add_one)(x)


def test_a_write_to_a_captured_numpy_array_is_undone_and_raises():
    table = np.ones(4, np.float32)

    def f(x):
        table[0] = 5
        return x * table

    with pytest.raises(df.ArgumentError, match=rf"writes to table.*{line_of(f, 1)}"):
        df.fuse(f)(X)
    assert table.tolist() == [1] * 4


def test_numpy_code_shares_memory_as_numpy_does():
    def f(x):
        y = x * 2
        flat, row, total = y.flatten(), y[0], y[1, 1]
        before = total
        flat += 1
        row -= 1
        total += 5
        y[1, :2] = [7, 8]
        return y, flat, total, before, x.size

    x = np.float32([[1, 2, 3], [4, 5, 6]])
    np.testing.assert_equal(df.fuse(f)(x), f(x))


@pytest.mark.parametrize(
    ("write", "error"),
    [
        (lambda x: x.long().mul_(0.5), df.DTypeError),
        (lambda x: x[:1].clone().add_(x), df.ShapeError),
        (lambda x: (x[:1] * 1).expand(3).add_(1), df.ArgumentError),
    ],
)
def test_a_write_that_eager_mode_refuses_is_refused(write, error):
    with pytest.raises(RuntimeError):
        write(X)
    with pytest.raises(error):
        df.fuse(write)(X)


def test_augmented_assignment_in_a_loop_body_binds_anew():
    def total(x):
        def step(i, acc):
            acc += x[i]
            return acc

        return df.fold(0, x.shape[0], 0.0, step)

    assert_matches(df.fuse(total)(X), X.sum())


@pytest.mark.parametrize(
    "same",
    [
        lambda y: y.float(), lambda y: +y, lambda y: y.flatten(1), lambda y: y.contiguous(),
        lambda y: y.t().contiguous().t(), lambda y: torch.broadcast_tensors(y, y[0])[0],
        lambda y: y[0].ravel(), lambda y: y.contiguous().contiguous(),
    ],
)  # fmt: skip
def test_an_op_that_returns_its_input_keeps_the_gradient_under_no_grad(same):
    def f(x):
        y = x * 2
        with torch.no_grad():
            z = same(y)
        return z * x

    fused = agrees(f, leaf(randn(3, 4)))
    agrees(f, leaf(randn(4, 3).t()), fused=fused)


@pytest.mark.parametrize("same", [lambda y: y.float(), lambda y: y.contiguous()])
def test_a_change_of_shape_reaches_each_name_of_a_tensor(same):
    def f(x):
        y = x * 2
        z = same(y)
        z.unsqueeze_(0)
        y.transpose_(0, 1)
        return y, z

    agrees(f, randn(4, 3).t(), fused=agrees(f, randn(3, 4)))


def test_a_change_of_shape_that_autograd_missed_raises_once_it_matters():
    def f(x, detaches):
        y = x * 2
        with torch.no_grad():
            y.t_().t_()
            return y.detach() if detaches else y

    fused = agrees(f, leaf(randn(3, 3)), True)
    agrees(f, randn(3, 3), False, fused=fused)
    with pytest.raises(df.ArgumentError, match="may or may not have kept its gradient"):
        fused(leaf(randn(3, 3)), False)


def test_an_expand_that_repeats_nothing_may_be_written():
    def f(x):
        y = x * 2
        y.expand(1, *x.shape).add_(x)
        return y

    agrees(f, leaf(randn(3, 4)))


def test_a_write_through_pytorchs_view_of_a_copy_spares_the_argument():
    def f(x):
        diagonal = x.t().contiguous().diagonal()
        diagonal += 1
        return diagonal, x + 1

    agrees(f, randn(3, 3))


def test_numpy_lays_out_the_sum_of_two_layouts_in_its_own_way():
    def f(x, y):
        total = x + y
        flat = total.reshape(-1)
        total += 1
        return flat

    x, y = randn(4, 3).numpy().T, randn(3, 4).numpy()
    np.testing.assert_equal(df.fuse(f)(x, x), f(x, x))
    with pytest.raises(df.ArgumentError, match="may or may not share memory"):
        df.fuse(f)(x, y)


def test_a_view_whose_base_was_detached_in_place_raises():
    def f(x, reads_view):
        y = x * 2
        view = y[1:]
        y.detach_()
        y += 1
        return (view if reads_view else y) * x[0]

    fused = agrees(f, leaf(X), False)
    with pytest.raises(df.ArgumentError, match="may or may not have kept its gradient"):
        fused(leaf(X), True)


def test_enable_grad_does_nothing_in_inference_mode():
    def f(x):
        with torch.inference_mode(), torch.enable_grad():
            y = x * 2
        return y + x

    fused = agrees(f, leaf(X))
    with torch.inference_mode():
        agrees(f, X, fused=fused)


def test_a_numpy_scalar_shares_no_memory():
    def f(x):
        total = x.sum()
        total.reshape(-1)[0] = 9
        return total

    np.testing.assert_equal(df.fuse(f)(np.float32([1, 2])), 3)
