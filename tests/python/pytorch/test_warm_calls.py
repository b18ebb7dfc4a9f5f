"""What a call on tensors does once it has been traced, and what it then leaves out."""

import sys

import numpy as np
import pytest
import torch
import torchvision
from torch.utils._python_dispatch import TorchDispatchMode

import detfuse as df
from detfuse.torch import _memory
from support.oracle import assert_matches, randn, run_python


@df.fuse
def split_by_sign(x):
    return x[x > 0], x * 2, x[x > 9]


def python_files_run_by(call):
    files = set()
    call()
    sys.setprofile(lambda frame, event, _: event == "call" and files.add(frame.f_code.co_filename))
    try:
        call()
    finally:
        sys.setprofile(None)
    return {file.rpartition("/")[2] for file in files - {__file__}}


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.add(op.overloadpacket.__name__)
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_no_python_runs_for_a_buffer_an_argument_or_the_search_for_a_trace(
    where, requires_grad, padded
):
    fused = df.fuse(split_by_sign, padded=padded)
    x = randn(5).to(where).requires_grad_(requires_grad)
    files = python_files_run_by(lambda: fused(x))
    assert "fused.py" in files
    assert not files & {"_memory.py", "_tensors.py", "interop.py", "trace_cache.py"}


def test_a_step_makes_no_op_of_pytorch_s_for_memory_or_for_what_it_does_not_read(where):
    features = randn(1, 2, 6, 6).to(where).requires_grad_()
    boxes = [torch.tensor([[0.3, 0.6, 4.2, 3.9]], device=where)]
    grad = randn(1, 2, 2, 2, seed=1).to(where)
    expected = torch.autograd.grad(torchvision.ops.roi_align(features, boxes, 2), features, grad)
    with Ops() as ops:
        found = torch.autograd.grad(df.ops.roi_align(features, boxes, 2), features, grad)
    assert_matches(found, expected)
    assert ops.names <= {"detach", "as_strided"}  # Older versions export a view to DLPack.


def test_deterministic_mode_fills_no_buffer(where):
    x = randn(5).to(where)
    split_by_sign(x)
    torch.use_deterministic_algorithms(True)
    try:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            torch.empty(5, device=where)
            split_by_sign(x)
    finally:
        torch.use_deterministic_algorithms(False)
    assert [event.name for event in profile.events()].count("aten::fill_") == 1


@pytest.mark.parametrize("has_compiled_functions", [True, False])
def test_whole_trimmed_and_empty_results_own_their_storage(
    where, has_compiled_functions, monkeypatch
):
    if not has_compiled_functions:
        with monkeypatch.context() as patch:
            patch.delattr(torch._C._dynamo.guards, "_reinterpret_tensor")
            twins = _memory.fastest_functions()
        for name, twin in zip(
            ("empty_on_cpu", "empty_on_current_gpu", "part_of"), twins, strict=True
        ):
            assert twin is not getattr(_memory, name)
            monkeypatch.setattr(_memory, name, twin)
    x = randn(2, 5).to(where)
    for result, expected in zip(split_by_sign(x), split_by_sign.__wrapped__(x), strict=True):
        torch.testing.assert_close(result, expected, check_stride=True)
        assert result._base is None
        assert result.resize_(1000).untyped_storage().nbytes() == 4000
    padded = df.fuse(split_by_sign, padded=True)(x)
    assert [padded.lengths[0].item(), padded.lengths[2].item()] == [(x > 0).sum(), 0]


def test_a_gpu_that_is_not_the_current_one_gets_its_own_memory(gpu, monkeypatch):
    x = randn(5).to(gpu)
    monkeypatch.setattr(_memory, "current_gpu", lambda: x.device.index + 1)
    monkeypatch.setattr(_memory, "empty_on_current_gpu", None)
    assert_matches(split_by_sign(x), split_by_sign.__wrapped__(x))


@pytest.mark.parametrize("has_gradients", [False, True])
def test_results_of_inference_mode_are_inference_tensors_and_no_others_are(where, has_gradients):
    x = randn(5).to(where)
    with torch.inference_mode(not has_gradients):
        assert {result.is_inference() for result in split_by_sign(x)} == {not has_gradients}


def test_every_kind_of_argument_comes_back_for_two_backward_passes(where):
    host_weight, array = randn(3, seed=1).requires_grad_(), np.float32([1, 2, 3])

    def function(read, unread, x, count, y, scale, weight, factors):
        total = (x * weight * factors).sin() * torch.cat(read) * scale + torch.cat(unread)
        return total * count + y

    def fused(*arguments):
        return function(*arguments, host_weight, array)

    def eager(*arguments):
        return function(*arguments, host_weight.to(where), torch.from_numpy(array).to(where))

    read, unread = ([randn(n, seed=seed).to(where) for n in (1, 2)] for seed in (2, 3))
    x, y = (randn(3, seed=seed).to(where).requires_grad_() for seed in (4, 5))

    def two_passes(call):
        result = call(read, unread, x, 3, y, 0.5)
        first = torch.autograd.grad(result.square().sum(), (x, y, host_weight), create_graph=True)
        second = torch.autograd.grad(first[0].sum() + first[2].sum(), (x, y, host_weight))
        return [item.detach() for item in (*first, *second)]

    fused = df.fuse(fused)
    for _ in range(2):
        assert_matches(two_passes(fused), two_passes(eager))


def test_a_captured_number_that_varies_has_gradients_beside_a_captured_tensor(where):
    weight = randn(3).requires_grad_()
    fused = df.fuse(lambda x: x * weight * scale)
    # From the second trace on, the number is an input of the pipeline.
    for scale in (0.5, 1.5, 2.5):
        (grad,) = torch.autograd.grad(fused(torch.ones(3, device=where)).sum(), weight)
        assert grad.tolist() == [scale] * 3


def test_one_trace_serves_each_choice_of_inputs_that_require_grad():
    fused = df.fuse(lambda x, y: (x * y, y.exp()))
    for wanted in [(True, True), (True, False), (False, True), (False, False)] * 2:
        x, y = (randn(3, seed=i).requires_grad_(flag) for i, flag in enumerate(wanted))
        leaves = [item for item in (x, y) if item.requires_grad]
        for ours, theirs in zip(fused(x, y), (x * y, y.exp()), strict=True):
            assert ours.requires_grad == theirs.requires_grad
            if ours.requires_grad:
                options = {"retain_graph": True, "materialize_grads": True}
                assert_matches(
                    torch.autograd.grad(ours.sum(), leaves, **options),
                    torch.autograd.grad(theirs.sum(), leaves, **options),
                )
    assert fused.trace_count == 1


def test_a_pytorch_with_no_dlpack_table_takes_the_same_short_way():
    script = """
        import torch
        torch.Tensor.__dlpack_c_exchange_api__ = None
        import detfuse as df

        square = df.fuse(lambda x: x * x)
        x = torch.arange(6.0).reshape(2, 3).t()[1:].requires_grad_()
        negated = torch._neg_view(x.detach())
        print(df.neg(negated).tolist() == x.tolist())
        try:
            square(x.detach().to_sparse())
        except df.ArgumentError:
            print("refused")
        square(x)
        df._arrays.interop.torch_capsule = None
        print(torch.autograd.grad(square(x).sum(), x)[0].tolist())
    """
    assert run_python(script).splitlines() == ["True", "refused", "[[2.0, 8.0], [4.0, 10.0]]"]
