"""Checks that a call does not wait for: in `patched()`, in CUDA graphs, and left at an exit."""

import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchvision.ops as tv

import detfuse as df
import detfuse.torch
from benchmarks.cuda_model import driver_double
from support.oracle import put

X, GOOD, BAD = torch.tensor([3.0, -1, 4, -1, 5]), torch.tensor([4, 0]), torch.tensor([0, 7])
POOLERS = ["roi_align", "roi_pool", "ps_roi_align"]


@df.fuse(checks="deferred")
def take(x, index):
    return x[index]


def let_finish():
    """A wait that detfuse's checks know nothing of, as PyTorch's is."""
    df._core.synchronize_device(0)


def in_a_thread(action):
    thread = threading.Thread(target=action)
    thread.start()
    thread.join()


def test_the_first_call_that_sees_a_failure_raises_it(cuda):
    take(*put(cuda, (X, BAD)))
    let_finish()
    with pytest.raises(df.DeferredBoundsError, match=r"index\[1\] is 7"):
        df.neg(X)
    assert df.neg(X)[0] == -3


def test_a_trace_that_looks_at_data_does_not_swallow_a_failure(cuda):
    def forgiving(x):
        try:
            return x + 1 if torch.sum(x) > 0 else -x
        except IndexError:
            return x * 0

    fused = df.fuse(forgiving)
    take(*put(cuda, (X, BAD)))
    let_finish()
    with pytest.raises(df.DeferredBoundsError):
        fused(X)
    assert torch.equal(fused(X), X + 1)


def as_a_worker(action):
    """As the ops that a block reroutes run on another thread."""
    in_a_thread(lambda: df._core.call_as_guest(action))


@pytest.mark.parametrize("run", [lambda action: action(), as_a_worker], ids=["own", "worker"])
def test_the_end_of_a_patched_block_raises_what_is_left(cuda, run):
    original = tv.roi_align.__code__
    with pytest.raises(df.DeferredBoundsError, match="is 7"), df.torch.patched():
        run(lambda: take(*put(cuda, (X, BAD))))
    assert tv.roi_align.__code__ is original
    df.synchronize()


def test_a_block_that_ends_by_an_exception_keeps_it_and_prints_the_failure(cuda, capfd):
    with pytest.raises(KeyError), df.torch.patched():
        take(*put(cuda, (X, BAD)))
        raise KeyError
    df.synchronize()
    assert "index[1] is 7" in capfd.readouterr().err


@pytest.mark.parametrize("ending", [None, KeyError])
def test_a_block_leaves_another_thread_s_failure_to_that_thread(cuda, ending):
    with ThreadPoolExecutor(1) as other:
        with contextlib.suppress(KeyError), df.torch.patched():
            other.submit(take, *put(cuda, (X, BAD))).result()
            if ending:
                raise ending
        with pytest.raises(df.DeferredBoundsError, match="is 7"):
            other.submit(df.synchronize).result()


def test_a_block_that_ends_by_an_exception_leaves_an_earlier_failure_to_be_raised(cuda):
    take(*put(cuda, (X, BAD)))
    with pytest.raises(KeyError), df.torch.patched():
        raise KeyError
    with pytest.raises(df.DeferredBoundsError, match="is 7"):
        df.synchronize()


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_failure_that_a_worker_process_leaves_is_printed(cuda, method, tmp_path):
    script = tmp_path / "worker.py"
    script.write_text("""if True:
        import multiprocessing, sys
        import numpy as np
        import detfuse as df

        def fail():
            take = df.fuse(lambda x, index: x[index], checks="deferred")
            take(*(df.asarray(x, device="cuda") for x in (np.ones(2), np.array([77]))))

        if __name__ == "__main__":
            multiprocessing.get_context(sys.argv[1]).Process(target=fail).start()
    """)
    ended = subprocess.run([sys.executable, script, method], capture_output=True, text=True)
    assert ended.stderr.count("is 77") == 1


@pytest.mark.double
def test_a_block_waits_once_for_all_its_checks_and_not_at_all_for_none(cuda):
    arguments = put(cuda, (X, GOOD))

    def block(calls):
        with df.torch.patched():
            for _ in range(calls):
                take(*arguments)

    block(1)
    assert [driver_double.count(lambda n=n: block(n)).host_waits for n in (0, 5)] == [0, 1]


