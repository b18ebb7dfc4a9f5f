"""Makes the run of a pipeline one node of PyTorch's autograd graph.

`link` and `Detfuse` are on the path of every call in training. So all that they do for each
argument is in python/bindings/call_gradients.cpp, and all that is the same for each call is kept
with the pipeline.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from detfuse import _core
from detfuse._arrays.dtypes import device_numbered
from detfuse.errors import GradientError

from . import _compat
from ._tensors import as_tensor

Positions: TypeAlias = tuple[int, ...]
Differentiate: TypeAlias = Callable[[list[Any], Positions, list[Any], Positions], Sequence[Any]]
"""From a pipeline's arguments, some outputs, their gradients and some parameters, gives the
gradient of each of those parameters, or None."""


class _Backward(NamedTuple):
    """`_core.Backward`, with its members, which are slow to get."""

    made: _core.Backward | None
    """None if something on the way has no gradient."""
    pipeline: _core.Pipeline | None
    outputs: Positions
    parameters: Positions
    unlinked: Positions
    """The outputs that were asked for, and that no gradient links to a parameter."""


def _known(pipeline: _core.Pipeline) -> dict[Any, _Backward]:
    try:
        return pipeline.backwards
    except AttributeError:
        pipeline.backwards = {}
        return pipeline.backwards


def _backward(pipeline: _core.Pipeline, outputs: Positions, parameters: Positions) -> _Backward:
    known = _known(pipeline)
    if (outputs, parameters) not in known:
        try:
            made = pipeline.backward(list(outputs), list(parameters))
            found = _Backward(made, made.pipeline, tuple(made.outputs), tuple(made.parameters), ())
        except GradientError:
            # That is an error only once a gradient arrives at an output which it lies behind.
            linked = outputs
            if len(outputs) > 1:
                linked = tuple(o for o in outputs if _backward(pipeline, (o,), parameters).outputs)
            found = _Backward(None, None, linked, parameters, ())
        unlinked = tuple(output for output in outputs if output not in found.outputs)
        known[outputs, parameters] = found._replace(unlinked=unlinked)
    return known[outputs, parameters]


def _whole_backward(
    pipeline: _core.Pipeline, results: Sequence[Any], parameters: Positions
) -> _Backward:
    """From all the outputs that are floats."""
    try:
        return pipeline.backwards[parameters]
    except (AttributeError, KeyError):
        floats = tuple(i for i, result in enumerate(results) if result.is_floating_point())
    found = _known(pipeline)[parameters] = _backward(pipeline, floats, parameters)
    return found


def _steps(pipeline: _core.Pipeline, backward: _Backward) -> tuple[_core.Backward, _core.Pipeline]:
    if backward.made is None or backward.pipeline is None:
        # Asking again raises the error.
        made = pipeline.backward(list(backward.outputs), list(backward.parameters))
        return made, made.pipeline
    return backward.made, backward.pipeline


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
    _, step = _steps(pipeline, backward)
    call = _core.Call((*arguments, *(grads[outputs.index(o)] for o in backward.outputs)), {})
    results = call.run(step, False)
    if call.needs_gradient:
        results = link(call, step, results)
    found = dict(zip(backward.parameters, results, strict=True))
    return [found.get(parameter) for parameter in parameters]


def link(
    call: _core.Call,
    pipeline: _core.Pipeline,
    outputs: tuple[Any, ...],
    lengths: Sequence[tuple[int, int, Any]] = (),
) -> tuple[Any, ...]:
    """The `outputs` of a call that needs a gradient, with their node.

    `lengths` are those of a padded call. The backward pass reads them, and ignores the padding.
    """
    parameters, inputs = call.followed()
    whole = _whole_backward(pipeline, outputs, parameters)
    if not whole.outputs:
        return outputs
    kept, saved = call.keep(whole.made)
    if (number := call.device_if_mixed()) is not None:
        # As the call did for itself, this copies captured tensors from the host.
        device = str(device_numbered(number))
        inputs = tuple(x.to(device) for x in inputs)
        # Autograd would not notice a write to another library's array.
        saved = [as_tensor(x).to(device, copy=not isinstance(x, torch.Tensor)) for x in saved]
    differentiate = functools.partial(_without_padding, lengths) if lengths else _of_call
    return _attach((outputs, saved, (differentiate, kept, pipeline, whole, parameters)), inputs)


def _of_call(
    node: _Node, saved: tuple[Any, ...], outputs: Positions, grads: list[Any]
) -> tuple[Positions, Sequence[Any]]:
    _, kept, pipeline, backward, _ = node
    if len(outputs) < len(backward.outputs):
        backward = _backward(pipeline, outputs, backward.parameters)
        if not backward.outputs:
            return (), ()
        grads = [grads[outputs.index(output)] for output in backward.outputs]
    made, step = _steps(pipeline, backward)
    return backward.parameters, _core.run_backward(made, step, kept, saved, grads)


def _without_padding(
    lengths: Sequence[tuple[int, int, Any]],
    node: _Node,
    saved: tuple[Any, ...],
    outputs: Positions,
    grads: list[Any],
) -> tuple[Positions, Sequence[Any]]:
    for output, axis, length in lengths:
        if output in outputs:
            at = outputs.index(output)
            grads[at] = grads[at].narrow(axis, 0, int(length))
    return _of_call(node, saved, outputs, grads)


def tensors_in(arguments: Sequence[Any]) -> list[Any]:
    items = (x for argument in arguments for x in _items(argument))
    return [item for item in items if isinstance(item, torch.Tensor)]


def _items(argument: Any) -> list[Any]:
    return argument if isinstance(argument, list) else [argument]


def follow(
    pipeline: _core.Pipeline,
    arguments: list[Any],
    outputs: Sequence[Any],
    differentiate: Differentiate,
) -> tuple[Any, ...]:
    """`link` for tensors that PyTorch is tracing, and that no `Call` can take.

    `differentiate` is kept until the backward pass, so it should hold no tensor.
    """
    parameters = tuple(
        position
        for position, argument in enumerate(arguments)
        if isinstance(argument, torch.Tensor) and argument.requires_grad
    )
    whole = _whole_backward(pipeline, outputs, parameters)
    if not whole.outputs:
        return tuple(outputs)
    reads = [True] * len(arguments) if whole.made is None else whole.made.reads
    saved: list[Any] = []
    kept = [_keep(x, is_read, saved) for x, is_read in zip(arguments, reads, strict=True)]
    node = functools.partial(_of_traced, differentiate), kept, pipeline, whole, parameters
    return _attach((tuple(outputs), saved, node), [arguments[position] for position in parameters])


def _of_traced(
    differentiate: Differentiate,
    node: _Node,
    saved: tuple[Any, ...],
    outputs: Positions,
    grads: list[Any],
) -> tuple[Positions, Sequence[Any]]:
    _, kept, _, whole, _ = node
    arguments = _restore(kept, iter(saved))
    return whole.parameters, differentiate(arguments, outputs, grads, whole.parameters)


class _Unread(NamedTuple):
    """All that is kept of a traced tensor whose elements the backward pass does not read."""

    shape: Any
    dtype: Any
    device: Any


def _keep(item: Any, is_read: bool, saved: list[Any]) -> Any:
    """A number, an `_Unread`, None for the next of `saved`, or a list of those."""
    if isinstance(item, list):
        return [_keep(part, is_read, saved) for part in item]
    if not isinstance(item, torch.Tensor):
        return item
    if not is_read:
        return _Unread(item.shape, item.dtype, item.device)
    saved.append(item)
    return None


def _restore(kept: Any, saved: Any) -> Any:
    if isinstance(kept, list):
        return [_restore(item, saved) for item in kept]
    if isinstance(kept, _Unread):
        # A custom op takes tensors.
        return torch.zeros((), dtype=kept.dtype, device=kept.device).expand(kept.shape)
    return next(saved) if kept is None else kept


_Node: TypeAlias = tuple[Callable[..., Any], Any, _core.Pipeline, _Backward, Positions]
"""A function such as `_of_call`, which gives some parameters and their gradients; what it has kept
of the arguments; the forward pass; its whole backward pass; the parameters that are inputs."""

_Job: TypeAlias = tuple[tuple[Any, ...], list[Any], _Node]
"""The outputs, the tensors to save and the node, in one object that autograd does not open."""


class Detfuse(torch.autograd.Function):  # type: ignore[misc]
    """Users meet this name in a tensor's `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, job: _Job, *_: Any) -> tuple[Any, ...]:
        outputs, saved, node = job
        ctx.node = node
        if unlinked := node[3].unlinked:
            ctx.mark_non_differentiable(*[outputs[position] for position in unlinked])
        if saved:
            ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        differentiate, _, _, whole, inputs = node = ctx.node
        outputs: Positions = ()
        dense = []
        for position in whole.outputs:
            if (grad := grads[position]) is not None:
                outputs += (position,)
                dense.append(grad.to_dense() if grad.is_sparse else grad)
        parameters, results = (), ()
        if outputs:
            parameters, results = differentiate(node, ctx.saved_tensors, outputs, dense)
        if parameters == inputs:
            return None, *results
        return None, *map(dict(zip(parameters, results, strict=True)).get, inputs)


_has_transforms = _compat.has_functorch_transforms
_apply_at_once = _compat.shorten_calls(Detfuse)


def _attach(job: _Job, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Some versions' `Function.apply` is Python code, which serves only `torch.func`."""
    apply = Detfuse.apply if _has_transforms() else _apply_at_once
    return apply(job, *inputs)
