"""Keeps Python's garbage collector from starting by itself, where what it runs would do harm."""

from __future__ import annotations

import contextlib
import gc
import os
import threading
from collections.abc import Iterator

_lock = threading.RLock()
_holders: list[int] = []
"""A thread's id for each block that it is in. It is empty if the user turned the collector off."""


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """The collector belongs to the process, so it is back on when every thread's block ends."""
    with _lock:
        if holds := gc.isenabled() or bool(_holders):
            _holders.append(threading.get_ident())
            gc.disable()
    try:
        yield
    finally:
        if holds:
            _release(threading.get_ident())


def _release(thread: int) -> None:
    with _lock:
        _holders.remove(thread)
        if not _holders:
            gc.enable()


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.RLock()
    for thread in [thread for thread in _holders if thread != threading.get_ident()]:
        _release(thread)


os.register_at_fork(after_in_child=_forget_other_threads)