def test_failures_that_a_thread_and_the_process_leave_are_printed(cuda):
    script = """if True:
        import threading
        import numpy as np
        import detfuse as df

        def fail(index):
            take(*(df.asarray(x, device="cuda") for x in (np.ones(2), np.array([index]))))

        take = df.fuse(lambda x, index: x[index], checks="deferred")
        thread = threading.Thread(target=fail, args=(77,))
        thread.start()
        thread.join()
        fail(88)
    """
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 0
    assert [ended.stderr.count(text) for text in ("is 77", "is 88", "<string>:9")] == [1, 1, 2]


def features_and_rois(device, image=0):
    features = torch.randn(1, 18, 20, 20, generator=torch.Generator().manual_seed(0))
    rois = torch.tensor([[0.0, 1, 2, 9, 12], [image, 4, 3, 17, 15]])
    return features.to(device), rois.to(device)


@pytest.mark.parametrize("name", POOLERS)
def test_a_patched_pooler_waits_no_more_than_torchvision_s(gpu, name):
    pool, (x, rois) = getattr(tv, name), features_and_rois(gpu)
    expected = pool(x, rois, 3)
    with df.torch.patched():
        pool(x, rois, 3)
        torch.cuda._sleep(200_000_000)
        result = pool(x, rois, 3)
        assert not torch.cuda.current_stream().query()
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_a_patched_pooler_raises_late_and_a_plain_op_at_once(gpu, compiled):
    def pool(x, rois):
        return tv.roi_align(x, rois, 3)

    pool = torch.compile(pool, backend="aot_eager", fullgraph=True) if compiled else pool
    x, rois = features_and_rois(gpu, image=5)
    with pytest.raises(df.DeferredBoundsError, match="is 5"), df.torch.patched():
        with pytest.raises(df.BoundsError):
            df.ops.roi_align(x, rois, 3)
        pool(x.requires_grad_(), rois)


def test_a_patched_block_raises_for_a_pooler_on_autograd_s_thread(gpu):
    x, rois = features_and_rois(gpu, image=5)

    def pool_in_the_backward_pass(gradient):
        tv.roi_align(gradient, rois, 3)

    x.requires_grad_().register_hook(pool_in_the_backward_pass)
    with pytest.raises(df.DeferredBoundsError, match="is 5"), df.torch.patched():
        x.square().sum().backward()


def captured(call):
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()
    return graph, result


@pytest.mark.parametrize("pool", [df.ops.roi_align, df.torch.patched()(tv.roi_align)])
def test_each_replay_of_roi_align_is_checked(gpu, pool):
    x, rois = features_and_rois(gpu)
    graph, result = captured(lambda: pool(x, rois, 3))
    for image in (5, 6, 0):
        rois[1, 0] = image
        x.normal_()
        graph.replay()
    torch.testing.assert_close(result, tv.roi_align(x, rois, 3), atol=1e-4, rtol=1e-4)
    with pytest.raises(df.DeferredBoundsError, match="is 5"):
        df.neg(X)
    graph.replay()
    df.synchronize()

    rois[1, 0] = 7
    graph.replay()
    del graph
    with pytest.raises(df.DeferredBoundsError, match="is 7"):
        df.synchronize()


def test_a_region_of_the_backend_with_a_check_is_captured(gpu):
    def function(x, index):
        return (x.sigmoid() * 2)[index].exp() + 1

    x, index = X.to(gpu), GOOD.to(gpu)
    compiled = torch.compile(function, backend="detfuse")
    graph, result = captured(lambda: compiled(x, index))
    x.neg_()
    graph.replay()
    torch.testing.assert_close(result, function(x, index))
    index.copy_(BAD)
    graph.replay()
    with pytest.raises(df.DeferredBoundsError, match="is 7"):
        df.synchronize()


def test_a_size_from_data_still_refuses_a_capture(gpu):
    mask = X.to(gpu) > 0
    df.nonzero(mask)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        mask.logical_not()
        with pytest.raises(df.DeviceError, match="size from data"):
            df.nonzero(mask)
