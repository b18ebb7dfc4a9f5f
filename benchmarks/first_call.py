"""What a workload's first call costs in a new process: tracing, scheduling and compiling."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import detfuse as df

from .cuda_model import driver_double
from .measure.targets import EMPTY_CACHE_SECONDS
from .measure.timing import seconds_of
from .reports.table import print_table
from .small_runs import SMALL_SIZES
from .workloads import WORKLOADS, map_arrays


def first_call_seconds(name: str, device: str) -> tuple[float, float]:
    """The first call less the second: with an empty disk cache, then with a warm one.

    On the driver double it is the first call, on small inputs, less the double's time on kernels.
    """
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


def print_first_calls(names: Sequence[str]) -> None:
    """Times the host's work in a first call on the driver double."""
    target = EMPTY_CACHE_SECONDS["cuda"]
    print(f"A first call through NVRTC, in a new process. The target is {target:g} s.")
    rows = []
    for name in names:
        cold, warm = first_call_seconds(name, "cuda")
        rows.append([name, f"{cold:.2f}{' MISSED' if cold > target else ''}", f"{warm * 1e3:.0f}"])
    print_table(["workload", "empty cache, s", "warm disk cache, ms"], rows)


def _print_first_call(name: str, device: str) -> None:
    workload = WORKLOADS[name]
    emulated = device == "cuda" and driver_double.is_loaded()
    inputs = workload.inputs(**(SMALL_SIZES[name] if emulated else {}))
    arguments = map_arrays(lambda array: df.asarray(array, device=device), inputs)
    call = functools.partial(workload.function, *arguments)
    wait = functools.partial(df.cuda.synchronize, device)
    if not emulated:
        print(seconds_of(call, wait) - seconds_of(call, wait))
        return
    seconds: list[float] = []
    counters = driver_double.count(lambda: seconds.append(seconds_of(call, wait)))
    print(seconds[0] - counters.emulation_nanoseconds / 1e9)


if __name__ == "__main__":
    _print_first_call(*sys.argv[1:])
