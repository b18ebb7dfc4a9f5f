"""What a workload's first call costs in a new process: tracing, scheduling and compiling."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import detfuse as df

from .timing import seconds_of
from .workloads import WORKLOADS, map_arrays


def first_call_seconds(name: str, device: str) -> tuple[float, float]:
    """The first call less the second: with an empty disk cache, then with a warm one."""
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (
            subprocess.check_output(
                [sys.executable, "-m", __name__, name, device],
                cwd=Path(__file__).parent.parent,
                # NVRTC has a disk cache of its own.
                env={**os.environ, "DETFUSE_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"},
            )
            for _ in range(2)
        )
    return float(cold), float(warm)


def _print_first_call(name: str, device: str) -> None:
    workload = WORKLOADS[name]
    arguments = map_arrays(lambda array: df.asarray(array, device=device), workload.inputs())
    call = functools.partial(workload.function, *arguments)
    wait = functools.partial(df.cuda.synchronize, device)
    print(seconds_of(call, wait) - seconds_of(call, wait))


if __name__ == "__main__":
    _print_first_call(*sys.argv[1:])
