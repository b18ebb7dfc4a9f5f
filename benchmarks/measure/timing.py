"""Times whole calls from Python, allocation included."""

from __future__ import annotations

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

MIN_ROUNDS = 5
MIN_SAMPLES = 3
TURNS = 30
"""A turn lasts the budget over this, or one call if that is longer."""


def _other_threads_run() -> bool:
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False


def let_threads_sleep() -> None:
    """Idle threads spin for a while, and would take cores from the next library's pool."""
    deadline = time.perf_counter() + 0.5
    while _other_threads_run() and time.perf_counter() < deadline:
        time.sleep(0.001)


def seconds_of(call: Callable[[], object], wait: Callable[[], object], repeats: int = 1) -> float:
    """The mean of `repeats` calls. `wait` returns once the device is idle."""
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats


def median_seconds(
    calls: Mapping[str, Callable[[], object]],
    wait: Callable[[], object],
    budget: float,
    repeats: int = 1,
    warm_up: bool = True,
) -> dict[str, float]:
    """Times the calls in turns for about `budget` seconds, so that all meet the same noise.

    A sample is the mean of `repeats` calls. A call sits out once it has had the whole budget and
    MIN_SAMPLES samples.
    """
    for call in calls.values() if warm_up else ():
        call()
    samples: dict[str, list[float]] = {name: [] for name in calls}
    deadline, rounds = time.perf_counter() + budget, 0
    while rounds < MIN_ROUNDS or time.perf_counter() < deadline:
        rounds += 1
        for name, times in samples.items():
            if len(times) >= MIN_SAMPLES and sum(times) * repeats > budget:
                continue
            let_threads_sleep()
            turn_ends = time.perf_counter() + budget / TURNS
            times.append(seconds_of(calls[name], wait, repeats))
            while time.perf_counter() < turn_ends:
                times.append(seconds_of(calls[name], wait, repeats))
    return {name: statistics.median(times) for name, times in samples.items()}
