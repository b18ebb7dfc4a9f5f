"""Large graphs compile to code that grows no faster than they do, and limits are refused."""

import functools

import numpy as np
import pytest
import torch

import detfuse as df
from support.gradient_oracle import check_gradients
from support.oracle import TORCH, assert_matches, check, randn, run_python

X, ROWS = randn(4, 6, dtype=torch.float64), torch.tensor([1, 2, 3, 0])

# Each takes the library, the tensor so far, a permutation of its rows and the step's number.
CHAINS = {
    "pointwise": lambda xp, x, i, k: x * (1 + k * 1e-9) if k % 2 else x + k * 1e-6,
    "views": lambda xp, x, i, k: (x.transpose(0, 1), x.flip(0), x.reshape(x.shape[::-1]))[k % 3],
    "pads_and_slices": lambda xp, x, i, k: xp.pad(x, (1, 0)) if k % 2 else x[:, 1:],
    "gathers": lambda xp, x, i, k: x[i],
    "reductions": lambda xp, x, i, k: x - x.mean(k % 2, keepdim=True) / 64,
}
# Each step uses the tensor so far twice, so a walk that forgets where it has been takes 2^40.
DIAMONDS = {
    "pointwise": lambda xp, x, i, k: (x + 1) * 0.75 + x * 0.25,
    "views": lambda xp, x, i, k: x.flip(0) * 0.9 + x.transpose(0, 1).reshape(x.shape) * 0.1,
    "shifts": lambda xp, x, i, k: xp.pad(x, (1, -1)) * 0.1 + xp.cat([x[:, 1:], x[:, :1]], 1),
    "gathers": lambda xp, x, i, k: x[i] * 0.9 + x[i.flip(0)] * 0.1,
    "reductions": lambda xp, x, i, k: x.softmax(k % 2) + x,
}


def repeated(step, times):
    return lambda xp, x, i: functools.reduce(lambda y, k: step(xp, y, i, k), range(times), x)


def code_size(step, times, target):
    """The characters in all kernels of a function and its gradient, those of equal ones too."""

    def both(x, i):
        y = repeated(step, times)(df, x, i)
        return y, df.grad(y, x, y)

    return sum(len(kernel.source) for kernel in df.explain(both, X, ROWS, target=target).kernels)


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize(
    ("step", "times"),
    [(CHAINS[name], 30 if name in ("gathers", "reductions") else 300) for name in CHAINS]
    + [(step, 20) for step in DIAMONDS.values()],
    ids=[f"chain_of_{name}" for name in CHAINS] + [f"diamond_of_{name}" for name in DIAMONDS],
)
def test_twice_the_graph_makes_about_twice_the_code(step, times, target, request):
    if target != "cpu":
        request.getfixturevalue("thorough")
    assert code_size(step, 2 * times, target) < 2.6 * code_size(step, times, target)


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_of_10_000_ops_and_its_gradient_are_right(name, request):
    if name != "pointwise":
        request.getfixturevalue("thorough")
    check_gradients("cpu", repeated(CHAINS[name], 10_000), X, ROWS)


@pytest.mark.parametrize("name", DIAMONDS)
def test_a_diamond_40_deep_and_its_gradient_are_right(name):
    check("cpu", repeated(DIAMONDS[name], 40), X, ROWS)
    check_gradients("cpu", repeated(DIAMONDS[name], 40), X, ROWS)


def test_a_long_chain_of_reshapes_keeps_its_indices_small():
    body = repeated(CHAINS["views"], 400)
    x = randn(4, 50)
    assert_matches(df.fuse(lambda x, i: body(df, x, i))(x, ROWS), body(TORCH, x, ROWS))


def test_sizes_stay_shallow_in_a_loop_that_slices_or_appends():
    """Each step would else nest the size deeper, and pass the limit on depth."""
    sizes = []

    class TracedError(Exception):
        """Ends the call before thousands of joins are compiled."""

    def grow_and_shrink(x):
        y = x
        for _ in range(4200):
            y = df.cat([y, x])
        for _ in range(4200):
            y = y[1:]
        sizes.append(int(y.shape[0]))
        raise TracedError

    with pytest.raises(TracedError):
        df.fuse(grow_and_shrink)(np.ones(2))
    assert sizes == [4202]


def test_a_thread_with_a_small_stack_compiles_the_deepest_expressions():
    script = """
        import threading, numpy as np, detfuse as df

        def power(x, depth):
            def body(i):
                y = x[i]
                for _ in range(depth):
                    y = y * x[i]
                return y
            return df.compute(x.shape, body)

        def work():
            x = np.float32([1, -1])
            print(*df.fuse(lambda x: power(x, 4000))(x))
            print(*df.fuse(lambda x: df.grad(power(x, 1000), x))(x)[0])

        threading.stack_size(256 << 10)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    """
    assert run_python(script).split() == ["1.0", "-1.0", "1001.0", "1001.0"]


def loop(times, step):
    return lambda x: functools.reduce(lambda y, _: step(y), range(times), x)


def huge(*shape):
    return np.broadcast_to(np.float32(0), shape)


PAST_A_LIMIT = {
    "rank": (lambda x: x[None], huge(*[1] * 12), "at most 12 axes"),
    "rank_of_an_argument": (lambda x: x.sum(), huge(*[1] * 13), "13 axes, but .* at most 12"),
    "stages": (loop(10**9, lambda x: df.stack([x] * 1000)[0]), huge(2), "at most 250000 stages"),
    "depth": (
        lambda x: df.compute(x.shape, lambda i: loop(10**9, lambda y: y * y)(x[i])),
        huge(2),
        "nested more than 4096 deep",
    ),
    "sizes_from_data": (loop(10**9, lambda x: x[x > 0]), huge(2), "at most 4096 sizes"),
    "axis": (lambda x: x[:1], huge(2**48 + 1), r"2\^48|281474976710656"),
    "mask": (lambda x: x[x > 0], huge(2**31), r"fewer than 2\^31"),
    "sort": (lambda x: x.topk(1), huge(2**31), r"2\^31"),
    "sampled_axis": (lambda x: df.interpolate(x, size=2), huge(1, 1, 2**31), r"2\^31"),
    "unique_slice": (lambda x: df.unique(x, dim=0), huge(2, 33), "32"),
    "pieces": (lambda x: x.unbind(0), huge(4097), "at most 4096 pieces"),
    "table": (lambda x: x + df.tensor([0.0] * 1025), huge(1), "1024"),
    "sampling_ratio": (
        lambda x: df.ops.roi_align(x, df.zeros(1, 5), 1, sampling_ratio=1025),
        huge(1, 1, 1, 1),
        "1024",
    ),
    "nesting": (lambda x: x, loop(40, lambda x: (x,))(huge(1)), "32"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_by_name(name):
    function, argument, message = PAST_A_LIMIT[name]
    launches = df.stats().launches
    with pytest.raises((df.ArgumentError, df.ShapeError), match=message):
        df.fuse(function)(argument)
    assert df.stats().launches == launches
