"""Sharing a GPU with other libraries: their memory, their streams and their current device."""

import functools
import gc
import sys
import weakref

import numpy as np
import pytest
import torch

import detfuse as df
from benchmarks.cuda_model import driver_double
from detfuse._arrays import interop
from support.foreign_cuda import (
    LEGACY,
    Address,
    Bytes,
    Stream,
    call,
    create,
    current,
    stand_in_for_cupy,
)
from support.oracle import run_python

pytestmark = [pytest.mark.double, pytest.mark.usefixtures("cuda")]

plus_one = df.fuse(lambda x: x + 1)
TWOS = [2] * 64


@pytest.fixture
def cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", stand_in_for_cupy())
    monkeypatch.setattr(interop, "_cupy_streams", {})
    return sys.modules["cupy"]


def without_a_wait(action):
    results = []
    assert driver_double.count(lambda: results.append(action())).host_waits == 0
    return results[0]


@pytest.mark.parametrize(
    "use",
    [
        plus_one,
        lambda x: plus_one(df.asarray(x)),
        df.fuse(lambda x: x + 1, padded=True),
        lambda x: df.fuse(lambda items: df.cat(items) + 1)([x]),
        lambda x: df.fuse(lambda y: y + x)(df.asarray(np.ones(64, np.uint8), device="cuda")),
    ],
    ids=["argument", "view", "padded", "list", "captured"],
)
def test_a_foreign_input_lives_until_its_kernels_have_run_and_no_longer(use):
    x = Bytes(1, Stream())
    alive, result = weakref.ref(x), use(x)
    del x
    gc.collect(1)
    assert alive() is not None
    assert getattr(result, "outputs", result).tolist() == TWOS
    del result
    gc.collect()
    assert alive() is None


def test_keeping_inputs_takes_no_wait_and_later_calls_let_them_go():
    side = Stream()
    inputs = [Bytes(1, side) for _ in range(40)]
    plus_one(inputs[0])
    without_a_wait(lambda: [plus_one(x) for x in inputs])
    assert driver_double.count(lambda: None).live_events <= 3 + len(inputs) // 2
    last = weakref.ref(inputs[-1])
    inputs.clear()
    df.empty_cache()
    assert last() is None


def test_a_call_on_detfuse_s_own_arrays_keeps_nothing():
    x = df.asarray(np.ones(64, np.uint8), device="cuda")
    before = driver_double.count(lambda: plus_one(x)).live_events
    assert driver_double.count(lambda: plus_one(x)).live_events == before


def test_a_cuda_graph_keeps_its_foreign_inputs_while_it_lives(cupy):
    x = cupy.ndarray(1, cupy.stream)
    alive = weakref.ref(x)
    plus_one(x)
    with cupy.stream.capture() as graph:
        result = plus_one(x)
    del x
    df.empty_cache()
    graph.replay()
    assert result.tolist() == TWOS
    graph.destroy()
    df.synchronize()
    assert alive() is None


def test_cupy_gets_its_own_arrays_back_on_its_current_stream(cupy):
    x = cupy.ndarray(1, cupy.stream)
    plus_one(x)
    result = without_a_wait(lambda: plus_one(x))
    assert isinstance(result, cupy.from_dlpack)
    assert result.tolist() == TWOS
    assert LEGACY not in x.requests


def test_a_deferred_check_and_a_view_outlive_cupy_s_stream(cupy):
    x = cupy.ndarray(200, Stream())
    x.stream.synchronize()
    df.fuse(lambda x: x[x.long()], checks="deferred")(x)
    view, cupy.stream = df.asarray(x), None
    with pytest.raises(df.BoundsError, match="200"):
        df.synchronize()
    assert view.tolist() == [200] * 64


class LikeTensorFlow(Bytes):
    def __dlpack__(self, *, stream=None, max_version=None):
        if stream is not None:
            raise RuntimeError("does not support DLPack export with a non-None stream")
        return self.capsule()


class WithNoOptions(Bytes):
    def __dlpack__(self):
        return self.capsule()


@pytest.mark.parametrize("producer", [LikeTensorFlow, WithNoOptions])
def test_a_producer_that_takes_no_stream_is_waited_for(producer):
    assert plus_one(producer(1, Stream())).tolist() == TWOS


