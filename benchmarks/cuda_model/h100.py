"""A model of a kernel's time on an H100. It is an estimate, and never a timing.

A kernel takes a fixed time, and then about the longest of five: issuing its instructions, moving
its bytes to and from memory, serving its requests from the caches, waiting where too few warps are
resident to hide the latencies, and running its slowest block. `fitting.py` fits the costs to
kernels that were timed on the real chip.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import NamedTuple

import detfuse as df

from . import sass
from .launches import Launch

MULTIPROCESSORS = 132
CYCLES_PER_MICROSECOND = 1980
SCHEDULERS = 4
"""Of a multiprocessor. Each issues one warp's instruction in a cycle."""
L2_BYTES = 50 << 20
SECTOR_BYTES = 32
_SHARPNESS = 3
"""Limits of about the same length do not hide each other wholly, so they add as this norm."""


class Counts(NamedTuple):
    """What the model knows of a launch. Instructions and requests are those of whole warps."""

    blocks: int
    warps_per_block: int
    resident_blocks: int
    """On one multiprocessor."""
    instructions: int
    requests: int
    sectors: int
    distinct_sectors: int
    barriers: int
    busiest_block: float
    """Its share of all the work."""
    busiest_warp: float
    call_bytes: int
    """What the whole call touches. If that fits in L2, a repeated call finds it there."""


class Costs(NamedTuple):
    fixed_microseconds: float
    issue_cycles: float
    """For which an instruction holds a scheduler."""
    bytes_per_cycle: float
    """To and from memory, for the whole chip."""
    sector_cycles: float
    """For which a multiprocessor's cache is busy with each sector of a request."""
    instruction_latency: float
    """In cycles, as are the next two."""
    request_latency: float
    barrier_latency: float


def resident_blocks(kernel: df.cuda.CompiledKernel, threads: int) -> int:
    """As many as a multiprocessor's 64 warps, its registers and its shared memory allow."""
    warps = math.ceil(threads / sass.WARP)
    # Each scheduler has 16,384 registers, which a warp takes 256 at a time.
    by_registers = SCHEDULERS * (16384 // (256 * math.ceil(kernel.registers / 8)))
    by_shared = (228 << 10) // (1024 + 128 * math.ceil(kernel.shared_bytes / 128))
    return min(32, min(64, by_registers) // warps, by_shared)


def counts_of(launch: Launch, call_bytes: int, nvdisasm: Path) -> Counts:
    _, source, profile = launch
    steps = max(profile.steps, 1)
    return Counts(
        profile.blocks,
        math.ceil(profile.threads_per_block / sass.WARP),
        resident_blocks(df.cuda.compile(source, sass.TARGET), profile.threads_per_block),
        sass.issued_instructions(source, profile, nvdisasm),
        profile.requests,
        profile.load_sectors + profile.store_sectors,
        profile.distinct_load_sectors + profile.distinct_store_sectors,
        profile.barriers,
        float(f"{profile.busiest_block_steps / steps:.3g}"),
        float(f"{profile.busiest_warp_steps / steps:.3g}"),
        call_bytes,
    )


def limits(counts: Counts, costs: Costs) -> dict[str, float]:
    """The microseconds that each limit would take alone."""
    issuing = counts.instructions * costs.issue_cycles / SCHEDULERS
    serving = counts.sectors * costs.sector_cycles
    waiting = (
        counts.instructions * costs.instruction_latency
        + counts.requests * costs.request_latency
        + counts.barriers * counts.warps_per_block * costs.barrier_latency
    )
    # The share of the bytes that L2 misses grows from a call of half its size to one of all of it.
    missed = min(max(2 * counts.call_bytes / L2_BYTES - 1, 0), 1)
    cycles = {
        "instructions": issuing / MULTIPROCESSORS,
        "memory": missed * counts.distinct_sectors * SECTOR_BYTES / costs.bytes_per_cycle,
        "caches": serving / MULTIPROCESSORS,
        "latency": waiting / (MULTIPROCESSORS * counts.resident_blocks * counts.warps_per_block),
        "slowest block": max(
            counts.busiest_block * max(issuing, serving), counts.busiest_warp * waiting
        ),
    }
    return {name: value / CYCLES_PER_MICROSECOND for name, value in cycles.items()}


def fills_the_chip(counts: Counts) -> bool:
    """Whether each multiprocessor has two blocks, and none has over four times the mean's work."""
    return counts.blocks >= 2 * MULTIPROCESSORS and counts.busiest_block * counts.blocks <= 4


def microseconds(counts: Counts, costs: Costs) -> float:
    powers = sum(limit**_SHARPNESS for limit in limits(counts, costs).values())
    return float(costs.fixed_microseconds + powers ** (1 / _SHARPNESS))
