"""Calls that take their memory from PyTorch's allocator.

Only CUDA tensors do so by default. Tests on the CPU switch the same code on for CPU tensors.
"""

import concurrent.futures
import contextlib
import functools
import pickle
import sys
import types

import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

import detfuse as df
from benchmarks.cuda_model import driver_double
from support.oracle import run_python


@df.fuse
def positives(items, at):
    """A list's table, a check, scratch memory and a size from data."""
    values = df.cat(items)[at]
    return values[values > 0], values


def frame(device, at=(0, 1, 2, 3)):
    items = [torch.tensor(item, device=device) for item in ([-1.0, 2.0], [3.0, -4.0])]
    return items, torch.tensor(at, device=device, dtype=torch.int64)


def listed(results):
    return [result.tolist() for result in results]


EXPECTED = [[2, 3], [-1, 2, 3, -4]]


@pytest.fixture
def storages(monkeypatch):
    """Watches the storages that detfuse asks for. It raises those in `failures` first."""
    from detfuse.torch import _memory

    watch = types.SimpleNamespace(made=[], failures=[])
    watch.live = lambda: sum(not storage.expired() for storage in watch.made)

    def make(empty, *description):
        if watch.failures and (failure := watch.failures.pop(0)):
            raise failure
        tensor = empty(*description)
        watch.made.append(StorageWeakRef(tensor.untyped_storage()))
        return tensor

    for name in ("empty_on_cpu", "empty_on_current_gpu"):
        watched = functools.partial(make, getattr(_memory, name))
        monkeypatch.setattr(_memory, name, watched)
    return watch


def test_all_of_a_call_s_memory_is_pytorch_s_and_only_results_outlast_it(where, storages):
    allocations = df.memory_stats(where).allocations
    results = positives(*frame(where))
    assert listed(results) == EXPECTED
    assert df.memory_stats(where).allocations == allocations
    assert len(storages.made) > storages.live() == 2
    del results
    assert storages.live() == 0


def test_cpu_tensors_use_detfuse_s_cache_by_default(storages):
    assert listed(positives(*frame("cpu"))) == EXPECTED
    assert storages.made == []


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_a_result_is_a_tensor_like_any_that_pytorch_makes(where, dtype, shape):
    x = torch.ones(shape, device=where)
    result, expected = df.fuse(lambda x: x.to(dtype))(x), x.to(dtype, copy=True)
    torch.testing.assert_close(result, expected, check_stride=True)
    assert result._base is None
    assert result.resize_(1000).untyped_storage().nbytes() == 1000 * dtype.itemsize


def test_padded_lengths_and_status_are_read_from_the_report(where):
    padded = df.fuse(positives, padded=True)
    result = padded(*frame(where))
    assert listed(result.outputs) == [[2, 3, 0, 0], EXPECTED[1]]
    assert (result.lengths[0].item(), result.status.item()) == (2, 0)
    with pytest.raises(df.BoundsError, match="9"):
        padded(*frame(where, [9])).check()


def test_a_captured_host_array_is_uploaded_into_pytorch_s_memory(where):
    weights = np.float32([1, 2, 3])
    x, allocations = torch.ones(3, device=where), df.memory_stats(where).allocations
    assert df.fuse(lambda x: x * weights)(x).tolist() == [1, 2, 3]
    assert df.memory_stats(where).allocations == allocations


def test_a_failed_check_frees_everything(where, storages):
    with pytest.raises(df.BoundsError):
        positives(*frame(where, [9]))
    assert storages.made
    assert storages.live() == 0


def test_pytorch_s_running_out_empties_detfuse_s_cache_and_is_tried_again(where, storages):
    df.neg(df.asarray(np.ones(1 << 12), device=where))
    assert df.memory_stats(where).bytes_cached > 0
    storages.failures.append(torch.OutOfMemoryError("CUDA out of memory."))
    assert listed(positives(*frame(where))) == EXPECTED
    assert df.memory_stats(where).bytes_cached == 0


def test_running_out_at_any_allocation_is_both_libraries_error_and_leaks_nothing(where, storages):
    positives(*frame(where))
    for good in range(len(storages.made)):
        storages.failures += [None] * good + [torch.OutOfMemoryError("CUDA out of memory.")] * 2
        with pytest.raises(df.OutOfMemoryError) as caught:
            positives(*frame(where))
        caught.match(r"positives needs \d+ bytes for results.* asked for .*CUDA out of memory\.")
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), torch.OutOfMemoryError)
        assert storages.live() == 0
        assert listed(positives(*frame(where))) == EXPECTED


def test_any_other_error_of_the_allocator_passes_through_unchanged(where, storages):
    storages.failures += [None, KeyboardInterrupt()]
    with pytest.raises(KeyboardInterrupt):
        positives(*frame(where))
    assert storages.live() == 0


