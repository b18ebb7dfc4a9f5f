"""Calls on tensors as nodes of PyTorch's autograd graph."""

import gc
import weakref

import numpy as np
import pytest
import torch
import torchvision
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import detfuse as df
from support.oracle import assert_matches, randn

ROIS = torch.tensor([[0, 0.3, 0.6, 4.2, 3.9], [1, 1.1, 0.2, 5.5, 4.4], [0, -1.2, 2.3, 3.1, 6.6]])


def leaf(*shape, seed=0, dtype=torch.float32):
    return randn(*shape, seed=seed, dtype=dtype).requires_grad_()


def gradients(output, *inputs):
    return torch.autograd.grad(output, inputs, randn(*output.shape, seed=9, dtype=output.dtype))


@df.fuse
def product(x, y):
    return x * y


@df.fuse
def doubled_and_folded(x):
    return x * 2, df.fold(0, x.shape[0], 1.0, lambda i, total: total * x[i])


def test_roi_align_passes_gradcheck_and_agrees_with_torchvision():
    features, rois = leaf(2, 2, 5, 6, dtype=torch.float64), ROIS.double()
    assert gradcheck(lambda x: df.ops.roi_align(x, rois, 2), [features])
    assert_matches(
        gradients(df.ops.roi_align(features, rois, 2), features),
        gradients(torchvision.ops.roi_align(features, rois, 2), features),
    )


def test_a_fused_function_has_first_and_second_gradients():
    fused = df.fuse(lambda x, y, scale: (x.sin() * y[:, None] * scale).sum(0))
    inputs = leaf(3, 2, dtype=torch.float64), leaf(3, seed=1, dtype=torch.float64), 1.5
    assert gradcheck(fused, inputs)
    assert gradgradcheck(fused, inputs)


def test_a_second_gradient_follows_a_surrogate():
    x, y = leaf(3), leaf(3, seed=1)
    loss = df.fuse(lambda x, y: df.with_gradient(df.full_like(x, 2), x * x) * y)(x, y).sum()
    (by_y,) = torch.autograd.grad(loss, y, create_graph=True)
    assert_matches(torch.autograd.grad(by_y.sum(), x), 2 * x.detach())
    (by_y,) = torch.autograd.grad(
        df.fuse(lambda x, y: df.with_gradient(df.full_like(x, 2), x) * y)(x, y).sum(),
        y,
        create_graph=True,
    )
    assert_matches(torch.autograd.grad(by_y.sum(), x), torch.ones(3))


def test_gradients_reach_into_lists_and_dicts():
    def body(cat, parts, named):
        return cat(parts) * named["scale"][0] + cat(named["offsets"])

    parts, scale = [leaf(2), randn(1, seed=1), leaf(3, seed=2)], leaf(1, seed=3)
    named = {"scale": (scale,), "offsets": [randn(4), randn(2)]}
    inputs = parts[0], parts[2], scale
    fused = df.fuse(lambda *args: body(df.cat, *args))
    with torch.no_grad():
        assert not fused(parts, named).requires_grad
    expected = gradients(body(torch.cat, parts, named), *inputs)
    assert_matches(gradients(fused(parts, named), *inputs), expected)


def test_feature_maps_are_not_kept_for_the_backward_pass():
    source = leaf(2, 2, 5, 6)
    expected = gradients(torchvision.ops.roi_align(source, ROIS, 2), source)
    features = source.clone()
    pooled = df.ops.roi_align(features, ROIS, 2)
    features.relu_()
    storage = torch.multiprocessing.reductions.StorageWeakRef(features.untyped_storage())
    del features
    assert storage.expired()
    assert_matches(gradients(pooled, source), expected)


def test_a_write_to_what_the_backward_pass_reads_is_noticed_or_harmless():
    x, tensor, array = leaf(3), torch.ones(3), np.ones(3, np.float32)
    with_tensor, with_array = product(x, tensor), product(x, array)
    tensor += 1
    array += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        with_tensor.sum().backward()
    assert_matches(torch.autograd.grad(with_array.sum(), x), torch.ones(3))


def test_only_linked_outputs_and_inputs_take_part():
    x, y, z = leaf(3), leaf(3, seed=1), leaf(3, seed=2)
    fused = df.fuse(lambda x, y, z, c: (x * 2, y * 3, df.detach(z), c + 1, x > 0))
    outputs = fused(x, y, z, torch.ones(3))
    assert [output.requires_grad for output in outputs] == [True, True, False, False, False]
    # A sum's gradient has strides of 0. That of `y * 3` is undefined, and not made into zeros.
    outputs[0].sum().backward()
    assert (x.grad.tolist(), y.grad, z.grad) == ([2, 2, 2], None, None)


def test_a_sparse_gradient_is_taken():
    x = leaf(3)
    product(x, x).backward(torch.tensor([0.0, 1, 0]).to_sparse())
    assert_matches(x.grad, 2 * x.detach() * torch.tensor([0, 1, 0]))


