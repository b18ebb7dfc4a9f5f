"""The normalisations of `torch.nn.functional`. Half types are computed in float32."""

from __future__ import annotations

from collections.abc import Sequence

from detfuse._arrays.signatures import AnyArray, ArrayT
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply

__all__ = ["batch_norm", "cosine_similarity", "group_norm", "layer_norm", "normalize"]


@op
def normalize(
    input: ArrayT, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12
) -> ArrayT:
    """[...], divided by its `p`-norm along `dim`, or by `eps` if that is more."""
    return apply("normalize", input, p, dim, eps)


@op
def cosine_similarity(x1: ArrayT, x2: AnyArray, dim: int = 1, eps: float = 1e-8) -> ArrayT:
    """Two [A, N, B] along axis 1 give the cosines of their angles, [A, B]."""
    return apply("cosine_similarity", x1, x2, dim, eps)


@op
def layer_norm(
    input: ArrayT,
    normalized_shape: Sequence[int],
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    eps: float = 1e-5,
) -> ArrayT:
    """Standardises [..., *normalized_shape] over those last axes."""
    return apply("layer_norm", input, normalized_shape, weight, bias, eps)


@op
def group_norm(
    input: ArrayT,
    num_groups: int,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    eps: float = 1e-5,
) -> ArrayT:
    """Standardises each sample of [N, C, ...] over each group of channels."""
    return apply("group_norm", input, num_groups, weight, bias, eps)


@op
def batch_norm(
    input: ArrayT,
    running_mean: AnyArray | None,
    running_var: AnyArray | None,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> ArrayT:
    """Standardises each channel of [N, C, ...].

    Differences from PyTorch:
        Inputs are never written, so `batch_norm` in training raises `ArgumentError` if it is given
        running statistics. `momentum` is unused.
    """
    return apply("batch_norm", input, running_mean, running_var, weight, bias, training, eps)
