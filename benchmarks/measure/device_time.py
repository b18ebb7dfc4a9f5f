"""The time that a call's kernels and copies take on a GPU, by PyTorch's profiler."""

from __future__ import annotations

import collections
import statistics
from collections.abc import Callable

REPEATS = 5


def kernel_times(call: Callable[[], object]) -> list[tuple[str, float]]:
    """The name and median seconds of each launch, in the order of their first runs."""
    import torch

    call()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(REPEATS):
            call()
            torch.cuda.synchronize()
    on_device = [e for e in profiler.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    on_device.sort(key=lambda event: event.time_range.start)
    runs = collections.defaultdict(list)
    for event in on_device:
        runs[event.name].append(event.time_range.elapsed_us() / 1e6)

    # A kernel that a call launches several times has a line for each.
    seen: collections.Counter[str] = collections.Counter()
    times = []
    for event in on_device:
        in_a_call = max(1, round(len(runs[event.name]) / REPEATS))
        if (place := seen[event.name]) < in_a_call:
            times.append((event.name, statistics.median(runs[event.name][place::in_a_call])))
        seen[event.name] += 1
    return times


def device_seconds(call: Callable[[], object]) -> float:
    return sum(seconds for _, seconds in kernel_times(call))