def test_what_has_no_gradient_says_so_only_when_one_arrives():
    x = leaf(3)
    doubled, folded = doubled_and_folded(x)
    assert_matches(folded.detach(), x.detach().prod())
    assert_matches(torch.autograd.grad(doubled.sum(), x, retain_graph=True), torch.full([3], 2.0))
    with pytest.raises(df.GradientError, match="fold"):
        folded.backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_recorded_where_gradients_are_off(mode):
    x = leaf(3)
    with mode():
        result = product(x, x)
    assert result.grad_fn is None
    assert_matches(result, x.detach() ** 2)


def test_checkpointing_and_dispatch_modes_work():
    x = leaf(3)
    with FlopCounterMode(display=False):
        checkpoint(product, x, x, use_reentrant=False).sum().backward()
    assert_matches(x.grad, 2 * x.detach())


def test_padded_and_deferred_calls_have_gradients():
    def positives(x):
        return x[x > 0] * 3

    x = torch.tensor([1.0, -1, 2, -2], requires_grad=True)
    padded, length, _ = df.fuse(positives, padded=True)(x)
    assert (padded.tolist(), length) == ([3, 6, 0, 0], 2)
    for output in (padded, df.fuse(positives, checks="deferred")(x)):
        seeds = torch.arange(1.0, len(output) + 1)
        assert torch.autograd.grad(output, x, seeds)[0].tolist() == [3, 0, 6, 0]


def test_a_gradient_is_never_dropped_in_silence():
    x = leaf(3)
    with pytest.raises(df.ArgumentError, match="requires grad"):
        df.asarray(x)
    with pytest.raises(df.GradientError, match=r"no argument is a torch\.Tensor"):
        df.fuse(lambda array: array * x)(np.ones(3, np.float32))
    boxes = ROIS[:, 1:]
    for call in (df.ops.box_iou, torch.ops.detfuse.box_iou):
        with forward_ad.dual_level(), pytest.raises(df.GradientError, match="forward-mode"):
            call(forward_ad.make_dual(boxes, boxes), boxes)


@pytest.mark.parametrize("transform", ["vmap", "grad", "jacfwd", "functionalize"])
def test_the_transforms_of_torch_func_are_refused(transform):
    with pytest.raises(df.ArgumentError, match=r"torch\.func"):
        getattr(torch.func, transform)(lambda x: product(x, x).sum())(randn(3))


def test_batched_gradients_are_refused():
    x = leaf(3)
    with pytest.raises(df.ArgumentError, match="vmap"):
        torch.autograd.grad(product(x, x), x, torch.eye(3), is_grads_batched=True)


class Affine(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.nn.ParameterDict({"weight": leaf(3)})
        self.register_buffer("offset", randn(3, seed=1))

    def plain(self, x):
        return x * self.inner.weight + self.offset if self.training else x * self.inner.weight

    forward = df.fuse(plain)


def test_a_method_trains_its_module_s_parameters():
    ours, theirs, x = Affine(), Affine(), randn(2, 3)
    for module, call in ((ours, ours), (theirs, theirs.plain)):
        optimiser = torch.optim.SGD(module.parameters(), 0.1)
        for _ in range(3):
            optimiser.zero_grad()
            call(x).square().sum().backward()
            optimiser.step()
    assert_matches(ours.state_dict(), dict(theirs.state_dict()))
    assert not torch.equal(ours.inner.weight, Affine().inner.weight)


def test_a_method_follows_its_module_s_mode_and_replaced_tensors():
    module, x = Affine(), randn(2, 3)
    assert_matches(module(x), module.plain(x))
    assert_matches(module.eval()(x), module.plain(x))
    replaced = weakref.ref(module.train().offset)
    module.offset = randn(3, seed=5)
    assert_matches(module(x), module.plain(x))
    gc.collect()
    assert replaced() is None

    weight = leaf(3, seed=6)
    torch.func.functional_call(module, {"inner.weight": weight}, x).sum().backward()
    assert_matches(weight.grad, x.sum(0))
    assert module.inner.weight.grad is None


def test_what_pytorch_computes_from_a_parameter_is_never_out_of_date():
    weight, x = torch.nn.Parameter(randn(3)), randn(3, seed=1)
    fused = df.fuse(lambda x: x * (weight * 2))
    with torch.no_grad():
        fused(x)
    for _ in range(2):
        with torch.no_grad():
            weight += 1
        result = fused(x)
        assert_matches(
            [result, *torch.autograd.grad(result.sum(), weight)], [x * weight * 2, x * 2]
        )


def test_a_parameter_that_is_only_captured_needs_one_trace():
    weight = torch.nn.Parameter(randn(3))
    fused = df.fuse(lambda x: weight * x.reshape(weight.shape).to(weight.dtype))
    for _ in range(3):
        fused(torch.ones(3)).sum().backward()
    assert (fused.trace_count, weight.grad.tolist()) == (1, [3, 3, 3])
