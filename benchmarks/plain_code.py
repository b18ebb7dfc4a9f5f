"""Times plain PyTorch code: eager, under `fuse`, under the backend and under Inductor."""

from __future__ import annotations

import argparse
import functools
import statistics
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

import detfuse as df

from .measure.device_time import device_seconds
from .measure.timing import median_seconds
from .reports.summary import milliseconds
from .reports.table import print_table
from .user_code import JOBS, Job, step

WAYS: dict[str, Callable[[Any], Any]] = {
    "eager": lambda function: function,
    "Inductor": functools.partial(torch.compile, dynamic=False),
    "backend": functools.partial(torch.compile, dynamic=False, backend="detfuse"),
    "fuse": df.fuse,
}
PEERS = ("eager", "Inductor")


def checked_calls(job: Job, ways: list[str], scale: float, device: str) -> dict[str, Any]:
    """A call of the job in each way. detfuse's results must be eager mode's."""
    arguments = job.arguments(scale, device)
    expected = step(job.function, arguments)
    torch.compiler.reset()  # Dynamo compiles one function only so many times.
    calls = {way: functools.partial(step, WAYS[way](job.function), arguments) for way in ways}
    limit = max(job.tolerance, 1e-3)
    for way, call in calls.items():
        results = call()
        if way not in PEERS:
            torch.testing.assert_close(results, expected, atol=limit, rtol=1e-3)
    return calls


def print_times(title: str, times: Mapping[str, Mapping[str, float]]) -> None:
    """A row for each job, with the speed-up of each of our ways over the faster peer."""
    ways = list(next(iter(times.values())))
    ours = [way for way in ways if way not in PEERS]
    gains = {
        name: [min(own[peer] for peer in PEERS if peer in own) / own[way] for way in ours]
        for name, own in times.items()
    }
    rows = [
        [name, *map(milliseconds, own.values()), *(f"{gain:.1f}x" for gain in gains[name])]
        for name, own in times.items()
    ]
    means = map(statistics.geometric_mean, zip(*gains.values(), strict=True))
    rows.append(["geometric mean", *[""] * len(ways), *(f"{mean:.2f}x" for mean in means)])
    print_table([title, *ways, *(f"{way}'s speed-up" for way in ours)], rows)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench plain_code", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(JOBS)}")
    parser.add_argument("--scale", type=float, default=1, help="of the usual size (default: 1)")
    parser.add_argument("--seconds", type=float, default=2, help="for each job (default: 2)")
    parser.add_argument("--no-inductor", action="store_true", help="it is slow to compile")
    options = parser.parse_args()
    if unknown := set(options.names) - set(JOBS):
        parser.error(f"no job is named {', '.join(sorted(unknown))}")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    ways = [way for way in WAYS if way != "Inductor" or not options.no_inductor]
    print(f"detfuse {df.__version__}; torch {torch.__version__}; {device}")

    call_times, device_times = {}, {}
    for name in options.names or JOBS:
        calls = checked_calls(JOBS[name], ways, options.scale, device)
        call_times[name] = median_seconds(calls, wait, options.seconds)
        print(name, *map(milliseconds, call_times[name].values()), sep="; ", file=sys.stderr)
        if device == "cuda":
            device_times[name] = {way: device_seconds(call) for way, call in calls.items()}
    print_times("a call, ms", call_times)
    if device_times:
        print_times("on the device, ms", device_times)
    return 0


if __name__ == "__main__":
    sys.exit(main())
