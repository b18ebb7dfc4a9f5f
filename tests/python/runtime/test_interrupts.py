"""Ctrl-C, and other signals with Python handlers, during long calls."""

import contextlib
import ctypes
import os
import signal
import threading
import time

import numpy as np
import pytest

import detfuse as df
from benchmarks.cuda_model import driver_double
from support.oracle import run_python


@contextlib.contextmanager
def signalled(number=signal.SIGINT, after=0.1):
    timer = threading.Timer(after, os.kill, (os.getpid(), number))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


@contextlib.contextmanager
def handling(number, handler):
    before = signal.signal(number, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(number, before)


def assert_ctrl_c_ends(call, within=1.0):
    in_use, start = df.memory_stats().bytes_in_use, time.monotonic()
    as_by_default = handling(signal.SIGINT, lambda: signal.default_int_handler(0, None))
    with as_by_default, pytest.raises(KeyboardInterrupt), signalled():
        call()
    assert time.monotonic() - start < 0.1 + within
    assert df.memory_stats().bytes_in_use == in_use


@df.fuse
def chains(steps):
    """Each element takes its own number of steps, one after another, in a block of its own."""

    def chain(i):
        return df.fold(0, steps[i], 0 * steps[i], lambda _, total: (total * 5 + 1) % 1_000_003)

    return df.compute(steps.shape, chain)


def steps_of(first, last):
    steps = np.zeros(1 << 16, np.int64)
    steps[[0, -1]] = first, last
    return steps


def chain_by_hand(steps):
    return (pow(5, steps, 4 * 1_000_003) - 1) // 4 % 1_000_003


def test_ctrl_c_ends_a_long_suppression_and_the_next_call_works():
    # All boxes overlap and none is dropped, so that every pair is tested.
    corners = np.random.default_rng(0).random((200_000, 2), np.float32)
    arguments = (
        np.hstack([corners, corners + 1e4]),
        corners[:, 0].copy(),
        np.zeros(200_000, np.int64),
    )
    few = [array[:5] for array in arguments]
    expected = df.ops.batched_nms(*few, 1.0).tolist()
    assert_ctrl_c_ends(lambda: df.ops.batched_nms(*arguments, 1.0))
    assert df.ops.batched_nms(*few, 1.0).tolist() == expected


@pytest.mark.parametrize("long", [(1, 0), (0, 1), (1, 1)], ids=["first", "last", "both"])
def test_ctrl_c_ends_a_loop_on_whichever_thread_runs_it(long):
    chains(steps_of(1, 1))
    assert_ctrl_c_ends(lambda: chains(steps_of(*np.multiply(long, 10**9))))
    assert chains(steps_of(2, 3))[[0, -1]].tolist() == [6, 31]


def test_ctrl_c_ends_a_long_reduction():
    df.sum(np.broadcast_to(np.float32(1), (8, 8)))
    assert_ctrl_c_ends(lambda: df.sum(np.broadcast_to(np.float32(1), (1 << 19, 1 << 19))))


def test_ctrl_c_ends_a_long_sort(thorough):
    keys = np.random.default_rng(0).random(60_000_000)
    df.sort(keys[:10])
    assert_ctrl_c_ends(lambda: df.sort(keys), within=0.5)
    assert np.array_equal(df.sort(keys[:100_000])[0], np.sort(keys[:100_000]))


def test_a_handler_runs_during_a_kernel_may_call_detfuse_and_leaves_the_result_right():
    steps, seen = 6 * 10**7, []
    chains(steps_of(1, 1))

    def handler():
        seen.append((df.memory_stats().bytes_in_use, chains(steps_of(2, 3))[-1]))

    with handling(signal.SIGUSR1, handler), signalled(signal.SIGUSR1, after=0.02):
        # Here the handler would find the result freed, had it waited for the call.
        ends = chains(steps_of(steps, steps + 1))[[0, -1]].tolist()
    assert ends == [chain_by_hand(steps), chain_by_hand(steps + 1)]
    assert seen[0][0] > 0
    assert seen[0][1] == 31


def test_a_handler_s_own_exception_ends_the_call():
    def handler():
        raise TimeoutError("too slow")

    chains(steps_of(1, 1))
    with handling(signal.SIGUSR1, handler), pytest.raises(TimeoutError), signalled(signal.SIGUSR1):
        chains(steps_of(10**9, 0))


def test_ctrl_c_ends_scheduling_and_a_later_call_starts_it_again():
    @df.fuse
    def many(x):
        for _ in range(400):
            x = x.sort(0)[0].cumsum(0) % 7
        return x

    x = np.arange(5)
    many.explain(x, target="cpu")
    # Had the first attempt run to its end, the second would find its plan at once.
    for _ in range(2):
        assert_ctrl_c_ends(lambda: many.explain(x, target="sm_90"))
    assert len(many.explain(x, target="sm_90").kernels) > 400


@pytest.mark.double
@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x[x > 0],
        lambda x: (x + 1).numpy(),
        lambda x: (x[:1] + 1).numpy(),
        lambda x: (x + 1, df.synchronize()),
    ],
    ids=["size", "copy", "small_copy", "synchronize"],
)
def test_ctrl_c_ends_a_wait_for_the_gpu(cuda, wait):
    x = df.asarray(np.ones(5000, np.float32), device=cuda)
    wait(x)
    driver_double.driver().cudouble_stall(ctypes.c_uint64(5000))
    try:
        assert_ctrl_c_ends(lambda: wait(x))
    finally:
        driver_double.driver().cudouble_stall(ctypes.c_uint64(0))
    assert (x[:2] + 1).tolist() == [2, 2]


def test_it_works_in_a_forked_child_and_leaves_a_program_s_own_sigurg_alone():
    script = """
        import os, signal, time
        import numpy as np
        import detfuse as df

        signal.signal(signal.SIGURG, lambda *_: print("stray", flush=True))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        df.sum(np.broadcast_to(np.float32(1), (8, 8)))
        if os.fork() == 0:
            start = time.monotonic()
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            try:
                df.sum(np.broadcast_to(np.float32(1), (1 << 19, 1 << 19)))
            except KeyboardInterrupt:
                print(time.monotonic() - start < 1.1, flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(script) == "True\n"
