"""Has a worker of `multiprocessing` print the deferred failures that it leaves.

Such a process ends by `os._exit`, so the runtime's own exit handler never runs in it.
"""

from __future__ import annotations

import sys

from . import _core
from ._when_imported import when_imported


def _finalise(_: object = None) -> None:
    sys.modules["multiprocessing.util"].Finalize(None, _core.print_deferred, exitpriority=0)


def _register() -> None:
    sys.modules["multiprocessing.util"].register_after_fork(_finalise, _finalise)
    if sys.modules["multiprocessing.process"].parent_process() is not None:
        _finalise()


def print_failures_at_exit() -> None:
    when_imported("multiprocessing.util", _register)
