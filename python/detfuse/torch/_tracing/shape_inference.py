"""Finds the types and sizes of what a library call gives, and what it writes, without its data."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from detfuse import _core
from detfuse._guards.watch import profiling
from detfuse._tracing.tracer import ACTIVE, Tracer
from detfuse.errors import Error, ShapeError
from detfuse.torch import _compat

from .recipes import unobserved
from .tree import leaves, mapped

_TRIED_SIZES = (12, 20)
"""A size that comes from data takes each in turn. What then differs comes from data too."""
_SMALL_SIZE = 2
"""And this, if the call takes it. It shows a size that has an upper limit, such as `min(n, 4)`."""


class Result(NamedTuple):
    dtype: Any
    device: Any
    layout: Any
    sizes: list[int | None]
    """None for one that depends on data."""
    is_input: int | None
    """The position of the input that this tensor is, if any."""
    views: int | None
    """That of an input whose memory it has."""


class Outcome(NamedTuple):
    results: list[Result | None]
    """For each leaf of what the call returns."""
    written: dict[int, Result]
    """By position, the inputs that it writes."""
    rebuild: Callable[[list[Any]], Any]
    """From new leaves, what the call returns."""


def infer(active: Tracer, call: Any, values: Sequence[_core.Value], device: Any) -> Outcome:
    examples = [[example_of(value, size) for value in values] for size in _TRIED_SIZES]
    if examples[0] == examples[1]:
        return _try(active, call, examples[0], device)
    try:
        first, second = (_try(active, call, tried, device) for tried in examples)
    except Error:
        raise
    except RuntimeError as error:
        raise ShapeError(
            f"{call.op} must take any size that comes from data, but fails for one of "
            f"{_TRIED_SIZES}: {error}"
        ) from error
    if len(first.results) != len(second.results):
        active.refuse(f"the number of results of {call.op} would depend on a size from data")

    if _ranks(first) != _ranks(second):
        active.refuse(f"the rank of a result of {call.op} would depend on a size from data")
    first = _merged(first, second)
    with apart(), contextlib.suppress(Exception):
        small = _on_fakes(call, [example_of(value, _SMALL_SIZE) for value in values], device)
        if small is not None and _ranks(small) == _ranks(first):
            return _merged(first, small)
    return first


def _ranks(outcome: Outcome) -> list[int | None]:
    return [x and len(x.sizes) for x in outcome.results]


def _merged(first: Outcome, second: Outcome) -> Outcome:
    def merged(one: Any, other: Any) -> Any:
        if one is None:
            return None
        return one._replace(
            sizes=[a if a == b else None for a, b in zip(one.sizes, other.sizes, strict=True)]
        )

    written = {i: merged(x, second.written[i]) for i, x in first.written.items()}
    return Outcome(list(map(merged, first.results, second.results)), written, first.rebuild)


def example_of(value: _core.Value, unknown: int) -> Any:
    if value.is_weak:
        return value.example(unknown)
    sizes: Any = _core.apply("shape", [value])
    return [size.example(unknown) for size in sizes], getattr(torch, value.dtype)


def _try(active: Tracer, call: Any, examples: list[Any], device: Any) -> Outcome:
    """On fake tensors; or on zeros, for a function that needs real ones, as extensions do."""
    on_fakes: type[Exception] | None = None
    try:
        with apart():
            try:
                found = _on_fakes(call, examples, device)
            except Exception as error:
                on_fakes = type(error)
                knows_sizes = not isinstance(error, _compat.DynamicOutputShapeException)
                with drawing_nothing(call, device):
                    found = _run_for_real(call, examples, device, knows_sizes)
    except Exception as error:
        # An error that comes with no data too is eager mode's own.
        if call.is_users_code and type(error) is not on_fakes:
            active.refuse(
                f"to learn the sizes of its results, a trace runs {call.op} on fake tensors, or "
                f"else on zeros or ones. It takes none of those: {error!r}"
            )
        raise
    if found is None:
        active.refuse(
            f"{call.op} gives Python a value that is no tensor, but Python cannot branch on, or "
            "take a number from, a tensor's data while it is traced"
        )
    return found


def _on_fakes(call: Any, examples: list[Any], device: Any) -> Outcome | None:
    with _compat.new_fake_mode():
        return _run(call, examples, device, True, torch.Tensor.zero_)


@contextlib.contextmanager
def drawing_nothing(call: Any, device: Any) -> Iterator[None]:
    """Puts back the state of each generator that the call may use."""
    states = [(generator, generator.get_state()) for generator in call.generators()]
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        for generator, state in states:
            generator.set_state(state)


@contextlib.contextmanager
def apart() -> Iterator[None]:
    """Nothing that runs in here is a part of the trace, or leaves a message."""
    token = ACTIVE.set(None)
    logger = _compat.FAKE_TENSOR_LOGGER
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with (
            profiling(None),
            unobserved(),
            torch.inference_mode(False),
            torch.no_grad(),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.disabled = was_disabled
        ACTIVE.reset(token)


def _run_for_real(call: Any, examples: list[Any], device: Any, knows_sizes: bool) -> Outcome | None:
    try:
        return _run(call, examples, device, knows_sizes, torch.Tensor.zero_)
    except Exception:
        # It may refuse zeros, as weights, a count or a matrix. Its sizes may then come from data.
        for fill in (_ones, _identity):
            with contextlib.suppress(Exception):
                return _run(call, examples, device, False, fill)
        raise


def _ones(tensor: Any) -> Any:
    return tensor.fill_(1)


def _identity(tensor: Any) -> Any:
    _ones(tensor.zero_().diagonal(0, -2, -1) if tensor.ndim > 1 else tensor)
    return tensor


def _run(
    call: Any, examples: list[Any], device: Any, knows_sizes: bool, fill: Callable[[Any], Any]
) -> Outcome | None:
    """None if a result is neither a tensor nor None."""
    inputs = [
        fill(torch.empty(x[0], dtype=x[1], device=device)) if isinstance(x, tuple) else x
        for x in examples
    ]
    tensors = {i: x for i, x in enumerate(inputs) if isinstance(x, torch.Tensor)}
    before = {i: (_compat.write_count(x), x.shape) for i, x in tensors.items()}
    returned = call.try_out(inputs, device)
    if any(x is not None and not isinstance(x, torch.Tensor) for x in leaves(returned)):
        return None

    def described(result: Any) -> Result:
        sizes = [size if knows_sizes and type(size) is int else None for size in result.shape]
        same = (i for i, x in tensors.items() if x is result)
        sharing = (i for i, x in tensors.items() if _compat.shares_memory(x, result))
        kind = result.dtype, result.device, result.layout
        return Result(*kind, sizes, next(same, None), next(sharing, None))

    written = {
        i: described(x)
        for i, x in tensors.items()
        if (_compat.write_count(x), x.shape) != before[i]
    }
    skeleton = mapped(lambda _: None, returned)

    def rebuild(new: list[Any]) -> Any:
        remaining = iter(new)
        return mapped(lambda _: next(remaining), skeleton)

    return Outcome(
        [None if x is None else described(x) for x in leaves(returned)], written, rebuild
    )
