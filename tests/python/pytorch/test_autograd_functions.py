"""An `autograd.Function` or a backward hook, which is the user's code that PyTorch runs."""

import functools
import random
import types

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import detfuse as df
from support.eager import X, agrees, leaf
from support.oracle import assert_matches, randn

AT_OUR_LINE = r".*test_autograd_functions\.py, line"


def function(forward, backward=lambda ctx, grad: grad):
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (torch.autograd.Function,), members)


def counting():
    log = []
    return lambda ctx, x: log.append(1) or x * len(log)


def caching():
    cache = {}
    return lambda ctx, x: x + cache.setdefault("step", torch.ones(1) * 3)


def memoised():
    steps = functools.cache(lambda n: torch.arange(n))
    return lambda ctx, x: x + steps(len(x))


def writing():
    total = torch.zeros(1)
    return lambda ctx, x: x * float(x.sum()) + total.add_(1)


def replacing_data():
    total = torch.zeros(1)

    def forward(ctx, x):
        total.data = total + float(x.sum()) + 1
        return x * total

    return forward


def drawing():
    own = torch.Generator().manual_seed(1)
    return lambda ctx, x: (
        x * random.random() + np.random.rand() + float(x[0]) * torch.rand(1, generator=own)
    )


@pytest.mark.parametrize("make", [counting, caching, memoised, writing, replacing_data, drawing])
def test_forward_has_its_effects_once_for_each_call(make):
    results = []
    for wrap in (df.fuse, lambda f: f):
        random.seed(0)
        np.random.seed(0)
        custom = function(make())
        # The branch fails at a new size only once forward has run.
        f = wrap(lambda x, custom=custom: y * 2 if len(y := custom.apply(x)) > 3 else y)
        results.append([f(x) for x in (X, X, X[:3], X)])
    assert all(type(x) is torch.Tensor for x in results[0])
    assert_matches(*results)


def test_a_checkpoint_counts_its_batches_as_eager_mode_does():
    results = []
    for wrap in (df.fuse, lambda f: f):
        norm, x = torch.nn.BatchNorm1d(3), leaf(randn(4, 3))
        y = wrap(lambda x, norm=norm: checkpoint(norm, x * 2, use_reentrant=True))(x)
        y[0].sum().backward()
        results.append([y, x.grad, norm.num_batches_tracked, norm.running_mean])
    assert_matches(*results, 1e-4)


def test_a_change_that_forward_would_see_too_early_is_refused():
    state = types.SimpleNamespace(scale=1.0)
    scaled, noisy = function(lambda ctx, x: x * state.scale), function(drawing())

    def f(x):
        state.scale = 5.0
        y = scaled.apply(x)
        state.scale = 1.0
        return y

    with pytest.raises(df.ArgumentError, match=r"changes state\.scale" + AT_OUR_LINE):
        df.fuse(f)(X)
    with pytest.raises(df.ArgumentError, match="draws from random" + AT_OUR_LINE):
        df.fuse(lambda x: noisy.apply(x) * random.random())(X)


def test_a_change_that_the_caller_would_see_too_late_is_refused_and_undone():
    log, total = [], torch.zeros(1)
    logs = function(lambda ctx, x, log: log.append(1) or x * 2)
    adds = function(lambda ctx, x: x * float(x[0]) + total.add_(1))
    for f in (
        lambda x: logs.apply(x, log) * len(log),
        lambda x: logs.apply(x, own := []) * len(own),
        lambda x: total * 2 + adds.apply(x),
    ):
        with pytest.raises(df.ArgumentError, match="But in forward" + AT_OUR_LINE):
            df.fuse(f)(X)
    assert (log, total.item()) == ([], 0)


def test_backward_can_fill_a_dict_from_outside():
    def forward(ctx, x, seen):
        ctx.seen = seen
        return x * 2

    def backward(ctx, grad):
        ctx.seen["grad"] = grad
        return grad, None

    custom, seen = function(forward, backward), {}
    df.fuse(lambda x: custom.apply(x, seen) * 3)(leaf(X)).sum().backward()
    assert_matches(seen["grad"], torch.full((4,), 3.0))


def test_a_result_may_depend_on_needs_input_grad():
    custom = function(lambda ctx, x: (x + 1, x * 2 if ctx.needs_input_grad[0] else None))
    fused = df.fuse(lambda x: custom.apply(x))
    assert fused(X)[1] is None
    assert_matches(fused(leaf(X))[1], X * 2)
    with pytest.raises(df.ArgumentError, match="requires grad is not known"):
        df.fuse(lambda x: custom.apply(x * 2))(leaf(X))


def test_forward_need_not_take_zeros():
    inverse = function(lambda ctx, x: torch.from_numpy(np.linalg.inv(x.numpy())))
    agrees(lambda x: inverse.apply(x) * 2, X.view(2, 2), tolerance=1e-4)
    picky = function(lambda ctx, x: x * {0.2: 3}[round(float(x[0]), 1)])
    with pytest.raises(df.ArgumentError, match="takes none of those: KeyError" + AT_OUR_LINE):
        df.fuse(lambda x: picky.apply(x))(X)


def test_python_cannot_take_a_size_that_forward_gets_from_data():
    large = function(lambda ctx, x: torch.from_numpy(x.numpy()[x.numpy() > 0.5]))
    agrees(lambda x: large.apply(x) * 2, X)
    agrees(lambda x: x * len(large.apply(x)), X)
    with pytest.raises(df.ShapeError, match="size that comes from data" + AT_OUR_LINE):
        df.fuse(lambda x: x * int(large.apply(x).shape[0]))(X)


def test_a_modules_backward_hooks_run():
    layer, seen = torch.nn.Linear(4, 4), []
    layer.register_full_backward_pre_hook(lambda module, out: (out[0] * 2,))
    layer.register_full_backward_hook(lambda module, grad, out: seen.append(out) or (grad[0] + 5,))

    def f(x):
        return layer(layer(x * 2).sin()) * 3

    fused = agrees(f, leaf(X), tolerance=1e-4)
    agrees(f, leaf(X + 1), fused=fused, tolerance=1e-4)
    assert len(seen) == 8
    assert_matches([*seen[0], *seen[1]], [*seen[2], *seen[3]], 1e-4)
    with torch.no_grad():
        agrees(f, X, fused=fused, tolerance=1e-4)
        assert fused.explain(X).library_calls == []
