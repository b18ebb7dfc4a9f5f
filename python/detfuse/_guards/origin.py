"""Which lines of the user's Python an op came from, and tracebacks that end on them."""

from __future__ import annotations

import functools
import os
import sys
import traceback
import types
from collections.abc import Generator

from detfuse.errors import Error, InternalError, SourceLine

_LIBRARIES = ("detfuse", "torch", "contextlib")
"""Their frames lie between a user's functions, and are no help in finding an op."""

_TRUSTED = frozenset(["detfuse", "numpy", "torch", "torchvision", *sys.stdlib_module_names])


def is_library(module: object) -> bool:
    """Whether the functions and classes of the module of this name are taken not to change."""
    package = str(module).partition(".")[0]
    # A user's own module may have the name of a standard one, such as `test` or `code`.
    return package in _TRUSTED and (package not in sys.stdlib_module_names or _is_standard(package))


@functools.cache
def _is_standard(package: str) -> bool:
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or file.startswith((sys.base_prefix, sys.base_exec_prefix))


def _is_users(frame: types.FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES


def _place(frame: types.FrameType, line: int | None) -> SourceLine:
    # A path need not be UTF-8.
    file = frame.f_code.co_filename.encode(errors="backslashreplace").decode()
    return SourceLine(file, line or 0, frame.f_code.co_name)


def calls_since(root: types.CodeType) -> list[SourceLine]:
    """The user's calls that are under way inside the latest call of `root`, outermost first."""
    calls = []
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not root:
        if _is_users(frame):
            calls.append(_place(frame, frame.f_lineno))
        frame = frame.f_back
    return [] if frame is None else calls[::-1]


def users_line(frame: types.FrameType | None = None) -> SourceLine | None:
    """The innermost of the user's calls that is under way at `frame`, by default the caller's."""
    frame = frame or sys._getframe(1)
    while frame is not None and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return None if frame is None else _place(frame, frame.f_lineno)


def place_of(line: SourceLine | None) -> str:
    """For the end of a message."""
    return "" if line is None else f" ({os.path.basename(line.file)}, line {line.line})"


def point_at_origin(error: Error, origin: tuple[SourceLine, ...]) -> None:
    """For a failure that comes after its op was traced: ends the traceback with that op's calls.

    python/bindings/module.cpp calls this before it raises `error`.
    """
    error.origin = origin
    for call in reversed(origin):
        error.__traceback__ = types.TracebackType(error.__traceback__, _frame(call), 0, call.line)


def _frame(call: SourceLine) -> types.FrameType:
    """A frame that has only a place. That of a generator holds no caller alive."""

    def generator() -> Generator[None, None, None]:
        yield

    generator.__code__ = generator.__code__.replace(
        co_filename=call.file, co_name=call.function, co_firstlineno=call.line
    )
    frame: types.FrameType = generator().gi_frame  # type: ignore[attr-defined]
    return frame


def end_at_users_line(error: Error) -> None:
    """For a failure while a function is traced: cuts our own frames from the traceback's end."""
    if isinstance(error, InternalError):
        return
    calls = traceback.walk_tb(error.__traceback__)
    error.origin = error.origin or tuple(_place(*call) for call in calls if _is_users(call[0]))
    last, entry = None, error.__traceback__
    while entry is not None:
        last = entry if _is_users(entry.tb_frame) else last
        entry = entry.tb_next
    if last is not None:
        last.tb_next = None
