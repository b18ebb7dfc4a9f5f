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
    """An index was out of range.

    The error is for the first op in program order that has a bad index, at its lowest position,
    whether or not that op's result is used. Fusion never changes whether a call raises.
    """


class DeferredBoundsError(BoundsError):
    """A check of an earlier call failed, which did not wait for it or was a CUDA graph's replay.

    On CUDA, checks are deferred by `checks="deferred"`, by the ROI ops inside `patched()`, and in a
    CUDA graph. The results of the call that failed hold unspecified values, and the traceback ends
    on its line.

    The failure is raised by the thread's first call that sees it, which then gives no result. At
    the latest it is raised by the thread's next wait, or at the end of the `patched()` block. A
    wait is `synchronize`, a call that waits, or an `Array`'s copy to the host; PyTorch's own waits
    raise nothing. A replay's failure is raised by any thread once that replay has run, even after
    the graph is destroyed. A thread with over 1,024 unfinished checks waits for the oldest.

    A failure that cannot be raised is printed to stderr. That happens to checks that were queued
    when an earlier one was raised, to those of a block that ends by an exception, and to those that
    are left when their thread or the process ends.
    """


class ShapeError(Error, ValueError):
    """Ranks or sizes do not fit an op."""


class DTypeError(Error, TypeError):
    """An element type does not fit an op."""


class ArgumentError(Error, ValueError):
    """Any other bad argument: an unknown mode, mixed devices, input past a stated limit."""


class GradientError(Error, RuntimeError):
    """A gradient was asked for through something that has none."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed, even with the allocator's cache emptied.

    Before this is raised, detfuse's and PyTorch's caches are emptied and the step is tried once
    more, except during the capture of a CUDA graph. A call that needs more than the device's whole
    memory is refused before anything is allocated. For a call on PyTorch's CUDA tensors, the error
    is also a `torch.OutOfMemoryError`.
    """


class DeviceError(Error, RuntimeError):
    """The CUDA driver or NVRTC is missing, or reported a failure."""


class InternalError(Error, RuntimeError):
    """A bug in detfuse, never the caller's mistake."""


class RecompileWarning(UserWarning):
    """A fused function keeps being traced or compiled. It is given once, with the cause.

    That happens when the function has compiled 10 times, or has been traced 200 times.
    """
