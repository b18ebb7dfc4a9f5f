"""Loops in which each size builds on the last compile in time near linear, and are right."""

import functools
import time

import pytest
import torch

import detfuse as df
from support.gradient_oracle import check_gradients
from support.oracle import TORCH, assert_matches, put, randn

# Each takes the library, the tensor so far, a tensor of another length and the step's number.
STEPS = {
    "rotate": lambda xp, x, y, k: xp.cat([x[1:], x[:1]]),
    "rotate_back": lambda xp, x, y, k: xp.cat([x[-(k % 3 + 1) :], x[: -(k % 3 + 1)]]),
    "grow": lambda xp, x, y, k: xp.cat([x[:1] + 1, x]),
    "shuffle": lambda xp, x, y, k: xp.cat([x[::2], x[1::2]]),
    "window": lambda xp, x, y, k: xp.cat([x[1:], y])[-50:],
    "masked": lambda xp, x, y, k: xp.cat([x[1:], x[:1]]) if k else x[x[:, 0] > 0],
}


def chain(name, times):
    step = STEPS[name]
    return lambda xp, x, y: functools.reduce(lambda z, k: step(xp, z, y, k), range(times), x)


def seconds_to_plan(name, times):
    start = time.process_time()
    df.explain(functools.partial(chain(name, times), df), randn(9, 2), randn(3, 2))
    return time.process_time() - start


@pytest.mark.parametrize("name", STEPS)
def test_eight_times_the_steps_take_far_less_than_64_times_as_long(name, request):
    if name not in ("rotate", "grow", "masked"):
        request.getfixturevalue("thorough")
    assert seconds_to_plan(name, 480) < 24 * seconds_to_plan(name, 60)


@pytest.mark.parametrize("name", STEPS)
def test_one_trace_is_right_at_every_length(name, device, request):
    if device != "cpu" and name != "masked":
        request.getfixturevalue("thorough")
    body = chain(name, 40)
    fused = df.fuse(functools.partial(body, df))
    for rows, others in ((9, 3), (70, 1), (1, 0), (0, 2)):
        arguments = randn(rows, 2), randn(others, 2, seed=1)
        assert_matches(fused(*put(device, arguments)), body(TORCH, *arguments))


@pytest.mark.parametrize("name", ["window", "masked"])
def test_gradients_pass_through(name):
    check_gradients("cpu", chain(name, 40), randn(9, 2).double(), randn(3, 2).double())


def test_a_size_from_a_chain_may_be_tied_to_an_arguments():
    def body(xp, x, y):
        return chain("rotate", 40)(xp, x, y) + x + y

    x = randn(9, 2)
    fused = df.fuse(functools.partial(body, df))
    assert_matches(fused(x, x * 2), body(TORCH, x, x * 2))
    with pytest.raises(df.ShapeError):
        fused(x, x[:5])


def test_a_running_offset_may_pass_the_limit_on_depth():
    def pick(x, y):
        offset = 0
        for _ in range(2500):
            offset = (offset + y.shape[0]) % x.shape[0]
        return x[offset] * 2

    fused = df.fuse(pick)
    for arguments in ((randn(9, 2), randn(4)), (randn(7, 2), randn(5))):
        assert_matches(fused(*arguments), pick(*arguments))


def test_torch_compile_knows_the_size_of_a_chain():
    body = chain("grow", 40)
    fused = df.fuse(functools.partial(body, df))
    compiled = torch.compile(lambda x: fused(x, x) * 2, backend="aot_eager", fullgraph=True)
    assert_matches(compiled(randn(5, 2)), body(TORCH, randn(5, 2), None) * 2)


def test_5000_steps_are_right(thorough):
    x = randn(37, 2)
    assert_matches(df.fuse(functools.partial(chain("rotate", 5000), df))(x, x), x.roll(-5000, 0))
