import numpy as np
import pytest
import torch
import torch.nn.functional as F

import detfuse as df
from support.oracle import assert_matches, put, randint, randn


def test_compute_and_reduce_make_a_matrix_product(device):
    @df.fuse
    def product(a, b):
        df.require(a.shape[1] == b.shape[0], "the inner sizes differ")

        def element(i, j):
            return df.reduce(0, a.shape[1], lambda k: a[i, k] * b[k, j])

        return df.compute((a.shape[0], b.shape[1]), element)

    a, b = randn(9, 33), randn(33, 21, seed=1)
    assert_matches(product(*put(device, (a, b))), a @ b, 1e-5)
    assert product.explain(a, b).checks == []
    with pytest.raises(df.ShapeError, match="the inner sizes differ"):
        product(*put(device, (a, a)))


def test_loop_bounds_come_from_data(device):
    @df.fuse
    def segments(x, starts):
        def over(combiner):
            return df.compute(
                (starts.shape[0] - 1,),
                lambda s: df.reduce(starts[s], starts[s + 1], lambda i: x[i], combiner),
                name="segments",
            )

        return over("sum"), over("max")

    x, starts = randn(100), torch.tensor([0, 7, 7, 90, 100])
    expected = [torch.segment_reduce(x, name, offsets=starts) for name in ("sum", "max")]
    assert_matches(segments(*put(device, (x, starts))), expected)
    with pytest.raises(df.BoundsError, match="segments"):
        segments(*put(device, (x, starts + 1)))


def test_fold_runs_in_order_over_one_accumulator_or_several(device):
    @df.fuse
    def f(x):
        rows, steps = x.shape

        def horner(r):
            return df.fold(0, steps, 0.0, lambda i, total: total * 0.5 + x[r, i])

        def rises(r):
            def step(i, state):
                best, count = state
                return df.maximum(best, x[r, i]), count + (x[r, i] > best)

            return df.fold(1, steps, (x[r, 0], 0), step)[1]

        return df.compute((rows,), horner), df.compute((rows,), rises)

    x = randn(37, 9)
    rises = (x.cummax(1).values.diff() > 0).sum(1)
    assert_matches(f(put(device, x)), (x @ 0.5 ** torch.arange(8, -1, -1), rises))


def test_a_masked_load_may_leave_its_tensor(device):
    @df.fuse
    def max_pool(x):
        height, width = x.shape

        def tap(y, column):
            inside = (y >= 0) & (y < height) & (column >= 0) & (column < width)
            return df.load(x, (y, column), inside, -float("inf"))

        def window(y, column):
            return df.reduce(0, 9, lambda k: tap(y + k // 3 - 1, column + k % 3 - 1), "max")

        return df.compute(x.shape, window)

    x = randn(10, 13)
    assert_matches(max_pool(put(device, x)), F.max_pool2d(x[None], 3, 1, 1)[0], 0)


def test_a_kernel_picks_among_images_of_different_sizes(device):
    @df.fuse
    def batch(images, height, width):
        def pixel(n, y, x):
            inside = (y < df.item_size(images, n, 0)) & (x < df.item_size(images, n, 1))
            return df.load(images, (n, y, x), inside)

        return df.compute((df.length(images), height, width), pixel)

    for sizes in ([(3, 8), (6, 2), (0, 4)], [(5, 5)]):
        images = [randint(1, 9, *size) for size in sizes]
        expected = torch.stack([F.pad(x, (0, 8 - x.shape[1], 0, 6 - x.shape[0])) for x in images])
        assert_matches(batch(put(device, images), 6, 8), expected)
    assert batch.trace_count == 1


def test_called_directly_a_body_sees_its_closure_as_it_is_now():
    x = df.asarray(np.arange(4))

    def body(i):
        return x[3 - i] * factor

    for factor in (2, 5):
        assert df.compute((4,), body).tolist() == [3 * factor, 2 * factor, factor, 0]
    assert df.reduce(0, 4, body, "argmin").item() == 3


def test_an_exception_in_a_body_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        df.compute((3,), lambda i: df.reduce(0, i, lambda j: 1 // 0))


def test_a_loop_index_cannot_be_used_after_its_loop():
    @df.fuse
    def f(x):
        seen = []
        df.compute(x.shape, lambda i: seen.append(i) or x[i])
        return x + seen[0]

    with pytest.raises(df.ArgumentError, match="that has ended"):
        f(randn(3))
