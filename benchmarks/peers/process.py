"""Calls a library that lives in an environment of its own, with its own Python and PyTorch.

`./dev peers` makes the environments. The functions on offer are those of tests/peers/NAME_ops.py,
which this module serves when it is run as a program. Each message is a line of JSON in which an
array stands as the name of a .npy file, so the two sides need not share a version of NumPy.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_ROOT = Path(__file__).resolve().parents[2]


def _environment(library: str) -> Path:
    return Path(os.environ.get("DETFUSE_PEERS") or _ROOT / ".venv-peers").resolve() / library


def ops_of(library: str) -> Any:
    """tests/peers/NAME_ops.py, which imports the library into this process."""
    if (folder := str(_ROOT / "tests" / "peers")) not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(f"{library}_ops")


def _encode(message: object, folder: str) -> str:
    numbers = itertools.count()

    def save(array: Any) -> dict[str, str]:
        path = os.path.join(folder, f"{next(numbers)}.npy")
        np.save(path, np.asarray(array), allow_pickle=False)
        return {"npy": path}

    return json.dumps(message, default=save) + "\n"


def _decode(line: str, convert: Callable[[Any], Any]) -> Any:
    return json.loads(line, object_hook=lambda x: convert(np.load(x["npy"])) if "npy" in x else x)


class PeerProcess:
    """A worker process, as a context manager. It takes and returns NumPy arrays."""

    @staticmethod
    def is_installed(library: str) -> bool:
        return (_environment(library) / "installed").exists()

    def __init__(self, library: str) -> None:
        if not self.is_installed(library):
            raise RuntimeError(f"{library} is not installed: run ./dev peers {library}")
        self._library = library
        self._folder = tempfile.TemporaryDirectory()
        python = _environment(library) / "bin" / "python"
        self._process = subprocess.Popen(
            # As a script, since this package imports detfuse, which that environment lacks.
            [python, "-I", __file__, library, self._folder.name],
            cwd=_ROOT,
            # Threads that spun after a call would take cores from whatever is timed next.
            env={**os.environ, "OMP_WAIT_POLICY": "passive"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> PeerProcess:
        return self

    def __exit__(self, *_: object) -> None:
        with self._folder:
            self._process.communicate()

    def call(self, function: str, *args: Any, **kwargs: Any) -> Any:
        return self._ask({"function": function, "args": args, "kwargs": kwargs})

    def repeat(self) -> None:
        """Runs the last call again and drops its result. No array moves, so this can be timed."""
        self._ask({})

    def _ask(self, request: dict[str, Any]) -> Any:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(_encode(request, self._folder.name))
        self._process.stdin.flush()
        line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(f"{self._library} exited with status {self._process.wait()}")
        reply = _decode(line, np.asarray)
        if "error" in reply:
            raise RuntimeError(f"{self._library} raised an exception:\n{reply['error']}")
        return reply["result"]


def _serve(library: str, folder: str) -> None:
    # Whatever the library prints goes to stderr, away from the replies.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    import torch

    ops = ops_of(library)
    for line in sys.stdin:
        request = _decode(line, torch.from_numpy)
        try:
            result = None
            if request:
                function = getattr(ops, request["function"])
                call = functools.partial(function, *request["args"], **request["kwargs"])
                result = call()
            else:
                call()
            replies.write(_encode({"result": result}, folder))
        except Exception:
            replies.write(_encode({"error": traceback.format_exc()}, folder))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
