"""Each effect of a fused function happens as often as in eager mode, and leaves no stand-in."""

import dataclasses
import functools
import gc
import io
import itertools
import json
import logging
import random
import threading
import time
import types

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import detfuse as df
from support.oracle import assert_matches

X = torch.tensor([1.0, 2, 3])


@dataclasses.dataclass(slots=True)
class State:
    count: int = 0
    kept: object = None


def both_ways(story):
    """`story` takes a decorator, and yields what it sees."""

    @functools.wraps(story)
    def test():
        found = []
        for wrap in (df.fuse, lambda function: function):
            random.seed(0)
            np.random.seed(0)
            found.append(list(story(wrap)))
        assert_matches(*found)

    del test.__wrapped__
    return test


@both_ways
def test_a_trace_that_starts_again_repeats_no_effect(wrap):
    numbers, log, state = itertools.count(1), io.StringIO(), State()

    @wrap
    def counted(xs):
        state.count += 1
        print("call", file=log)
        return next(numbers) * random.random() * xs[0]

    for _ in range(2):
        yield counted([X, X]), state.count, len(log.getvalue())


@both_ways
def test_a_trace_that_starts_again_undoes_its_own_writes_alone(wrap):
    state = types.SimpleNamespace(own=0, others=0)
    meet = threading.Barrier(2)

    def other():
        meet.wait(5)
        state.others = 100
        meet.wait(5)

    @wrap
    def first(xs):
        state.own += 1
        meet.wait(5), meet.wait(5)
        return xs[0] * 2

    thread = threading.Thread(target=other)
    thread.start()
    yield first([X, X]), state.own, state.others
    thread.join()


@both_ways
def test_draws_through_a_partial_or_after_a_seed(wrap):
    draw = functools.partial(random.random)
    scaled = wrap(lambda x: x * draw())
    seeded = wrap(lambda x: (np.random.seed(1), x * np.random.rand())[1])
    for _ in range(3):
        yield scaled(X), seeded(X), seeded(X), np.random.rand()


@both_ways
def test_a_cache_by_size_gets_real_keys(wrap):
    cache = {}

    @wrap
    def ramp(x):
        if x.shape not in cache:
            cache[x.shape], cache[len(x)] = torch.arange(len(x)), None
        return x * cache[x.shape]

    yield ramp(X), ramp(X), ramp(X[:2]), len(cache)
    assert all(isinstance(key, torch.Size | int) and "traced" not in repr(key) for key in cache)


@both_ways
def test_a_cache_gets_what_autocast_made(wrap):
    state, weight = State(), torch.eye(3) / 3

    @wrap
    def project(x):
        with torch.autocast("cpu"):
            state.kept = weight @ weight if state.kept is None else state.kept
        return x @ state.kept.float()

    yield project(X), project(X), state.kept


@both_ways
def test_tensors_that_wrap_other_memory(wrap):
    state = types.SimpleNamespace(table=np.ones(3, np.float32), gain=torch.tensor(2.0))

    @wrap
    def scaled(x):
        scratch, results = np.zeros(3, np.float32), []
        for i in range(2):
            scratch[:] = i
            results.append(x * torch.from_numpy(scratch))
        return results, x * torch.from_numpy(state.table)

    gained = wrap(lambda x: x * torch.nn.Parameter(state.gain, False))
    yield scaled(X), gained(X)
    old, state.table, state.gain = state.table, state.table.copy(), torch.tensor(5.0)
    old *= 9
    yield scaled(X), gained(X)


@both_ways
def test_equal_objects_are_told_apart_as_keys(wrap):
    class Level:
        pass

    low, high = Level(), Level()
    strides, by_id = {low: 8}, {id(low): 8}
    by_object = wrap(lambda x, level: x * strides.get(level, 1))
    by_number = wrap(lambda x, level: x * by_id.get(id(level), 1))
    for level in (high, low, high):
        yield by_object(X, level), by_number(X, level)


@both_ways
def test_one_code_with_other_globals(wrap):
    state = State()
    scaled = wrap(lambda x: state.kept(x))
    code = compile("lambda x: x * GAIN", "made", "eval")
    for gain in (1.5, 2.5):
        state.kept = eval(code, {"GAIN": gain, "__name__": "made"})
        yield scaled(X)


