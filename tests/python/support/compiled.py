"""Compares functions compiled by the torch.compile backend with eager PyTorch."""

import torch
from torch.utils._pytree import tree_leaves

from detfuse.torch.backend import FusionLog


def reals(*shape, grad=False):
    return torch.randn(shape, requires_grad=grad)


def compile_logged(function, target=None, **options):
    log = FusionLog(target)
    options = {"fullgraph": True, **options}
    return torch.compile(function, backend="detfuse", options={"log": log}, **options), log


def _strides(x):
    """Those that address anything."""
    return [step for step, size in zip(x.stride(), x.shape, strict=True) if size > 1 and x.numel()]


def assert_agree(compiled, function, *arguments, leaves=(), **tolerance):
    """In values, types and strides, and in the gradients of `leaves` and of the arguments."""
    got, wanted = tree_leaves(compiled(*arguments)), tree_leaves(function(*arguments))
    tolerance = tolerance or {"rtol": 1e-4, "atol": 1e-5}
    torch.testing.assert_close(got, wanted, **tolerance)
    assert list(map(_strides, got)) == list(map(_strides, wanted))
    leaves = [x for x in (*leaves, *arguments) if getattr(x, "requires_grad", False)]
    if leaves:
        got, wanted = ([y for y in ys if y.requires_grad] for ys in (got, wanted))
        seeds = [torch.randn_like(y) for y in wanted]
        got, wanted = (torch.autograd.grad(ys, leaves, seeds) for ys in (got, wanted))
        torch.testing.assert_close(got, wanted, **tolerance)


def regions(log):
    return [region for graph in log.graphs for region in graph.regions]


def left_ops(log, but=None):
    return [op for graph in log.graphs for op, why in graph.left if why != but]


def check(function, *arguments, dynamic=False, **options):
    """Requires agreement, with no region falling back, and gives the log."""
    compiled, log = compile_logged(function, dynamic=dynamic)
    assert_agree(compiled, function, *arguments, **options)
    assert [region.fallback for region in regions(log) if region.fallback] == []
    return log
