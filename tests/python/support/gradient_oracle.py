"""Differentiates one body with `df.grad` and with PyTorch's autograd, and compares the results."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

import detfuse as df
from support.oracle import TORCH, assert_matches, put, randn


def _clamp_passes_at_a_bound():
    x = torch.zeros((), requires_grad=True)
    return bool(torch.autograd.grad(x.clamp(min=0), x)[0])


at_bounds = pytest.mark.skipif(
    _clamp_passes_at_a_bound(), reason="this older PyTorch passes clamp's gradient at a bound"
)


def leaves_of(arguments):
    """The arguments, with the items of each list in its place."""
    return [x for item in arguments for x in (item if isinstance(item, list) else [item])]


def check_gradients(device, body, *arguments, reference=None, apart=False, tolerance=2e-5):
    """`body(xp, *arguments)` gives a tensor or a dict of them, each weighted at random.

    `reference(*arguments)` stands in for it where PyTorch has no such op. The CPU differentiates
    each result alone, so that a failure names it. CUDA does all at once, which compiles far fewer
    kernels, unless they must be kept `apart`.
    """

    def named(results):
        return results if isinstance(results, dict) else {"result": results}

    tracked = tree_map_only(
        torch.Tensor, lambda x: x.detach().requires_grad_(x.is_floating_point()), arguments
    )
    outputs = named(reference(*tracked) if reference else body(TORCH, *tracked))
    weights = {
        name: randn(*y.shape, seed=seed, dtype=y.dtype)
        for seed, (name, y) in enumerate(outputs.items(), 100)
    }
    groups = [(name,) for name in outputs] if apart or device == "cpu" else [tuple(outputs)]
    places = [i for i, x in enumerate(leaves_of(tracked)) if getattr(x, "requires_grad", False)]

    expected = {}
    for group in groups:
        found = torch.autograd.grad(
            [outputs[name] for name in group],
            [leaves_of(tracked)[place] for place in places],
            [weights[name] for name in group],
            retain_graph=True,
            allow_unused=True,
        )
        expected["+".join(group)] = {
            place: gradient
            for place, gradient in zip(places, found, strict=True)
            if gradient is not None
        }

    @df.fuse
    def gradients(weights, *traced):
        leaves, outputs, results = leaves_of(traced), named(body(df, *traced)), {}
        for group, (key, wanted) in zip(groups, expected.items(), strict=True):
            found = df.grad(
                [outputs[name] for name in group],
                [leaves[place] for place in wanted],
                [weights[name] for name in group],
            )
            results[key] = dict(zip(wanted, found, strict=True))
        return results

    assert_matches(gradients(*put(device, (weights, *arguments))), expected, tolerance)


def gradients_of(device, body, *arguments):
    """The gradients of the sum of `body(*arguments)` by its float arguments, as nested lists."""

    @df.fuse
    def gradients(*traced):
        return df.grad(body(*traced), [x for x in traced if x.is_floating_point()])

    return [gradient.numpy().tolist() for gradient in gradients(*put(device, arguments))]
