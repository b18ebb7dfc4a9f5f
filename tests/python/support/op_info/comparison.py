"""Runs a case under `fuse` and in eager mode, and says how the two differ."""

import functools
from typing import NamedTuple

import torch

import detfuse as df
from detfuse.torch._tracing.tree import leaves, mapped


class Fault(NamedTuple):
    kind: str
    """"raises", "accepts", "internal", "form", or whose elements differ: "results", "gradients" or
    "arguments"."""
    message: str


class Verdict(NamedTuple):
    route: str
    """"fused", "handed over" or "raises"."""
    fault: Fault | None


def _tensors_in(tree):
    return [x for x in leaves(tree) if isinstance(x, torch.Tensor)]


def _copy(item):
    is_plain = isinstance(item, torch.Tensor) and item.layout == torch.strided
    if not (is_plain and item.is_contiguous()):
        return item
    return item.detach().clone().requires_grad_(item.requires_grad)


def _in_float64(item):
    if isinstance(item, torch.Tensor) and item.is_floating_point():
        return item.detach().double().clone().requires_grad_(item.requires_grad)
    return _copy(item)


def _gradients(results, arguments):
    outputs, inputs = ([x for x in _tensors_in(t) if x.requires_grad] for t in (results, arguments))
    generator = torch.Generator().manual_seed(0)
    seeds = [torch.randn(x.shape, generator=generator).to(x.dtype) for x in outputs]
    if not (inputs and outputs):
        return [torch.zeros_like(x) for x in inputs]
    return torch.autograd.grad(outputs, inputs, seeds, materialize_grads=True)


def _attempt(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return error


def evaluate(function, arguments):
    """All that a call leaves behind, or its exception."""
    torch.default_generator.manual_seed(0)
    results = _attempt(function, *arguments)
    if isinstance(results, Exception):
        return results
    return {
        "results": leaves(results),
        "arguments": _tensors_in(arguments),
        "gradients": _attempt(_gradients, results, arguments),
    }


def _form(item):
    return (item.dtype, tuple(item.shape)) if isinstance(item, torch.Tensor) else repr(item)


def _close(ours, theirs, tolerance):
    """For each element. Without a tolerance, PyTorch's own for the type applies."""
    rtol, atol = torch.testing._comparison.default_tolerances(ours)
    if not ours.is_floating_point():
        return ours == theirs
    return torch.isclose(ours, theirs.to(ours.dtype), tolerance or rtol, tolerance or atol, True)


def _fault(case, ours, theirs, tolerance):
    if isinstance(ours, df.InternalError):
        return Fault("internal", repr(ours))
    if isinstance(theirs, Exception):
        return None if isinstance(ours, Exception) else Fault("accepts", repr(theirs))
    if isinstance(ours, Exception):
        return None if case.form == "error" else Fault("raises", repr(ours))
    # Eager mode rounds too, so an element may instead be close to what that gives in float64.
    exact = functools.cache(lambda: evaluate(case.function, mapped(_in_float64, case.arguments)))
    for part, expected in theirs.items():
        if isinstance(expected, Exception):
            continue
        if isinstance(ours[part], Exception):
            return Fault("raises", f"in the backward pass: {ours[part]!r}")
        forms = [list(map(_form, items)) for items in (ours[part], expected)]
        if forms[0] != forms[1]:
            return Fault("form", f"{part} are {forms[0]}, and should be {forms[1]}")
        for i, (x, y) in enumerate(zip(ours[part], expected, strict=True)):
            if not isinstance(x, torch.Tensor) or (close := _close(x, y, tolerance)).all():
                continue
            wide = _attempt(lambda part, i: exact()[part][i], part, i)
            if x.is_floating_point() and getattr(wide, "shape", None) == x.shape:
                close |= _close(x, wide, tolerance)
            if not close.all():
                first = [z[~close][:3].tolist() for z in (x, y)]
                which = "the last" if i == len(expected) - 1 else f"number {i}"
                return Fault(part, f"{which} has {first[0]} for {first[1]}")
    return None


def run(case, tolerance=None):
    fused = df.fuse(case.function)
    theirs = evaluate(case.function, mapped(_copy, case.arguments))
    ours = evaluate(fused, mapped(_copy, case.arguments))
    fault = _fault(case, ours, theirs, tolerance)
    if isinstance(ours, Exception):
        return Verdict("raises", fault)
    calls = fused.explain(*case.arguments).library_calls
    return Verdict("handed over" if calls else "fused", fault)
