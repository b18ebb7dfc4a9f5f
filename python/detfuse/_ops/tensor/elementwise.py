"""Arithmetic, comparison and casts, with PyTorch's broadcasting and type promotion."""

from __future__ import annotations

from typing import overload

from detfuse._arrays.dtypes import DTypeLike, Operand, dtype_name
from detfuse._arrays.signatures import ArrayLike, ArrayT
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply

__all__ = [
    "abs", "add", "atan", "atan2", "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "ceil", "clamp", "clamp_max", "clamp_min", "clip",
    "clone", "cos", "div", "eq", "erf", "exp", "expm1", "floor", "floor_divide", "fma", "fmod",
    "ge", "gt", "isfinite", "isinf", "isnan", "le", "log", "log1p", "log2", "logical_and",
    "logical_not", "logical_or", "logical_xor", "lt", "masked_fill", "maximum", "minimum", "mul",
    "ne", "neg", "pow", "reciprocal", "relu", "remainder", "round", "rsqrt", "sigmoid", "sign",
    "sin", "sqrt", "square", "sub", "tan", "tanh", "to", "trunc", "where",
]  # fmt: skip


@op
def neg(input: ArrayT) -> ArrayT:
    """The negative of each element of [...]."""
    return apply("neg", input)


@op
def abs(input: ArrayT) -> ArrayT:
    """The absolute value of each element of [...].

    Gradient:
        It is 0 at 0.
    """
    return apply("abs", input)


@op
def sign(input: ArrayT) -> ArrayT:
    """-1, 0 or 1, by the sign of each element of [...]."""
    return apply("sign", input)


@op
def square(input: ArrayT) -> ArrayT:
    """The square of each element of [...]."""
    return apply("square", input)


@op
def relu(input: ArrayT) -> ArrayT:
    """[...], with 0 in place of each negative element.

    Gradient:
        It is 0 at 0.
    """
    return apply("relu", input)


@op
def floor(input: ArrayT) -> ArrayT:
    """The floor of each element of [...]."""
    return apply("floor", input)


@op
def ceil(input: ArrayT) -> ArrayT:
    """The ceiling of each element of [...]."""
    return apply("ceil", input)


@op
def round(input: ArrayT, *, decimals: int = 0) -> ArrayT:
    """Rounds each element of [...] to a multiple of 10^-decimals, and halves to an even one."""
    return apply("round", input) if decimals == 0 else apply("round_to", input, decimals)


@op
def trunc(input: ArrayT) -> ArrayT:
    """The whole part of each element of [...]."""
    return apply("trunc", input)


@op
def reciprocal(input: ArrayT) -> ArrayT:
    """The reciprocal of each element of [...]."""
    return apply("reciprocal", input)


@op
def sqrt(input: ArrayT) -> ArrayT:
    """The square root of each element of [...]."""
    return apply("sqrt", input)


@op
def rsqrt(input: ArrayT) -> ArrayT:
    """The reciprocal of the square root of each element of [...]."""
    return apply("rsqrt", input)


@op
def exp(input: ArrayT) -> ArrayT:
    """The exponential of each element of [...]."""
    return apply("exp", input)


@op
def expm1(input: ArrayT) -> ArrayT:
    """`exp(input) - 1` for each element of [...], accurate near 0."""
    return apply("expm1", input)


@op
def log(input: ArrayT) -> ArrayT:
    """The natural logarithm of each element of [...]."""
    return apply("log", input)


@op
def log2(input: ArrayT) -> ArrayT:
    """The base-2 logarithm of each element of [...]."""
    return apply("log2", input)


@op
def log1p(input: ArrayT) -> ArrayT:
    """`log(1 + input)` for each element of [...], accurate near 0."""
    return apply("log1p", input)


@op
def sin(input: ArrayT) -> ArrayT:
    """The sine of each element of [...]."""
    return apply("sin", input)


@op
def cos(input: ArrayT) -> ArrayT:
    """The cosine of each element of [...]."""
    return apply("cos", input)


@op
def tan(input: ArrayT) -> ArrayT:
    """The tangent of each element of [...]."""
    return apply("tan", input)


@op
def atan(input: ArrayT) -> ArrayT:
    """The arc tangent of each element of [...]."""
    return apply("atan", input)


