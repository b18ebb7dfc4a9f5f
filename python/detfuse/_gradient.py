"""Gradients within a fused function, and rules of one's own. See docs/gradients.md."""

from __future__ import annotations

from collections.abc import Sequence

from ._fuse import op
from ._parts import refuse_library_calls
from ._tensor import Tensor
from ._tracing import ACTIVE, apply, lower, tracer
from ._types import Operand
from ._typing import ArrayLike, ArrayT
from .errors import ArgumentError

__all__ = ["detach", "grad", "with_gradient"]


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
    """
    if ACTIVE.get() is None:
        raise ArgumentError(
            "grad works only inside a fused function, since an array does not record how it was "
            "made: compute the outputs and call grad in one function, and fuse that"
        )
    refuse_library_calls(tracer().journal, lower(_listed(outputs)))
    given = [] if grad_outputs is None else _listed(grad_outputs)
    seeds = [1.0 if seed is None else seed for seed in given]
    return tuple(apply("grad", _listed(outputs), _listed(inputs), seeds))


@op
def detach(input: ArrayT) -> ArrayT:
    """`input` [...], through which no gradient passes."""
    return apply("detach", input)


@op
def with_gradient(value: ArrayT, surrogate: ArrayLike) -> ArrayT:
    """The elements of `value` [...], with the gradient of `surrogate`, which has the same shape.

    Only the derivative of `surrogate` matters: `with_gradient(x.round(), x)` rounds, and hands the
    gradient straight through. In the body of `compute` or `reduce`, both are single elements.
    """
    return apply("with_gradient", value, surrogate)
