"""What detfuse raises. After any of these, the next call works."""

__all__ = [
    "ArgumentError",
    "BoundsError",
    "DTypeError",
    "DeviceError",
    "Error",
    "GradientError",
    "InternalError",
    "OutOfMemoryError",
    "ShapeError",
]


class Error(Exception):
    """The base of the classes below."""


class BoundsError(Error, IndexError):
    """An index was out of range."""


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
