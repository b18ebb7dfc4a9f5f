"""The losses of `torch.nn.functional`. `reduction` is "none", or for a 0-d result "sum" or "mean".

Half types are computed in float32 and rounded once. A class that is out of range raises
`BoundsError`, as does a probability outside 0 to 1 in `binary_cross_entropy`. The deprecated
`size_average` and `reduce` raise `ArgumentError`.
"""

from __future__ import annotations

from detfuse._arrays.signatures import AnyArray, ArrayT
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply
from detfuse.errors import ArgumentError

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "huber_loss",
    "kl_div", "l1_loss", "mse_loss", "nll_loss", "one_hot", "smooth_l1_loss",
]  # fmt: skip


def _refuse_legacy(name: str, size_average: object, reduce: object) -> None:
    if size_average is not None or reduce is not None:
        raise ArgumentError(f"{name}: give reduction in place of size_average and reduce")


@op
def one_hot(tensor: ArrayT, num_classes: int = -1) -> ArrayT:
    """int64 [...] gives int64 [..., num_classes]. With -1, that size comes from data.

    Give `num_classes` in a padded call, since that axis would otherwise have a capacity of 2^31 -
    1. A class that is out of range raises `BoundsError`.
    """
    return apply("one_hot", tensor, num_classes)


@op
def nll_loss(
    input: ArrayT,
    target: AnyArray,
    weight: AnyArray | None = None,
    size_average: None = None,
    ignore_index: int = -100,
    reduce: None = None,
    reduction: str = "mean",
) -> ArrayT:
    """The loss of log-probabilities [N, C, ...] for the classes in `target` [N, ...]."""
    _refuse_legacy("nll_loss", size_average, reduce)
    return apply("nll_loss", input, target, weight, ignore_index, reduction)


@op
def cross_entropy(
    input: ArrayT,
    target: AnyArray,
    weight: AnyArray | None = None,
    size_average: None = None,
    ignore_index: int = -100,
    reduce: None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> ArrayT:
    """The loss of logits [N, C, ...] for classes [N, ...] or probabilities [N, C, ...]."""
    _refuse_legacy("cross_entropy", size_average, reduce)
    return apply("cross_entropy", input, target, weight, ignore_index, reduction, label_smoothing)


@op
def binary_cross_entropy(
    input: ArrayT,
    target: AnyArray,
    weight: AnyArray | None = None,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
) -> ArrayT:
    """The loss of probabilities [...] for those in `target` [...]."""
    _refuse_legacy("binary_cross_entropy", size_average, reduce)
    return apply("binary_cross_entropy", input, target, weight, reduction)


@op
def binary_cross_entropy_with_logits(
    input: ArrayT,
    target: AnyArray,
    weight: AnyArray | None = None,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    pos_weight: AnyArray | None = None,
) -> ArrayT:
    """The loss of logits [...] for the probabilities in `target` [...]."""
    _refuse_legacy("binary_cross_entropy_with_logits", size_average, reduce)
    return apply("binary_cross_entropy_with_logits", input, target, weight, reduction, pos_weight)


@op
def l1_loss(
    input: ArrayT,
    target: AnyArray,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    weight: AnyArray | None = None,
) -> ArrayT:
    """The absolute differences of two [...]."""
    _refuse_legacy("l1_loss", size_average, reduce)
    return apply("l1_loss", input, target, reduction, weight)


@op
def mse_loss(
    input: ArrayT,
    target: AnyArray,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    weight: AnyArray | None = None,
) -> ArrayT:
    """The squared differences of two [...]."""
    _refuse_legacy("mse_loss", size_average, reduce)
    return apply("mse_loss", input, target, reduction, weight)


@op
def smooth_l1_loss(
    input: ArrayT,
    target: AnyArray,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> ArrayT:
    """`l1_loss` of two [...], with a parabola for differences below `beta`."""
    _refuse_legacy("smooth_l1_loss", size_average, reduce)
    return apply("smooth_l1_loss", input, target, reduction, beta)


@op
def huber_loss(
    input: ArrayT,
    target: AnyArray,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: AnyArray | None = None,
) -> ArrayT:
    """Half the squared differences of two [...], which grow linearly from `delta` on."""
    return apply("huber_loss", input, target, reduction, delta, weight)


@op
def kl_div(
    input: ArrayT,
    target: AnyArray,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> ArrayT:
    """The divergence of log-probabilities [...] from `target`. It also takes "batchmean"."""
    _refuse_legacy("kl_div", size_average, reduce)
    return apply("kl_div", input, target, reduction, log_target)
