"""Compares a fused function with the same function in eager mode."""

import torch
from torch.utils._pytree import tree_leaves

import detfuse as df
from support.oracle import assert_matches

X = torch.tensor([0.2, 0.4, 0.6, 0.8])


def agrees(function, *arguments, fused=None, tolerance=None):
    """In values, and in the gradients of those arguments that require one. Gives the fused one."""
    fused = fused or df.fuse(function)
    got, wanted = (tree_leaves(f(*arguments)) for f in (fused, function))
    assert_matches(got, wanted, tolerance)
    leaves = [x for x in tree_leaves(arguments) if getattr(x, "requires_grad", False)]
    followed = [i for i, y in enumerate(wanted) if getattr(y, "requires_grad", False)]
    if leaves and followed:
        generator = torch.Generator().manual_seed(0)
        seeds = [torch.randn(wanted[i].shape, generator=generator).to(wanted[i]) for i in followed]
        gradients = [
            torch.autograd.grad([ys[i] for i in followed], leaves, seeds, materialize_grads=True)
            for ys in (got, wanted)
        ]
        assert_matches(*gradients, tolerance)
    return fused


def leaf(tensor):
    return tensor.clone().requires_grad_()


def line_of(function, offset=0):
    """How an error names a line of `function`."""
    return rf"line {function.__code__.co_firstlineno + offset}\)"
