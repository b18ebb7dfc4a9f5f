"""The samples of PyTorch's own op tests, its `OpInfo`s, as functions to fuse."""

import contextlib
import functools
import random
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import hypothesis
import torch
from torch.utils._pytree import tree_leaves

from detfuse.torch._tracing.lowerings import lowering_of
from detfuse.torch._tracing.tree import leaves, mapped

# This import would otherwise change settings of PyTorch and Hypothesis for all other tests.
hypothesis.settings.register_profile("ours", hypothesis.settings.default)
with warnings.catch_warnings(), mock.patch("torch.backends.disable_global_flags"):
    warnings.simplefilter("ignore")
    from torch.testing._internal import common_methods_invocations as invocations
hypothesis.settings.load_profile("ours")

DTYPES = (torch.float32, torch.float64, torch.float16, torch.int64, torch.uint8, torch.bool)


def functions_of(info):
    """PyTorch's functions that an `OpInfo` tests. Its `op` may be a wrapper of the first."""
    path = info.name.split(".")
    named = functools.reduce(lambda home, name: getattr(home, name, None), path, torch)
    variants = info.op, info.method_variant, info.inplace_variant
    return [x for x in (named, *variants, *(alias.op for alias in info.aliases)) if callable(x)]


def dtypes_of(info):
    return [dtype for dtype in DTYPES if dtype in info.supported_dtypes("cpu")]


_USABLE = [info for info in invocations.op_db if dtypes_of(info)]
LOWERED = {x.full_name: x for x in _USABLE if any(map(lowering_of, functions_of(x)))}
OTHERS = {x.full_name: x for x in _USABLE if x.full_name not in LOWERED}


class Case(NamedTuple):
    form: str
    """How the op is called."""
    sample: Any
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __str__(self):
        def short(x):
            return f"{x.dtype}{list(x.shape)}"[6:] if isinstance(x, torch.Tensor) else x

        given = mapped(short, (self.sample.input, *self.sample.args, self.sample.kwargs))
        return f"{self.form}{given}"


def case(form, op, sample):
    """The sample's tensors are the fused function's arguments, and all else is constant."""
    given = (sample.input, *sample.args), dict(sample.kwargs)
    template = mapped(lambda x: torch.Tensor if isinstance(x, torch.Tensor) else x, given)

    def function(*tensors):
        remaining = iter(tensors)
        args, kwargs = mapped(lambda x: next(remaining) if x is torch.Tensor else x, template)
        return op(*args, **kwargs)

    tensors = tuple(x for x in leaves(given) if isinstance(x, torch.Tensor))
    return Case(form, sample, function, tensors)


def samples_of(info, dtype):
    """In a fixed random order, but with those last that have an input of one element or none."""
    has_gradient = info.supports_autograd and dtype == torch.float32
    torch.manual_seed(0)
    samples = list(info.sample_inputs("cpu", dtype, requires_grad=has_gradient))
    random.Random(0).shuffle(samples)
    return sorted(samples, key=lambda x: isinstance(x.input, torch.Tensor) and x.input.numel() < 2)


def _method(name):
    return lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs)


def on_a_clone(op):
    def call(x, *args, **kwargs):
        target = x.clone()
        return op(target, *args, **kwargs) is target, target

    return call


def _into_out(op, sample, like, resizes):
    def has_float64(tree):
        return any(getattr(x, "dtype", None) == torch.float64 for x in leaves(tree))

    began_wide = has_float64((sample.input, sample.args))
    is_one = isinstance(like, torch.Tensor)
    kinds = [((0,) if resizes else tuple(x.shape), x.dtype) for x in tree_leaves(like)]

    def call(*args, **kwargs):
        out = tuple(torch.empty(shape, dtype=dtype) for shape, dtype in kinds)
        if has_float64(args) and not began_wide:  # The comparison asks for a more exact result.
            out = tuple(x.double() if x.is_floating_point() else x for x in out)
        result = op(*args, **kwargs, out=out[0] if is_one else out)
        return result is out[0], out

    return call


def _written_through(op):
    """Gives the op's inputs, after a write to each of its results."""

    def call(*args, **kwargs):
        args = mapped(lambda x: x.clone() if isinstance(x, torch.Tensor) else x, args)
        for result in leaves(op(*args, **kwargs)):
            if isinstance(result, torch.Tensor):
                result[...] = result * 2 + 1
        return [x for x in leaves(args) if isinstance(x, torch.Tensor)]

    return call


def other_forms(info, sample, position):
    """All ways to call an op but the plain one. None of them takes gradients."""
    sample = sample.transform(lambda x: x.detach() if isinstance(x, torch.Tensor) else x)
    strided = sample.noncontiguous()
    yield case("noncontiguous", info.op, strided)
    given = (sample.input, *sample.args), dict(sample.kwargs)
    if not any(isinstance(x, torch.memory_format) for x in leaves(given)):
        yield Case("all as arguments", sample, lambda a, k: info.op(*a, **k), given)
    yield case("written through", _written_through(info.op), strided if position % 2 else sample)
    for alias in info.aliases:
        yield case(alias.name, alias.op, sample)
    if isinstance(sample.input, torch.Tensor):
        if info.method_variant and info.method_variant is not info.op:
            has_name = hasattr(torch.Tensor, info.method_variant.__name__)
            method = _method(info.method_variant.__name__) if has_name else info.method_variant
            yield case("method", method, sample)
        if info.operator_variant and not sample.kwargs:
            yield case("operator", info.operator_variant, sample)
        if info.inplace_variant:
            yield case("in place", on_a_clone(info.inplace_variant), sample)
        if info.inplace_operator_variant and not sample.kwargs:
            yield case("in-place operator", on_a_clone(info.inplace_operator_variant), sample)
    if info.supports_out:
        with contextlib.suppress(Exception):
            like = info.op(sample.input, *sample.args, **sample.kwargs)
            yield case("out", _into_out(info.op, sample, like, position % 2), sample)


def error_cases(info):
    torch.manual_seed(0)
    errors = info.error_inputs("cpu") if info.error_inputs_func else ()
    # Python never calls a reflected operator on a number.
    wanted = torch.Tensor if info.name.startswith("__r") else object
    samples = [x.sample_input for x in errors if isinstance(x.sample_input.input, wanted)]
    return [case("error", info.op, sample) for sample in samples]


@contextlib.contextmanager
def plain_ops():
    """Random ops come wrapped in a reseeding, which the comparison does instead."""
    with (
        mock.patch.object(
            invocations, "wrapper_set_seed", lambda op, *args, **kwargs: op(*args, **kwargs)
        ),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        yield


def in_mixed_types(tensors, device):
    """The floats as all half, all float32, and with the first apart. CUDA's are empty."""
    half = torch.get_autocast_dtype(device)
    floats = [i for i, x in enumerate(tensors) if x.is_floating_point()]
    mixes = [(half, half), (torch.float32,) * 2, (half, torch.float32), (torch.float32, half)]
    for first, rest in mixes[: 2 * min(len(floats), 2)]:
        types = dict.fromkeys(floats, rest) | {floats[0]: first}
        yield [
            x.to(types.get(i, x.dtype), copy=True)
            if device == "cpu"
            else torch.empty(x.shape, dtype=types.get(i, x.dtype), device=device)
            for i, x in enumerate(tensors)
        ]
