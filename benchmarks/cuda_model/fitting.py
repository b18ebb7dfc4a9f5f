"""Fits the model's costs to the times of h100_kernels.csv, which were measured on an H100.

The table has a row for each kernel. One with no time belongs to the timing of the row above.
"""

from __future__ import annotations

import csv
import functools
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from .h100 import Costs, Counts, fills_the_chip, microseconds

TABLE = Path(__file__).with_name("h100_kernels.csv")
_GUESS = Costs(1.5, 1.2, 1400, 0.5, 5, 150, 30)
"""From the chip's data sheet and usual latencies."""
_GUESS_WEIGHT = 0.25
"""Beside a timing's. With none, a cost that few timings show takes an impossible value."""


class Timing(NamedTuple):
    """The time of one kernel, or of all those of a call."""

    workload: str
    name: str
    microseconds: float
    kernels: list[Counts]


def load(path: Path = TABLE) -> list[Timing]:
    with path.open(newline="") as file:
        _, *rows = csv.reader(file)
    timings = []
    for workload, name, time, *counts in rows:
        if time:
            timings.append(Timing(workload, name, float(time), []))
        timings[-1].kernels.append(Counts._make(map(float, counts)))
    return timings


def save(timings: Sequence[Timing], path: Path = TABLE) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*Timing._fields[:-1], *Counts._fields])
        for *label, (first, *others) in timings:
            writer.writerow([*label, *first])
            writer.writerows(["", "", "", *counts] for counts in others)


def _log_errors(timings: Sequence[Timing], costs: Costs) -> list[float]:
    return [
        np.log(sum(microseconds(counts, costs) for counts in timing.kernels) / timing.microseconds)
        for timing in timings
    ]


def fit(timings: Sequence[Timing]) -> Costs:
    """By the least squares of the errors' logarithms, with less weight on the far-off ones."""
    guess = np.log(_GUESS)
    found = least_squares(
        lambda logs: [*_log_errors(timings, Costs(*np.exp(logs))), *_GUESS_WEIGHT * (logs - guess)],
        guess,
        loss="soft_l1",
        f_scale=0.2,
    )
    return Costs(*map(float, np.exp(found.x)))


def describe_error(timings: Sequence[Timing]) -> str:
    """Each workload's times are estimated by a fit to the other workloads alone."""
    factors: dict[bool, list[float]] = {True: [], False: []}
    for workload in {timing.workload for timing in timings}:
        costs = fit([timing for timing in timings if timing.workload != workload])
        own = [timing for timing in timings if timing.workload == workload]
        for timing, error in zip(own, _log_errors(own, costs), strict=True):
            longest = max(timing.kernels, key=functools.partial(microseconds, costs=costs))
            factors[fills_the_chip(longest)].append(np.exp(abs(error)))
    lines = [
        f"  {len(found)} whose longest kernel {'fills' if fills else 'does not fill'} the chip:"
        f" {statistics.median(found):.2f} at the median, and {max(found):.2f} at worst."
        for fills, found in factors.items()
        if found
    ]
    return "\n".join(["The factor by which it misses timings that it was not fitted to:", *lines])
