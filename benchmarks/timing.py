"""Times whole calls from Python, allocation included."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import detfuse as df

from .workloads import WORKLOADS, map_arrays

MIN_ROUNDS = 5


def median_seconds(
    calls: Mapping[str, Callable[[], object]],
    wait: Callable[[], object],
    budget: float,
    repeats: int = 1,
) -> dict[str, float]:
    """Times the calls in turn for `budget` seconds, so that all meet the same noise.

    `wait` returns once the device is idle. A sample is the mean of `repeats` calls.
    """
    for call in calls.values():
        call()
    samples: dict[str, list[float]] = {name: [] for name in calls}
    deadline, rounds = time.perf_counter() + budget, 0
    while rounds < MIN_ROUNDS or time.perf_counter() < deadline:
        rounds += 1
        for name, call in calls.items():
            wait()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            wait()
            samples[name].append((time.perf_counter() - start) / repeats)
    return {name: statistics.median(times) for name, times in samples.items()}


def first_call_seconds(name: str, device: str) -> tuple[float, float]:
    """A new process's first call less its second: with an empty disk cache, then a warm one."""
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (
            subprocess.check_output(
                [sys.executable, "-m", __name__, name, device],
                cwd=Path(__file__).parent.parent,
                env={**os.environ, "DETFUSE_CACHE_DIR": cache},
            )
            for _ in range(2)
        )
    return float(cold), float(warm)


def _print_first_call(name: str, device: str) -> None:
    workload = WORKLOADS[name]
    arguments = map_arrays(lambda array: df.asarray(array, device=device), workload.inputs())
    marks = []
    for _ in range(2):
        df.cuda.synchronize(device)
        marks.append(time.perf_counter())
        workload.function(*arguments)
    df.cuda.synchronize(device)
    print((marks[1] - marks[0]) - (time.perf_counter() - marks[1]))


if __name__ == "__main__":
    _print_first_call(*sys.argv[1:])
