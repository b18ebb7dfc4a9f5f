"""Compilation counts, caches, threads and forks."""

import concurrent.futures
import sys
import threading

import numpy as np
import pytest

import detfuse as df
from support.oracle import run_python

VARYING_CALLS = """
    import sys
    import numpy as np
    import detfuse as df

    @df.fuse
    def crops(images, boxes):
        x = df.pad(images.permute(0, 3, 1, 2).float() / 255, (0, 3, 0, 2))
        return df.ops.roi_align(x, boxes, 2, aligned=True)

    device, calls = sys.argv[1], int(sys.argv[2])
    rng = np.random.default_rng(0)
    for _ in range(calls):
        counts = rng.choice([0, 1, 2, 5, 17], rng.integers(1, 4))
        images = np.full((len(counts), *rng.integers(1, 40, 2), 3), 255, np.uint8)
        boxes = [np.tile(np.float32([0, 0, 0.5, 0.5]), (count, 1)) for count in counts]
        images, *boxes = (df.asarray(array, device=device) for array in (images, *boxes))
        result = crops(images, boxes)
        assert result.shape == (counts.sum(), 3, 2, 2) and np.allclose(result.numpy(), 1)
    print(df.stats().compilations)
"""


@pytest.fixture
def empty_disk_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DETFUSE_CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.usefixtures("empty_disk_cache")
def test_200_calls_of_random_sizes_compile_at_most_3_times_and_a_second_process_never(device):
    assert 1 <= int(run_python(VARYING_CALLS, device, 200)) <= 3
    assert int(run_python(VARYING_CALLS, device, 200)) == 0


def test_a_damaged_cache_is_rebuilt_quietly(empty_disk_cache):
    compilations = run_python(VARYING_CALLS, "cpu", 3)
    entries = [path for path in empty_disk_cache.rglob("*") if path.is_file()]
    assert entries
    for path in entries:
        path.write_bytes(path.read_bytes()[:100])
    assert run_python(VARYING_CALLS, "cpu", 3) == compilations


def test_explain_compiles_and_runs_nothing():
    before = df.stats()
    for target in ("cpu", "sm_90"):
        plan = df.explain(lambda x: x.sin() * 0.123, np.ones(5), target=target)
        assert plan.target == target
        assert plan.kernels[0].name in str(plan)
        assert plan.kernels[0].name in plan.kernels[0].source
    assert df.stats() == before


def test_freed_memory_is_cached_until_empty_cache(device):
    x = df.asarray(np.ones(1 << 16), device=device)
    df.neg(x)
    assert df.memory_stats(device).bytes_cached >= 8 << 16
    df.empty_cache()
    assert df.memory_stats(device).bytes_cached == 0


def test_the_cache_of_freed_memory_has_a_limit():
    limit = df.memory_stats().cache_limit
    df.set_cache_limit(1000)
    try:
        df.neg(np.ones(1 << 16))
        assert df.memory_stats().bytes_cached <= 1000
    finally:
        df.set_cache_limit(limit)


def test_threads_trace_and_call_one_function_at_once(device):
    f = df.fuse(lambda x, n: (x * n).sum())

    def work(n):
        x = df.asarray(np.ones(1000 + n, np.int64), device=device)
        return {f(x, n).item() for _ in range(10)}

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(12))) == [{n * (1000 + n)} for n in range(12)]


def test_other_threads_run_during_a_call():
    """With no forced switches, the other thread gets its turn only when a call gives up the GIL."""
    x, go, ran = np.ones(1 << 20), threading.Event(), []
    df.exp(x)
    thread = threading.Thread(target=lambda: ran.append(go.wait()))
    thread.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        assert any(df.exp(x) is not None and ran for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_a_forked_child_works_on_the_cpu_and_is_told_to_spawn_for_cuda(device):
    script = """
        import os, sys
        import numpy as np
        import detfuse as df

        x = np.ones(1 << 20)
        df.neg(df.asarray(x, device=sys.argv[1])).numpy()
        if os.fork() == 0:
            print(df.neg(x)[-1], df.square(x + 1)[-1])
            try:
                df.neg(df.asarray(x, device=sys.argv[1]))
            except df.DeviceError as error:
                print(error)
        else:
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    values, *error = run_python(script, device).splitlines()
    assert values == "-1.0 4.0"
    assert [("spawn" in line) for line in error] == ([] if device == "cpu" else [True])


def test_threads_compile_different_functions_at_once(device, empty_disk_cache):
    start = threading.Barrier(4)

    def work(n):
        x = df.asarray(np.arange(5.0), device=device)
        start.wait()
        return df.fuse(lambda x: x * (n + 0.015625))(x).tolist()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(4)))
    assert results == [[x * (n + 0.015625) for x in range(5)] for n in range(4)]
    assert len(list(empty_disk_cache.rglob("*.kernel"))) == 4


def test_the_process_exits_with_live_arrays_and_with_daemon_threads_in_calls(device):
    script = """
        import itertools, os, sys, threading
        import numpy as np
        import detfuse as df

        os.environ["DETFUSE_CACHE_MB"] = "0"
        x = df.asarray(np.ones(1000), device=sys.argv[1])
        at = df.asarray(np.zeros(1, int), device=sys.argv[1])
        kept = df.fuse(lambda x: x[x > 0], padded=True)(x)
        df.fuse(lambda x, at: x[at], checks="deferred")(x, at)
        started = threading.Barrier(3)

        def repeat(call):
            call(0)
            started.wait()
            for n in itertools.count(1):
                call(n)

        for call in (lambda n: df.neg(x).numpy(), lambda n: df.fuse(lambda y: y + n)(np.ones(1))):
            threading.Thread(target=repeat, args=(call,), daemon=True).start()
        started.wait()
        print(kept.lengths.item())
    """
    assert run_python(script, device) == "1000\n"


def test_100000_calls_of_changing_sizes_leave_memory_flat():
    script = """
        import os, resource
        del os.environ["DETFUSE_POISON_MEMORY"]
        import numpy as np
        import detfuse as df

        @df.fuse
        def positives(items, scale):
            values = df.cat(items) * scale
            return values[values > 0]

        source, rng = np.sin(np.arange(2000.0)), np.random.default_rng(0)
        for count in (10_000, 90_000):
            for _ in range(count // 1000):
                for size in rng.integers(0, 2000, 1000).tolist():
                    positives([source[:size]] * (1 + size % 5), size / 7)
            pages = int(open("/proc/self/statm").read().split()[1])
            print(pages * resource.getpagesize(), df.stats().compilations)
    """
    (early, compiled), (late, in_all) = (
        map(int, line.split()) for line in run_python(script).splitlines()
    )
    assert late - early < 1 << 20  # 12 bytes for each call.
    assert in_all == compiled
