"""Gradients within a fused function, and rules of one's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from detfuse._arrays.dtypes import Operand
from detfuse._arrays.signatures import ArrayLike, ArrayT
from detfuse._arrays.tensor import Tensor
from detfuse._calls.fused import op
from detfuse._tracing.partition import DataFlow, Step
from detfuse._tracing.tracer import ACTIVE, apply, tracer, unwrap
from detfuse.errors import ArgumentError, GradientError

__all__ = ["detach", "grad", "with_gradient"]

_FEATURES_ONLY = {
    "generate_proposals": 0, "multiscale_roi_align": 1, "ps_roi_align": 1, "roi_align": 1,
    "roi_align_rotated": 1,
}  # fmt: skip
"""As in their peers, only so many of the first arguments of these ops have a gradient."""


def _listed(tensors: Operand | Sequence[Operand]) -> list[Operand]:
    return list(tensors) if isinstance(tensors, list | tuple) else [tensors]


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: ArrayLike | Sequence[ArrayLike | None] | None = None,
) -> tuple[Tensor, ...]:
    """For each of `inputs` [...], the gradient [...] of the sum of `outputs[i] * grad_outputs[i]`.

    It works inside a fused function, on its float arguments and on what it computes from them. Each
    of `grad_outputs` broadcasts to its output, and None stands for ones. An input that no gradient
    reaches gets zeros. The results are tensors like any other, so they have gradients too.

    Half types are differentiated in float32 and rounded once. A Python number has no gradient, so
    pass a 0-d array instead. `GradientError` is raised for:

    - An input or an output that is not a float, or an input that was made after the outputs, as in
      `grad(y, x[0])`.
    - A gradient that has to pass through `fold`, or through an op that PyTorch runs.
    - An input that reaches the outputs only as the boxes of a ROI op, or through
      `generate_proposals`. `detach` it to get zeros.

    The backward pass computes a table of pairs, such as `box_iou`'s, again. Only a table whose
    elements are sums may be stored as scratch memory, which `explain` shows.
    """
    if ACTIVE.get() is None:
        raise ArgumentError(
            "grad works only inside a fused function, since an array does not record how it was "
            "made: compute the outputs and call grad in one function, and fuse that"
        )
    given = [] if grad_outputs is None else _listed(grad_outputs)
    seeds = [1.0 if seed is None else seed for seed in given]
    gradients = tuple(apply("grad", _listed(outputs), _listed(inputs), seeds))
    _refuse_lost_gradients(unwrap(_listed(outputs)), unwrap(_listed(inputs)))
    return gradients


def _refuse_lost_gradients(outputs: list[Any], inputs: list[Any]) -> None:
    """Raises where `grad` would give zeros for a derivative that is not zero."""
    journal = tracer().journal
    if not inputs or not any(
        x[0] == "library" or x[1] in _FEATURES_ONLY
        for x in journal.steps
        if x[0] in ("apply", "library")
    ):
        return
    flow = DataFlow(journal)
    ends, starts = (
        [journal.encode(x)["value"] for x in values if not isinstance(x, int | float)]
        for values in (outputs, inputs)
    )

    def followed(step: Step) -> Any:
        return [] if step[1] == "detach" else step[2][1] if step[1] == "with_gradient" else step[2]

    def differentiated(step: Step) -> Any:
        return step[2][: _FEATURES_ONLY[step[1]]] if step[1] in _FEATURES_ONLY else followed(step)

    reached = flow.with_gradient(ends, followed)
    for step in (flow.steps[flow.maker[n]] for n in reached if n in flow.maker):
        arguments = (x["value"] for x in step[2]) if step[0] == "library" else ()
        if not flow.with_gradient(arguments, followed).isdisjoint(starts):
            raise GradientError(
                f"grad: the gradient would pass through {step[1].op}, which PyTorch runs. Call the "
                "function on tensors that require grad, and use torch.autograd"
            )
    if lost := reached.intersection(starts) - flow.with_gradient(ends, differentiated):
        raise GradientError(
            f"grad: inputs[{starts.index(min(lost))}] reaches the outputs only as the boxes of a "
            "ROI op or through generate_proposals, which pass no gradient. detach it to get zeros"
        )


@op
def detach(input: ArrayT) -> ArrayT:
    """`input` [...], through which no gradient passes."""
    return apply("detach", input)


@op
def with_gradient(value: ArrayT, surrogate: ArrayLike) -> ArrayT:
    """The elements of `value` [...], with the gradient of `surrogate`, which has the same shape.

    Only the derivative of `surrogate` matters: `with_gradient(x.round(), x)` rounds, and hands the
    gradient straight through. In the body of `compute` or `reduce`, both are single elements.

    The forward pass computes nothing of `surrogate`. To give `value` a derivative `d` by `x`, use
    `x * detach(d)`, which is right for first derivatives only.
    """
    return apply("with_gradient", value, surrogate)