@op
def tanh(input: ArrayT) -> ArrayT:
    """The hyperbolic tangent of each element of [...]."""
    return apply("tanh", input)


@op
def sigmoid(input: ArrayT) -> ArrayT:
    """The logistic function of each element of [...]."""
    return apply("sigmoid", input)


@op
def erf(input: ArrayT) -> ArrayT:
    """The error function of each element of [...]."""
    return apply("erf", input)


@op
def logical_not(input: ArrayT) -> ArrayT:
    """The bool negation of each element of [...]."""
    return apply("logical_not", input)


@op
def bitwise_not(input: ArrayT) -> ArrayT:
    """The bitwise complement of each element of [...]."""
    return apply("bitwise_not", input)


@op
def isnan(input: ArrayT) -> ArrayT:
    """Whether each element of [...] is NaN."""
    return apply("isnan", input)


@op
def isinf(input: ArrayT) -> ArrayT:
    """Whether each element of [...] is infinite."""
    return apply("isinf", input)


@op
def isfinite(input: ArrayT) -> ArrayT:
    """Whether each element of [...] is neither NaN nor infinite."""
    return apply("isfinite", input)


@op
def mul(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input * other`. They broadcast to the result [...]."""
    return apply("mul", input, other)


@op
def floor_divide(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input // other`. They broadcast to the result [...].

    Gradient:
        It is 0. PyTorch raises an error.
    """
    return apply("floor_divide", input, other)


@op
def remainder(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input % other`, with the sign of `other`. They broadcast to the result [...]."""
    return apply("remainder", input, other)


@op
def fmod(input: ArrayT, other: ArrayLike) -> ArrayT:
    """The remainder with the sign of `input`. They broadcast to the result [...]."""
    return apply("fmod", input, other)


@op
def minimum(input: ArrayT, other: ArrayLike) -> ArrayT:
    """The smaller of the two, or NaN if one is. They broadcast to the result [...].

    Gradient:
        At a tie, each gets half.
    """
    return apply("minimum", input, other)


@op
def maximum(input: ArrayT, other: ArrayLike) -> ArrayT:
    """The larger of the two, or NaN if one is. They broadcast to the result [...].

    Gradient:
        At a tie, each gets half.
    """
    return apply("maximum", input, other)


@op
def atan2(input: ArrayT, other: ArrayLike) -> ArrayT:
    """The angle of the point (`other`, `input`). They broadcast to the result [...]."""
    return apply("atan2", input, other)


@op
def eq(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input == other`. They broadcast to the result [...]."""
    return apply("eq", input, other)


@op
def ne(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input != other`. They broadcast to the result [...]."""
    return apply("ne", input, other)


@op
def lt(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input < other`. They broadcast to the result [...]."""
    return apply("lt", input, other)


@op
def le(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input <= other`. They broadcast to the result [...]."""
    return apply("le", input, other)


@op
def gt(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input > other`. They broadcast to the result [...]."""
    return apply("gt", input, other)


@op
def ge(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input >= other`. They broadcast to the result [...]."""
    return apply("ge", input, other)


@op
def logical_and(input: ArrayT, other: ArrayLike) -> ArrayT:
    """Whether both are nonzero. They broadcast to the result [...]."""
    return apply("logical_and", input, other)


@op
def logical_or(input: ArrayT, other: ArrayLike) -> ArrayT:
    """Whether either is nonzero. They broadcast to the result [...]."""
    return apply("logical_or", input, other)


@op
def logical_xor(input: ArrayT, other: ArrayLike) -> ArrayT:
    """Whether just one is nonzero. They broadcast to the result [...]."""
    return apply("logical_xor", input, other)


@op
def bitwise_and(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input & other`. They broadcast to the result [...]."""
    return apply("bitwise_and", input, other)


@op
def bitwise_or(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input | other`. They broadcast to the result [...]."""
    return apply("bitwise_or", input, other)


@op
def bitwise_xor(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input ^ other`. They broadcast to the result [...]."""
    return apply("bitwise_xor", input, other)


@op
def bitwise_left_shift(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input << other`. They broadcast to the result [...]."""
    return apply("bitwise_left_shift", input, other)


@op
def bitwise_right_shift(input: ArrayT, other: ArrayLike) -> ArrayT:
    """`input >> other`. They broadcast to the result [...]."""
    return apply("bitwise_right_shift", input, other)


def _scaled(name: str, input: Operand, other: Operand, alpha: Operand) -> Operand:
    """An `alpha` that is traced may change, so it is not compared with 1."""
    if alpha is None or (type(alpha) is int and alpha == 1):
        return apply(name, input, other)
    return apply(f"{name}_scaled", input, other, alpha)


@op
def add(input: ArrayT, other: ArrayLike, *, alpha: float | None = 1) -> ArrayT:
    """`input + alpha * other`. They broadcast to the result [...]."""
    return _scaled("add", input, other, alpha)


@op
def sub(input: ArrayT, other: ArrayLike, *, alpha: float | None = 1) -> ArrayT:
    """`input - alpha * other`. They broadcast to the result [...]."""
    return _scaled("sub", input, other, alpha)


@op
def div(input: ArrayT, other: ArrayLike, *, rounding_mode: str | None = None) -> ArrayT:
    """`input / other`. They broadcast to the result [...].

    `rounding_mode` is None, "floor" or "trunc". With the last two, an integer divided by 0 is 0.
    """
    return apply("div", input, other, rounding_mode or "")


@op
def pow(input: ArrayT, exponent: ArrayLike) -> ArrayT:
    """`input ** exponent`. They broadcast to the result [...].

    Differences from PyTorch:
        An integer to a negative constant power gives the truncated reciprocal, and not an error.
    """
    return apply("pow", input, exponent)


@op
def fma(a: ArrayT, b: ArrayLike, c: ArrayLike) -> ArrayT:
    """`a * b + c`, rounded once. They broadcast to the result [...].

    No other op is ever contracted.
    """
    return apply("fma", a, b, c)


@op
def clamp(input: ArrayT, min: ArrayLike | None = None, max: ArrayLike | None = None) -> ArrayT:
    """`torch.clamp`, where NaN propagates. The three broadcast to the result [...].

    Gradient:
        With numbers as bounds, it is 0 at and past a bound, as in PyTorch 2.16. PyTorch 2.10 passes
        it at the bound. With tensors it is that of `maximum` and `minimum`.
    """
    return apply("clamp", input, min, max)


clip = clamp


def clamp_min(input: ArrayT, min: ArrayLike) -> ArrayT:
    """`clamp` from below. The two broadcast to the result [...]."""
    return clamp(input, min)


def clamp_max(input: ArrayT, max: ArrayLike) -> ArrayT:
    """`clamp` from above. The two broadcast to the result [...]."""
    return clamp(input, None, max)


@overload
def where(condition: ArrayT) -> tuple[ArrayT, ...]: ...
@overload
def where(condition: ArrayT, input: ArrayLike, other: ArrayLike) -> ArrayT: ...
@op
def where(condition: Operand, input: Operand = None, other: Operand = None) -> Operand:
    """`input` where the bool `condition` holds, else `other`. They broadcast to the result [...].

    Both sides are evaluated, so it does not make a bad index safe: `load` with a mask does. With
    `condition` alone, it is `nonzero(condition, as_tuple=True)`.

    Gradient:
        If the side that is not taken has an infinite derivative, it is NaN, as in PyTorch. Within
        one body of `compute` or `reduce`, it is 0.

    Differences from PyTorch:
        A constant that does not fit an integer type raises `ArgumentError`, and does not wrap.
    """
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    return apply("where", condition, input, other)


@op
def masked_fill(input: ArrayT, mask: ArrayLike, value: ArrayLike) -> ArrayT:
    """`input` [...], with `value` where the bool `mask`, which broadcasts, holds.

    Differences from PyTorch:
        The value in `masked_fill` may have axes, and broadcasts. A constant that does not fit an
        integer type raises `ArgumentError`.
    """
    return apply("masked_fill", input, mask, value)


@op
def to(input: ArrayT, dtype: DTypeLike) -> ArrayT:
    """Casts [...]. Floats become integers by truncation; they saturate, and NaN gives 0."""
    return apply("to", input, dtype_name(dtype))


@op
def clone(input: ArrayT) -> ArrayT:
    """A row-major copy of an array [...]. Inside a fused function it costs nothing."""
    return apply("clone", input)
