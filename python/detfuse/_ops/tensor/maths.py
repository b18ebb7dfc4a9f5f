"""Elementwise maths functions, with PyTorch's broadcasting and type promotion."""

from __future__ import annotations

from detfuse._arrays.signatures import ArrayLike, ArrayT
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply

__all__ = [
    "acos", "addcdiv", "addcmul", "asin", "copysign", "deg2rad", "exp2", "frac", "hypot", "lerp",
    "log10", "logit", "nan_to_num", "rad2deg",
]  # fmt: skip


@op
def exp2(input: ArrayT) -> ArrayT:
    """2 to the power of each element of [...]."""
    return apply("exp2", input)


@op
def log10(input: ArrayT) -> ArrayT:
    """The base-10 logarithm of each element of [...]."""
    return apply("log10", input)


@op
def asin(input: ArrayT) -> ArrayT:
    """The arc sine of each element of [...]."""
    return apply("asin", input)


@op
def acos(input: ArrayT) -> ArrayT:
    """The arc cosine of each element of [...]."""
    return apply("acos", input)


@op
def frac(input: ArrayT) -> ArrayT:
    """The part after the point of each element of [...], with its sign."""
    return apply("frac", input)


@op
def deg2rad(input: ArrayT) -> ArrayT:
    """Angles [...] in degrees, as radians."""
    return apply("deg2rad", input)


@op
def rad2deg(input: ArrayT) -> ArrayT:
    """Angles [...] in radians, as degrees."""
    return apply("rad2deg", input)


@op
def logit(input: ArrayT, eps: float | None = None) -> ArrayT:
    """`log(x / (1 - x))` for [...], which with `eps` is first clamped to [eps, 1 - eps]."""
    return apply("logit", input, eps)


@op
def nan_to_num(
    input: ArrayT, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> ArrayT:
    """Replaces NaN and the infinities in [...]; the latter by default with the type's limits."""
    return apply("nan_to_num", input, nan, posinf, neginf)


@op
def hypot(input: ArrayT, other: ArrayLike) -> ArrayT:
    """The length of the vector (`input`, `other`). They broadcast to the result [...]."""
    return apply("hypot", input, other)


@op
def copysign(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input` with the sign of `other`. They broadcast to the result [...]."""
    return apply("copysign", input, other)


@op
def lerp(input: ArrayT, end: ArrayLike, weight: ArrayLike) -> ArrayT:
    """`input + weight * (end - input)`. They broadcast to the result [...]."""
    return apply("lerp", input, end, weight)


@op
def addcmul(input: ArrayT, tensor1: ArrayLike, tensor2: ArrayLike, *, value: float = 1) -> ArrayT:
    """`input + value * tensor1 * tensor2`. They broadcast to the result [...]."""
    return apply("addcmul", input, tensor1, tensor2, value)


@op
def addcdiv(input: ArrayT, tensor1: ArrayLike, tensor2: ArrayLike, *, value: float = 1) -> ArrayT:
    """`input + value * tensor1 / tensor2`. They broadcast to the result [...]."""
    return apply("addcdiv", input, tensor1, tensor2, value)