def test_a_producer_s_own_error_is_raised():
    class Broken(Bytes):
        def __dlpack__(self, **options):
            raise BufferError("it is sparse")

    with pytest.raises(BufferError, match="it is sparse"):
        plus_one(Broken(1, Stream()))


def test_results_exported_to_another_stream_are_reused_after_its_work():
    side, seen = Stream(), []
    inputs = [df.asarray(np.full(4096, step, np.uint8), device="cuda") for step in range(20)]
    plus_one(inputs[0])

    def steps():
        for x in inputs:
            result = plus_one(x)
            result.__dlpack__(stream=side.ptr)
            seen.append(side.read(result.data_ptr(), 4096))

    without_a_wait(steps)
    assert df.memory_stats("cuda").bytes_cached <= 3 * 4096
    # The double now runs the kernels as far ahead of the readers as it may.
    df.synchronize()
    side.synchronize()
    assert [set(host) for host in seen] == [{step + 1} for step in range(20)]


def test_cuda_with_no_index_is_the_current_device():
    host = df.asarray(np.ones(2, np.float32))
    for index in (1, 0, 1):
        name = f"cuda:{index}"
        with current(index):
            arrays = [host.cuda(), host.to("cuda"), df.asarray(host, device=torch.device("cuda"))]
            arrays.append(df.zeros([2], device="cuda"))
            assert [str(array.device) for array in arrays] == [name] * 4
            assert arrays[0].device == "cuda" != host.cuda(1 - index).device
            assert df.memory_stats("cuda") == df.memory_stats(name)
    assert str(host.cuda().device) == "cuda:0"


def test_pytorch_s_current_device_counts_before_it_has_a_context(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    assert str(df.asarray([1.0]).cuda().device) == "cuda:1"


def test_comparing_devices_leaves_the_driver_closed():
    script = """
        import detfuse as df
        from detfuse._arrays.dtypes import Device
        print(df.asarray([1.0]).device == "cuda", Device("cuda:0") == "cuda")
        print("libcuda" in open("/proc/self/maps").read())
    """
    assert run_python(script).split() == ["False", "True", "False"]


def with_a_count_and_checks(x, at, clamped, table):
    """Only a call with an empty `table` makes the second check."""
    return x[x > 0], x[at], table[clamped.clamp(0, table.shape[0] - 1)], x[at + 1]


@pytest.mark.parametrize("options", [{}, {"padded": True}, {"checks": "deferred"}], ids=str)
def test_the_host_copies_no_word_of_a_report_that_no_kernel_wrote(options):
    def fail():
        with pytest.raises(df.BoundsError, match="is 3"):
            results = df.fuse(with_a_count_and_checks, **options)(*arrays)
            results.check() if "padded" in options else df.synchronize()

    values = [1.0, -2.0, 3.0], [0, 2], [7, 8, 9], [1.0, 2.0]
    arrays = [df.asarray(value, device="cuda") for value in values]
    counters = driver_double.count(fail)
    assert counters.unwritten_bytes_read == 0
    # Kernels post a plain call's report. A padded call's is copied, and it has a status too.
    assert counters.copies == (2 if "padded" in options else 0)


def test_a_rare_check_behind_a_skipped_one_is_read_with_the_same_wait():
    @df.fuse
    def both(x, y, at, others):
        return x[at.clamp(0, x.shape[0] - 1)], y[others.clamp(0, y.shape[0] - 1)]

    def fail(*tables):
        with pytest.raises(df.BoundsError, match="none is valid"):
            both(*tables, at, others)

    full, empty = (df.asarray(np.ones(size), device="cuda") for size in (2, 0))
    at, others = (df.asarray(np.arange(size), device="cuda") for size in (2, 3))
    for tables in ((full, empty), (empty, full)):
        counters = driver_double.count(functools.partial(fail, *tables))
        assert (counters.unwritten_bytes_read, counters.host_waits) == (0, 1)


def test_the_double_counts_unwritten_bytes():
    def read():
        host = side.read(address, 16)
        side.synchronize()
        assert host[:6].tolist() == [1] * 6

    side, address = Stream(), create("cuMemAlloc_v2", Address(16)).value
    side.fill(address, 1, 6)
    assert driver_double.count(read).unwritten_bytes_read == 10
    call("cuMemFree_v2", Address(address))
