"""Arithmetic, comparison and casts, with PyTorch's broadcasting and type promotion."""

from __future__ import annotations

from collections.abc import Callable

from ._fuse import op
from ._tracing import apply
from ._types import DTypeLike, Operand, dtype_name

__all__ = [
    "abs", "add", "atan", "atan2", "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "ceil", "clamp", "clamp_max", "clamp_min", "clip",
    "clone", "cos", "div", "eq", "erf", "exp", "expm1", "floor", "floor_divide", "fma", "fmod",
    "ge", "gt", "isfinite", "isinf", "isnan", "le", "log", "log1p", "log2", "logical_and",
    "logical_not", "logical_or", "logical_xor", "lt", "masked_fill", "maximum", "minimum", "mul",
    "ne", "neg", "pow", "reciprocal", "relu", "remainder", "round", "rsqrt", "sigmoid", "sign",
    "sin", "sqrt", "square", "sub", "tan", "tanh", "to", "trunc", "where",
]  # fmt: skip


def _named(name: str, function: Callable[..., Operand]) -> Callable[..., Operand]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`torch.{name}`."
    return op(function)


def _unary(name: str) -> Callable[[Operand], Operand]:
    return _named(name, lambda input: apply(name, input))


def _binary(name: str) -> Callable[[Operand, Operand], Operand]:
    return _named(name, lambda input, other: apply(name, input, other))


neg, abs, sign, square, relu = map(_unary, ["neg", "abs", "sign", "square", "relu"])
floor, ceil, round, trunc = map(_unary, ["floor", "ceil", "round", "trunc"])
reciprocal, sqrt, rsqrt = map(_unary, ["reciprocal", "sqrt", "rsqrt"])
exp, expm1, log, log2, log1p = map(_unary, ["exp", "expm1", "log", "log2", "log1p"])
sin, cos, tan, atan = map(_unary, ["sin", "cos", "tan", "atan"])
tanh, sigmoid, erf = map(_unary, ["tanh", "sigmoid", "erf"])
isnan, isinf, isfinite = map(_unary, ["isnan", "isinf", "isfinite"])
logical_not, bitwise_not = map(_unary, ["logical_not", "bitwise_not"])

mul, floor_divide, remainder, fmod = map(_binary, ["mul", "floor_divide", "remainder", "fmod"])
minimum, maximum, atan2 = map(_binary, ["minimum", "maximum", "atan2"])
eq, ne, lt, le, gt, ge = map(_binary, ["eq", "ne", "lt", "le", "gt", "ge"])
logical_and, logical_or, logical_xor = map(_binary, ["logical_and", "logical_or", "logical_xor"])
bitwise_and, bitwise_or, bitwise_xor = map(_binary, ["bitwise_and", "bitwise_or", "bitwise_xor"])
bitwise_left_shift = _binary("bitwise_left_shift")
bitwise_right_shift = _binary("bitwise_right_shift")


@op
def add(input: Operand, other: Operand, *, alpha: float | None = None) -> Operand:
    """`input + alpha * other`."""
    return apply("add", input, other if alpha is None else mul(other, alpha))


@op
def sub(input: Operand, other: Operand, *, alpha: float | None = None) -> Operand:
    """`input - alpha * other`."""
    return apply("sub", input, other if alpha is None else mul(other, alpha))


@op
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Operand:
    """`torch.div`. With "floor" or "trunc", an integer divided by 0 is 0."""
    return apply("div", input, other, rounding_mode or "")


@op
def pow(input: Operand, exponent: Operand) -> Operand:
    """`torch.pow`."""
    return apply("pow", input, exponent)


@op
def fma(a: Operand, b: Operand, c: Operand) -> Operand:
    """`a * b + c`, rounded once. No other op is ever contracted."""
    return apply("fma", a, b, c)


@op
def clamp(input: Operand, min: Operand = None, max: Operand = None) -> Operand:
    """`torch.clamp`. NaN propagates."""
    return apply("clamp", input, min, max)


clip = clamp


def clamp_min(input: Operand, min: Operand) -> Operand:
    """`torch.clamp_min`."""
    return clamp(input, min)


def clamp_max(input: Operand, max: Operand) -> Operand:
    """`torch.clamp_max`."""
    return clamp(input, None, max)


@op
def where(condition: Operand, input: Operand = None, other: Operand = None) -> Operand:
    """Both sides are evaluated, so it does not make a bad index safe: `load` with a mask does.

    With `condition` alone, it is `nonzero(condition, as_tuple=True)`.
    """
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    return apply("where", condition, input, other)


@op
def masked_fill(input: Operand, mask: Operand, value: Operand) -> Operand:
    """`torch.masked_fill`."""
    return apply("masked_fill", input, mask, value)


@op
def to(input: Operand, dtype: DTypeLike) -> Operand:
    """Casts. Floats become integers by truncation; they saturate, and NaN gives 0."""
    return apply("to", input, dtype_name(dtype))


@op
def clone(input: Operand) -> Operand:
    """A row-major copy of an array. Inside a fused function it costs nothing."""
    return input
