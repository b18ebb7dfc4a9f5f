"""Makes the run of a pipeline one node of PyTorch's autograd graph."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from .. import _core
from .._array import Array
from ..errors import GradientError

Positions: TypeAlias = tuple[int, ...]
Differentiate: TypeAlias = Callable[[list[Any], Positions, list[Any], Positions], Sequence[Any]]
"""From a pipeline's arguments, some outputs, their gradients and some parameters, gives the
gradient of each of those parameters, or None."""


class _Backward(NamedTuple):
    """`_core.Backward`, whose members are slow to get."""

    pipeline: _core.Pipeline | None
    """None if something on the way has no gradient."""
    outputs: Positions
    parameters: Positions
    reads: Sequence[bool] | None


_BACKWARDS: weakref.WeakKeyDictionary[_core.Pipeline, dict[tuple[Positions, Positions], _Backward]]
_BACKWARDS = weakref.WeakKeyDictionary()


def _backward(pipeline: _core.Pipeline, outputs: Positions, parameters: Positions) -> _Backward:
    known = _BACKWARDS.setdefault(pipeline, {})
    if (outputs, parameters) not in known:
        try:
            made = pipeline.backward(list(outputs), list(parameters))
            found = _Backward(
                made.pipeline, tuple(made.outputs), tuple(made.parameters), made.reads
            )
        except GradientError:
            # That is an error only once a gradient arrives at an output which it lies behind.
            linked = outputs
            if len(outputs) > 1:
                linked = tuple(o for o in outputs if _backward(pipeline, (o,), parameters).outputs)
            found = _Backward(None, linked, parameters, None)
        known[outputs, parameters] = found
    return known[outputs, parameters]


def gradients(
    pipeline: _core.Pipeline,
    arguments: list[Any],
    outputs: Positions,
    grads: list[Any],
    parameters: Positions,
) -> list[Any]:
    """Runs the backward pass, which autograd may follow in turn. See `Differentiate`."""
    backward = _backward(pipeline, outputs, parameters)
    if not backward.outputs:
        return [None] * len(parameters)
    # Asking again raises the error.
    step = backward.pipeline or pipeline.backward(list(outputs), list(parameters)).pipeline
    call = _core.Call((*arguments, *(grads[outputs.index(o)] for o in backward.outputs)), {})
    results = run(call, step, (), False) if call.needs_gradient else call.run(step, False)
    found = dict(zip(backward.parameters, results, strict=True))
    return [found.get(parameter) for parameter in parameters]


def run(
    call: _core.Call, pipeline: _core.Pipeline, captured: tuple[Any, ...], deferred: bool
) -> list[Any]:
    """`call.run`, for a call that needs a gradient."""
    forward = functools.partial(call.run, pipeline, deferred)
    differentiate = functools.partial(gradients, pipeline)
    return follow(pipeline, _arguments(call, captured), forward, differentiate)


def run_padded(
    call: _core.Call, pipeline: _core.Pipeline, captured: tuple[Any, ...]
) -> tuple[Any, ...]:
    """`call.run_padded`, likewise. The backward pass reads the lengths, and ignores the padding."""
    arguments = _arguments(call, captured)
    outputs, axes, status, check = call.run_padded(pipeline)

    def differentiate(
        arguments: list[Any], positions: Positions, grads: list[Any], parameters: Positions
    ) -> list[Any]:
        for output, axis, length in axes:
            if output in positions:
                at = positions.index(output)
                grads[at] = grads[at].narrow(axis, 0, int(length))
        return gradients(pipeline, arguments, positions, grads, parameters)

    return follow(pipeline, arguments, lambda: outputs, differentiate), axes, status, check


def as_tensor(array: Any) -> Any:
    """Any library's array as a tensor, which shares its memory where it can."""
    if isinstance(array, torch.Tensor):
        return array
    return torch.from_dlpack(Array(_core.Buffer.of(array)))


