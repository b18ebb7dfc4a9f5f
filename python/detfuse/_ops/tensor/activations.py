"""The activations of `torch.nn.functional`, for floats."""

from __future__ import annotations

from detfuse._arrays.signatures import ArrayT
from detfuse._calls.fused import op
from detfuse._tracing.tracer import apply

__all__ = [
    "elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "logsigmoid", "mish",
    "relu6", "silu", "softplus",
]  # fmt: skip


@op
def silu(input: ArrayT) -> ArrayT:
    """`x * sigmoid(x)` for each element of [...]."""
    return apply("silu", input)


@op
def gelu(input: ArrayT, approximate: str = "none") -> ArrayT:
    """Each element of [...] times the normal distribution there, or its "tanh" approximation."""
    return apply("gelu", input, approximate)


@op
def softplus(input: ArrayT, beta: float = 1.0, threshold: float = 20.0) -> ArrayT:
    """`log(1 + exp(beta * x)) / beta` for [...], or x where `beta * x` is above `threshold`."""
    return apply("softplus", input, beta, threshold)


@op
def leaky_relu(input: ArrayT, negative_slope: float = 0.01) -> ArrayT:
    """[...], with each negative element times `negative_slope`."""
    return apply("leaky_relu", input, negative_slope)


@op
def elu(input: ArrayT, alpha: float = 1.0) -> ArrayT:
    """[...], with `alpha * (exp(x) - 1)` in place of each negative element."""
    return apply("elu", input, alpha)


@op
def hardtanh(input: ArrayT, min_val: float = -1.0, max_val: float = 1.0) -> ArrayT:
    """[...], clamped between two numbers."""
    return apply("hardtanh", input, min_val, max_val)


@op
def relu6(input: ArrayT) -> ArrayT:
    """[...], clamped between 0 and 6."""
    return apply("relu6", input)


@op
def hardsigmoid(input: ArrayT) -> ArrayT:
    """`relu6(x + 3) / 6` for each element of [...]."""
    return apply("hardsigmoid", input)


@op
def hardswish(input: ArrayT) -> ArrayT:
    """`x * hardsigmoid(x)` for each element of [...]."""
    return apply("hardswish", input)


@op
def mish(input: ArrayT) -> ArrayT:
    """`x * tanh(softplus(x))` for each element of [...]."""
    return apply("mish", input)


@op
def logsigmoid(input: ArrayT) -> ArrayT:
    """`log(sigmoid(x))` for each element of [...], which does not overflow."""
    return apply("logsigmoid", input)
