"""`grad`, `detach` and `with_gradient`, and the gradients of users' own ops."""

import math

import numpy as np
import pytest
import torch

import detfuse as df
from support.gradient_oracle import at_bounds, check_gradients, gradients_of
from support.oracle import assert_matches, distinct, randint, randn


def test_numpy_in_and_numpy_out_with_the_loss():
    @df.fuse
    def step(x, unused):
        loss = (x * x).sum()
        return loss, df.grad(loss, [x, unused])

    loss, (by_x, by_unused) = step(np.float32([1, 2]), np.ones((2, 1)))
    assert (loss, by_x.tolist(), by_x.dtype) == (5, [2, 4], np.float32)
    assert (by_unused.tolist(), by_unused.dtype) == ([[0], [0]], np.float64)


def test_grad_outputs_broadcast_and_default_to_ones():
    @df.fuse
    def weighted(x, row, scale):
        return df.grad([x * 2, x * 30, x * 400], x, [row, None, scale])[0]

    x, row = np.zeros((2, 2), np.float32), np.float32([1, 2])
    assert weighted(x, row, 0.5).tolist() == [[232, 234]] * 2


def test_inputs_may_be_intermediate_repeated_captured_or_the_output_itself():
    weight = np.float32([5, 7])

    @df.fuse
    def several(x):
        doubled = x * 2
        y = doubled * doubled * weight
        return df.grad(y, [doubled, x, x, weight, y])

    found = [gradient.tolist() for gradient in several(np.float32([1, 2]))]
    assert found == [[20, 56], [40, 112], [40, 112], [4, 16], [1, 1]]


def test_a_list_argument_may_be_the_inputs():
    found = df.fuse(lambda items: df.grad(df.cat(items).square(), items))([randn(2), randn(3)])
    assert_matches(found, [2 * randn(2), 2 * randn(3)])


def test_detach_and_with_gradient_on_tensors_and_on_elements():
    def whole(x):
        return x * x.detach() + df.with_gradient(x.round(), x * 10) + x.round()

    def by_element(x):
        return df.compute(x.shape, lambda i: whole(x[i]))

    x = torch.tensor([0.25, 2.75])
    for body in (whole, by_element):
        assert df.fuse(body)(x).tolist() == [0.0625, 13.5625]
        assert gradients_of("cpu", body, x) == [[10.25, 12.75]]


def test_rules_cost_a_forward_pass_nothing():
    def source(body):
        return [kernel.source for kernel in df.explain(body, randn(9), target="sm_90").kernels]

    def costly(x):
        return df.compute(x.shape, lambda i: df.with_gradient(x[i] * 2, x[i].erf()))

    assert source(costly) == source(lambda x: df.compute(x.shape, lambda i: x[i] * 2))
    [text] = source(lambda x: df.with_gradient(x * 2, x.sort().values.erf()))
    assert "erf" not in text


@at_bounds
def test_functions_keep_their_conventions_inside_a_body():
    def formula(xp, x, y):
        return xp.maximum(x, y) + 2 * x.relu() + 4 * x.clamp(-1, 1) + x.sigmoid() + y.abs().log2()

    def body(xp, x, y):
        return xp.compute(x.shape, lambda i: formula(xp, x[i], y[i]))

    x, y = torch.tensor([-200, -1, 0, 1, 2.0]), torch.tensor([3, -1, 1, 1, 2.0])
    check_gradients("cpu", body, x, y, reference=lambda x, y: formula(torch, x, y))


def test_users_reductions_with_bounds_from_data(device):
    def body(xp, x, ends):
        def over(combiner):
            def segment(s, c):
                return xp.reduce(ends[s], ends[s + 1], lambda i: x[i, c] * x[0, c], combiner)

            return xp.compute((ends.shape[0] - 1, x.shape[1]), segment)

        return {combiner: over(combiner) for combiner in ("sum", "max")}

    def reference(x, ends):
        segments = (x * x[0]).split(ends.diff().tolist())
        return {
            "sum": torch.stack([rows.sum(0) for rows in segments]),
            "max": torch.stack([rows.amax(0) for rows in segments]),
        }

    check_gradients(device, body, randn(12, 3), torch.tensor([0, 5, 6, 12]), reference=reference)


