"""Makes a program's calls in eager mode and under `fuse`, and compares all that they do."""

import collections
import random
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch

import detfuse as df
from support.oracle import put, to_torch

from .props import snapshot, tensor

REFUSALS = (
    "inputs are never written",
    "an input (",
    "may or may not share memory",
    "would have in eager mode are unknown",
    "an expanded tensor cannot be written",
    "comes from data",
    "depends on data",
    "would depend on a size from data",
    "cannot turn them on",
    "seeds or reads a generator after",
    "compiled code needs int(n)",
    "may or may not have kept its gradient",
)
"""Where eager mode works, a fused call may raise only these. See docs/guide/tracing.md."""


class Outcome(NamedTuple):
    error: Exception | None
    results: list[Any]
    gradients: list[Any]
    effects: Any
    """What lasts from call to call, and then the next number of each global generator."""
    wrote_inputs: bool
    has_empty_input: bool


def compare(make, device=None):
    """Counts the calls that were compared, that eager mode found illegal, and each refusal."""
    tally = collections.Counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = list(_outcomes(make, _with_saved_copies))
        fused = _outcomes(make, lambda f: _on_device(df.fuse(f), device))
        for number, (got, wanted) in enumerate(zip(fused, expected, strict=True)):
            assert not got.wrote_inputs, f"call {number} wrote to an input"
            tally[_verdict(got, wanted, f"call {number}")] += 1
            if wanted.wrote_inputs or got.effects[0] != wanted.effects[0]:
                break  # The two runs no longer have the same state.
    return tally


def _verdict(got, wanted, call):
    if isinstance(got.error, df.InternalError):
        raise got.error
    if wanted.error is not None:
        return "illegal"
    if isinstance(got.error, df.BoundsError) and got.has_empty_input:
        return "refused: a bad index that eager mode does not check"
    if got.error is not None:
        is_deliberate = isinstance(got.error, df.Error)
        refusal = next((x for x in REFUSALS if x in str(got.error)), None)
        if not (is_deliberate and refusal):
            raise got.error
        return f"refused: {refusal}"
    assert not wanted.wrote_inputs, f"{call} did not refuse to write to an input"
    assert got.effects == wanted.effects, f"{call}: effects {got.effects}, not {wanted.effects}"
    for field in ("results", "gradients"):
        ours, theirs = getattr(got, field), getattr(wanted, field)
        assert list(map(type, ours)) == list(map(type, theirs)), f"{call}: types of the {field}"
        torch.testing.assert_close(ours, theirs, msg=lambda text, x=field: f"{call}: {x}: {text}")
    return "compared"


def _with_saved_copies(function):
    """Autograd then gives the true gradient, even if a write hits a tensor that it has saved."""

    def call(*arguments):
        with torch.autograd.graph.saved_tensors_hooks(snapshot, lambda x: x):
            return function(*arguments)

    return call


def _on_device(fused, device):
    return fused if device is None else lambda *xs: to_torch(fused(*put(device, xs)))


def _outcomes(make, wrap):
    function, calls, captured, own_effects = make()
    function = wrap(function)
    for number, (mode, *arguments) in enumerate(calls):
        for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            seed(number)
        inputs = [*arguments[:2], *captured()]
        before = list(map(snapshot, inputs))
        error, results, gradients = None, [], []
        try:
            with mode():
                results = function(*arguments)
            gradients = _gradients(results, inputs, mode is torch.enable_grad)
        except Exception as raised:
            error = raised
        effects = own_effects(), random.random(), np.random.rand(), torch.rand(()).item()
        is_written = not all(map(np.array_equal, before, map(snapshot, inputs)))
        is_empty = any(0 in x.shape for x in inputs)
        yield Outcome(error, list(map(snapshot, results)), gradients, effects, is_written, is_empty)


def _gradients(results, inputs, are_on):
    """No gradient and a gradient of zeros are the same here."""
    leaves = [x for x in inputs if getattr(x, "requires_grad", False)]
    # With gradients off, eager mode may return an argument itself, where a fused call has a copy.
    followed = [
        (i, y)
        for i, y in enumerate(results)
        if getattr(y, "grad_fn", None) or (are_on and any(y is x for x in leaves))
    ]
    if not (leaves and followed):
        return list(map(torch.zeros_like, leaves))
    seeds = [tensor(y.shape, i, dtype=y.dtype) for i, y in followed]
    return torch.autograd.grad([y for _, y in followed], leaves, seeds, materialize_grads=True)