def test_a_logger_that_the_function_asks_for_follows_its_level(caplog):
    fused = df.fuse(lambda x: (logging.getLogger("boxes").info("called"), x + 1))
    fused(X), fused(X), fused(X)
    assert not caplog.messages
    with caplog.at_level(logging.INFO, "boxes"):
        fused(X), fused(X)
    assert caplog.messages == ["called"] * 2


def test_a_returned_dict_has_plain_keys():
    fused = df.fuse(lambda x, stride: {stride: x * stride, (len(x), "rows"): x + 1})
    assert [list(fused(X, stride)) for stride in (8, 16)] == [[8, (3, "rows")], [16, (3, "rows")]]


def test_an_inner_fused_function_may_not_change_a_copy_of_its_list():
    inner, weight = df.fuse(lambda x, items: items.append(x)), X + 1

    def outer(x):
        inner(x, items := [weight])
        return x * len(items)

    with pytest.raises(df.ArgumentError, match="changes its argument"):
        df.fuse(outer)(X)


def test_source_that_is_run_twice_is_traced_once_each_time():
    source = "lambda x: (lambda: x + 1)()"
    for fused in (df.fuse(eval(source, {})), df.fuse(eval(source, {}))):
        assert_matches([fused(X), fused(X)], [X + 1] * 2)
        assert fused.trace_count == 1


def test_len_leaves_a_size_free():
    fused = df.fuse(lambda x: x * torch.arange(len(x)) / len(x) + np.arange(len([x, x]))[1])
    for x in (X, X.repeat(2), X.repeat(3)):
        assert_matches(fused(x), fused.__wrapped__(x))
    assert fused.trace_count == 1


@both_ways
def test_compiled_code_gets_plain_integers(wrap):
    shuffled = wrap(lambda x: (x[np.random.permutation(len(x))], len(json.dumps(x.shape))))
    yield shuffled(X), shuffled(X), shuffled(X.repeat(4))


@both_ways
def test_old_constructors_take_a_size_for_a_shape(wrap):
    filled = wrap(
        lambda x: (torch.ones_like(torch.Tensor(x.shape)), torch.LongTensor(x.size()[1:]) * 0)
    )
    yield filled(torch.ones(2, 3)), filled(torch.ones(4, 1))


def test_a_tensor_is_kept_in_no_slot_closure_or_cache():
    state, log = State(), []
    noise = functools.cache(lambda: torch.randn(3))
    for function in (
        lambda x: setattr(state, "kept", x * 2),
        lambda x: log.append(lambda: x),
        lambda x: x + noise(),
    ):
        with pytest.raises(df.ArgumentError, match="keeps a tensor"):
            df.fuse(function)(X)
    assert (state.kept, log, noise.cache_info().currsize) == (None, [], 0)


def test_a_write_through_numpy_is_refused():
    def written(x):
        zeros = torch.zeros(3)
        zeros.numpy()[0] = 5
        return x + zeros

    with pytest.raises(df.ArgumentError, match="writes to a NumPy view"):
        df.fuse(written)(X)


@pytest.mark.parametrize("wrap", [lambda fused: fused, make_fx], ids=["plain", "recorded"])
def test_what_the_garbage_collector_runs_is_no_effect_of_the_function(wrap):
    scales = [2]
    fused = df.fuse(lambda x: [[[x] for _ in range(50)], x * scales[0]][1])
    x, thresholds = torch.ones(3), gc.get_threshold()

    def read_the_clock(*_):
        return time.perf_counter()

    gc.callbacks.append(read_the_clock)
    gc.set_threshold(10, 10**6, 10**6)
    try:
        wrap(lambda x: fused(x))(x)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(read_the_clock)
    assert gc.isenabled()
    assert [fused(x).tolist() for _ in range(3)] == [[2, 2, 2]] * 3
    assert fused.trace_count == 1
    scales[0] = 3
    assert fused(x).tolist() == [3, 3, 3]


def test_a_trace_leaves_the_garbage_collector_off_if_it_was():
    gc.disable()
    try:
        df.fuse(lambda x: x + 1)(torch.ones(3))
        assert not gc.isenabled()
    finally:
        gc.enable()