def _arguments(call: _core.Call, captured: tuple[Any, ...]) -> list[Any]:
    arguments = call.parameters(captured)
    if not call.gives_tensors:
        raise GradientError(
            "a captured tensor requires grad, which the results cannot carry since no argument is "
            "a torch.Tensor: pass tensors, or call under torch.no_grad()"
        )
    if captured:
        # As the call does for itself, this copies captured tensors from the host.
        own = len(arguments) - len(captured)
        devices = [x.device for x in tensors_in(arguments) if x.is_cuda]
        if devices:
            arguments[own:] = [as_tensor(array).to(devices[0]) for array in captured]
    return arguments


def tensors_in(arguments: Sequence[Any]) -> list[Any]:
    items = (x for argument in arguments for x in _items(argument))
    return [item for item in items if isinstance(item, torch.Tensor)]


def _items(argument: Any) -> list[Any]:
    return argument if isinstance(argument, list) else [argument]


@dataclasses.dataclass(slots=True)
class _Job:
    """What `follow` was given, in one object so that autograd does not look inside."""

    pipeline: _core.Pipeline
    arguments: list[Any]
    forward: Callable[[], Sequence[Any]]
    differentiate: Differentiate
    parameters: Positions


def follow(
    pipeline: _core.Pipeline,
    arguments: list[Any],
    forward: Callable[[], Sequence[Any]],
    differentiate: Differentiate,
) -> list[Any]:
    """The outputs that `forward` gives for `pipeline` and `arguments`, with gradients.

    `differentiate` is kept until the backward pass, so it should hold no tensor.
    """
    parameters = tuple(
        position
        for position, argument in enumerate(arguments)
        if isinstance(argument, torch.Tensor) and argument.requires_grad
    )
    job = _Job(pipeline, arguments, forward, differentiate, parameters)
    return list(Detfuse.apply(job, *[arguments[position] for position in parameters]))


class _Unread(NamedTuple):
    """All that is kept of an array whose elements the backward pass does not read."""

    shape: Any
    dtype: Any
    device: Any


def _keep(item: Any, is_read: bool, saved: list[Any]) -> Any:
    """A number, an `_Unread`, or None for the next of `saved`."""
    if isinstance(item, int | float | torch.SymInt | torch.SymFloat):
        return item
    tensor = as_tensor(item)
    if not is_read:
        return _Unread(tensor.shape, tensor.dtype, tensor.device)
    # Autograd would not notice a write to another library's array.
    saved.append(tensor if tensor is item else tensor.clone())
    return None


def _restore(kept: Any, saved: Any) -> Any:
    if isinstance(kept, list):
        return [_restore(item, saved) for item in kept]
    if isinstance(kept, _Unread):
        return torch.zeros((), dtype=kept.dtype, device=kept.device).expand(kept.shape)
    return next(saved) if kept is None else kept


class Detfuse(torch.autograd.Function):  # type: ignore[misc]
    """Users meet this name in a tensor's `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, job: _Job, *_: Any) -> tuple[Any, ...]:
        outputs = tuple(job.forward())
        floats = tuple(i for i, output in enumerate(outputs) if output.is_floating_point())
        backward = _backward(job.pipeline, floats, job.parameters)
        ctx.mark_non_differentiable(
            *[x for i, x in enumerate(outputs) if i not in backward.outputs]
        )
        if not backward.outputs:
            return outputs
        saved: list[Any] = []
        ctx.kept = []
        for position, argument in enumerate(job.arguments):
            is_read = backward.reads is None or backward.reads[position]
            items = [_keep(item, is_read, saved) for item in _items(argument)]
            ctx.kept.append(items if isinstance(argument, list) else items[0])
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        ctx.differentiate, ctx.inputs = job.differentiate, job.parameters
        ctx.outputs, ctx.parameters = backward.outputs, backward.parameters
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        outputs = tuple(position for position in ctx.outputs if grads[position] is not None)
        found = {}
        if outputs:
            arguments = _restore(ctx.kept, iter(ctx.saved_tensors))
            dense = [g.to_dense() if g.is_sparse else g for g in map(grads.__getitem__, outputs)]
            results = ctx.differentiate(arguments, outputs, dense, ctx.parameters)
            found = dict(zip(ctx.parameters, results, strict=True))
        return None, *map(found.get, ctx.inputs)