def test_threads_free_their_scratch_while_the_main_thread_is_blocked(where, storages):
    def work(count):
        for _ in range(20):
            assert listed(positives(*frame(where, [1] * count))) == [[2] * count] * 2
        return storages.live()

    positives(*frame(where))
    per_call = len(storages.made)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert max(pool.map(work, range(1, 9))) <= 4 * per_call
    assert storages.live() == 0


@pytest.mark.parametrize(
    ("function", "at"),
    [(positives, [1]), (positives, [9]), (df.fuse(positives, padded=True), [1])],
    ids=["plain", "failed", "padded"],
)
def test_a_worker_thread_s_last_call_is_freed_with_its_results(where, storages, function, at):
    def work():
        with contextlib.suppress(df.BoundsError):
            function(*frame(where, at))
        return storages.live()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == 0
    assert storages.made


def test_a_backward_pass_on_another_thread_uses_pytorch_s_memory_too(where, storages):
    items, at = frame(where, [1, 1, 2, 3])
    allocations = df.memory_stats(where).allocations
    kept, _ = positives([item.requires_grad_() for item in items], at)
    loss, forward = kept.mul_(2).sum(), len(storages.made)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(loss.backward).result()
    assert listed(item.grad for item in items) == [[0, 4], [2, 0]]
    assert len(storages.made) > forward
    assert df.memory_stats(where).allocations == allocations


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.device("meta")])
def test_pytorch_s_modes_do_not_disturb_an_allocation(where, mode):
    arguments = frame(where)
    with mode():
        results = positives(*arguments)
    assert listed(results) == EXPECTED


def test_a_pytorch_with_no_dlpack_table_serves_calls_and_exits_with_live_results(where):
    script = """
        import sys
        import torch
        torch.Tensor.__dlpack_c_exchange_api__ = None
        import detfuse as df

        df._core.use_torch_memory_on_cpu(True)
        x = torch.ones(1000, device=sys.argv[1])
        kept = df.fuse(lambda x: x[x > 0], padded=True)(x)
        df.fuse(lambda x, at: x[at], checks="deferred")(x, x.long())
        print(kept.lengths.item(), df.memory_stats(sys.argv[1]).allocations)
    """
    assert run_python(script, where) == "1000 0\n"


@pytest.mark.double
def test_a_driver_that_runs_out_gets_pytorch_s_cache_back(cuda, monkeypatch):
    emptied = []

    def empty_cache():
        emptied.append(df.memory_stats(cuda).bytes_cached)
        driver_double.limit_memory(0)

    monkeypatch.setattr(torch.cuda, "empty_cache", empty_cache)
    x = df.asarray(np.ones(1000), device=cuda)
    df.neg(df.asarray(np.ones(10), device=cuda))
    driver_double.limit_memory(1)
    assert df.neg(x).tolist() == [-1] * 1000
    df.empty_cache()
    assert emptied == [0]


@pytest.mark.double
def test_running_out_does_not_need_pytorch(cuda, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch")
    x = df.asarray(np.ones(1000), device=cuda)
    df.neg(x)
    df.empty_cache()
    driver_double.limit_memory(1)
    with pytest.raises(df.OutOfMemoryError, match=r"neg needs 7\.8 KiB for results"):
        df.neg(x)
    assert "torch" not in sys.modules


def test_pytorch_counts_a_result_and_honours_record_stream_on_it(gpu):
    x = torch.ones(1 << 20, device=gpu)
    df.neg(x)
    before = torch.cuda.memory_allocated()
    result = df.neg(x)
    assert torch.cuda.memory_allocated() - before >= 4 << 20
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        total = result.sum()
    result.record_stream(side)
    del result
    df.neg(torch.zeros_like(x))
    torch.cuda.synchronize()
    assert total.item() == -(1 << 20)


def test_a_captured_call_lives_in_the_graph_s_pool(gpu):
    padded, (items, at) = df.fuse(positives, padded=True), frame(gpu)
    padded(items, at)
    allocations, graph = df.memory_stats(gpu).allocations, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = padded(items, at)
    torch.cuda.empty_cache()
    at.fill_(2)
    graph.replay()
    assert listed(result.outputs) == [[3] * 4] * 2
    assert df.memory_stats(gpu).allocations == allocations


def test_a_deferred_check_holds_no_memory(gpu, storages):
    look_up = df.fuse(lambda x, at: x[at], checks="deferred")
    look_up(torch.ones(2, device=gpu), torch.tensor([9], device=gpu))
    assert storages.live() == 0
    with pytest.raises(df.BoundsError):
        df.synchronize()


def test_a_full_gpu_raises_pytorch_s_own_message(gpu):
    x = torch.ones(1, device=gpu)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.01)
    try:
        with pytest.raises(df.OutOfMemoryError, match="CUDA out of memory"):
            df.neg(x.expand(torch.cuda.mem_get_info()[1] // 40))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert df.neg(x).item() == -1
