"""What detfuse raises. After any of these, the next call works."""

from typing import NamedTuple

__all__ = [
    "ArgumentError",
    "BoundsError",
    "DTypeError",
    "DeferredBoundsError",
    "DeviceError",
    "Error",
    "GradientError",
    "InternalError",
    "OutOfMemoryError",
    "RecompileWarning",
    "ShapeError",
    "SourceLine",
]


class SourceLine(NamedTuple):
    """A place in the user's own code."""

    file: str
    line: int
    function: str


class Error(Exception):
    """The base of the classes below."""

    origin: tuple[SourceLine, ...] = ()
    """The calls inside a fused function that led to the op which failed, outermost first. The
    traceback ends with them. It is empty for an op that was called directly."""


class BoundsError(Error, IndexError):
    """An index was out of range."""


class DeferredBoundsError(BoundsError):
    """A check of an earlier call failed, which did not wait for it or was a CUDA graph's replay."""


class ShapeError(Error, ValueError):
    """Ranks or sizes do not fit an op."""


class DTypeError(Error, TypeError):
    """An element type does not fit an op."""


class ArgumentError(Error, ValueError):
    """Any other bad argument: an unknown mode, mixed devices, input past a stated limit."""


class GradientError(Error, RuntimeError):
    """A gradient was asked for through something that has none."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed, even with the allocator's cache emptied."""


class DeviceError(Error, RuntimeError):
    """The CUDA driver or NVRTC is missing, or reported a failure."""


class InternalError(Error, RuntimeError):
    """A bug in detfuse, never the caller's mistake."""


class RecompileWarning(UserWarning):
    """A fused function keeps being traced or compiled. It is given once, with the cause."""
