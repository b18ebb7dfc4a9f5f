"""Fits the model's costs to the kernels of h100_kernels.csv, which were timed on an H100."""

from __future__ import annotations

import csv
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from .h100 import Costs, Counts, microseconds

TABLE = Path(__file__).with_name("h100_kernels.csv")
GUESS = Costs(1.5, 1.2, 1400, 0.5, 5, 150, 30)
"""Where the search starts, from the chip's data sheet and usual latencies."""


class TimedKernel(NamedTuple):
    workload: str
    name: str
    microseconds: float
    counts: Counts


def load(path: Path = TABLE) -> list[TimedKernel]:
    with path.open(newline="") as file:
        _, *rows = csv.reader(file)
    return [
        TimedKernel(workload, name, float(time), Counts._make(map(float, counts)))
        for workload, name, time, *counts in rows
    ]


def save(kernels: Sequence[TimedKernel], path: Path = TABLE) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*TimedKernel._fields[:-1], *Counts._fields])
        writer.writerows([*kernel[:-1], *kernel.counts] for kernel in kernels)


def _log_errors(kernels: Sequence[TimedKernel], costs: Costs) -> list[float]:
    return [np.log(microseconds(k.counts, costs) / k.microseconds) for k in kernels]


def fit(kernels: Sequence[TimedKernel]) -> Costs:
    """By the least squares of the errors' logarithms, with less weight on the far-off ones."""
    found = least_squares(
        lambda logs: _log_errors(kernels, Costs(*np.exp(logs))),
        np.log(GUESS),
        loss="soft_l1",
        f_scale=0.2,
    )
    return Costs(*map(float, np.exp(found.x)))


def describe_error(kernels: Sequence[TimedKernel]) -> str:
    """Each workload's kernels are estimated by a fit to the other workloads alone."""
    factors = []
    for workload in {kernel.workload for kernel in kernels}:
        costs = fit([kernel for kernel in kernels if kernel.workload != workload])
        own = [kernel for kernel in kernels if kernel.workload == workload]
        factors += np.exp(np.abs(_log_errors(own, costs))).tolist()
    tenths = statistics.quantiles(factors, n=10)
    return (
        f"On {len(factors)} timed kernels, each left out of the fit with its workload, the model is"
        f" off by a factor of {tenths[4]:.2f} or less for half, {tenths[8]:.2f} or less for nine in"
        f" ten, and {max(factors):.2f} at worst."
    )