def test_a_user_s_convolution_and_matrix_product():
    def body(xp, x, w):
        def convolved(i, c):
            def tap(k):
                j = 2 * i + k - 1
                return xp.load(x, (j, c), (j >= 0) & (j < x.shape[0])) * w[k, c]

            return xp.reduce(0, w.shape[0], tap)

        def product(i, j):
            return xp.reduce(0, x.shape[1], lambda k: x[i, k] * w[j, k])

        return {
            "convolution": xp.compute((x.shape[0] // 2, x.shape[1]), convolved),
            "product": xp.compute((x.shape[0], w.shape[0]), product),
        }

    def reference(x, w):
        rows = torch.conv1d(x.T[None], w.T[:, None], stride=2, padding=1, groups=4)
        return {"convolution": rows[0].T, "product": x @ w.T}

    check_gradients("cpu", body, randn(10, 4), randn(3, 4, seed=1), reference=reference)


def test_a_user_s_lookup_sends_gradients_to_the_table_and_the_positions():
    def blend(table, position):
        low = position.floor()
        return table[low.long()] * (1 - (position - low)) + table[low.long() + 1] * (position - low)

    def body(xp, table, positions):
        return xp.compute(positions.shape, lambda i: blend(table, positions[i]))

    check_gradients("cpu", body, randn(6), distinct(20) * 5, reference=blend)


def test_second_derivatives():
    def body(xp, x, index):
        image = x[None, None]
        results = {
            "sigmoid": x.sigmoid(),
            "log2": (x.abs() + 1).log2(),
            "powers": (x.abs() + 1) ** -2 + xp.maximum(x, -x * 2) ** 3,
            "softmax": x.softmax(1),
            "amax": x.amax(0),
            "cumsum": x.cumsum(1),
            "gather": x[index],
            "mask": x[x > 0],
            "topk": x.topk(2).values,
            "scatter": x.scatter_reduce(0, index[:, None].expand(-1, 5), x * 2, "amax"),
            "repeat": x.repeat(2, 2),
            "reflect": xp.pad(image, (1, 2, 2, 1), "reflect"),
            "bilinear": xp.interpolate(image, (7, 3), mode="bilinear"),
        }
        if xp is df:
            return {name: df.grad(y.sin(), x)[0] for name, y in results.items()}
        return {
            name: torch.autograd.grad(y.sin().sum(), x, create_graph=True)[0]
            for name, y in results.items()
        }

    check_gradients("cpu", body, randn(4, 5), randint(0, 4, 4), tolerance=1e-4)


def test_the_side_that_where_does_not_take_sends_no_nan():
    def body(x):
        return df.compute(x.shape, lambda i: df.where(x[i] > 0, x[i].sqrt(), 0))

    assert gradients_of("cpu", body, torch.tensor([4, 0, -1.0])) == [[0.25, 0, 0]]


def test_infinite_and_nan_gradients_arrive():
    @df.fuse
    def passed(x, seed):
        ys = [x.sigmoid(), x.clamp(-9, 9), x.sort().values, x[x > 0], x[:, None].amax(1)]
        return [df.grad(y, x, seed)[0] for y in ys]

    for gradient in passed(torch.tensor([1.0, 2, 3]), torch.tensor([math.inf, math.nan, 1])):
        assert gradient[0] == math.inf and gradient[1].isnan() and gradient[2].isfinite()


def product(x):
    return df.fold(0, x.shape[0], 1.0, lambda i, total: total * x[i])


def test_a_fold_has_no_gradient_unless_it_is_given_one():
    x = torch.tensor([2.0, 4])
    with pytest.raises(df.GradientError, match="fold has no gradient"):
        gradients_of("cpu", product, x)
    assert gradients_of("cpu", lambda x: product(x.detach()) * x, x) == [[8, 8]]

    def with_rule(x):
        value = product(x)
        return df.with_gradient(value, (x * df.detach(value / x)).sum())

    assert gradients_of("cpu", with_rule, x) == [[4, 2]]


def test_a_bad_index_raises_even_if_only_the_gradient_is_returned():
    with pytest.raises(df.BoundsError, match=r"index\[1\] is 5"):
        gradients_of("cpu", lambda x, index: x[index], randn(3), torch.tensor([0, 5]))


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda x: df.grad(x.argmax(), x), df.GradientError, "outputs must be floating point"),
        (lambda x: df.grad(x, x.long()), df.GradientError, "inputs must be floating point"),
        (lambda x: df.grad(x, 2.0), df.GradientError, "inputs must be tensors"),
        (lambda x: df.grad(x * 2, x[1:]), df.GradientError, r"inputs\[0\] was made after"),
        (lambda x: df.grad([x, x], x, [x]), df.ArgumentError, "an entry for each of 2 outputs"),
        (lambda x: df.grad(x, x, x[1:]), df.ShapeError, "does not broadcast"),
        (lambda x: df.grad(x, x, x.long()), df.DTypeError, "must be floating point"),
        (lambda x: df.with_gradient(x, x[1:]), df.ShapeError, "must have one shape"),
        (lambda x: df.with_gradient(x.long(), x), df.DTypeError, "must be floating point"),
        (
            lambda x: df.compute(x.shape, lambda i: df.grad(x[i] * 2, x)[0][i]),
            df.ArgumentError,
            "cannot depend on the index",
        ),
    ],
)
def test_mistakes_are_named(body, error, message):
    with pytest.raises(error, match=message):
        df.fuse(body)(randn(3))


def test_grad_outside_a_fused_function_is_refused():
    x = df.asarray(np.ones(3))
    with pytest.raises(df.ArgumentError, match="only inside a fused function"):
        df.grad(x * 2, x)
