"""Checks each workload's CUDA schedule without a GPU: a model, never a timing.

The figures come from NVRTC's report and PTX, and from the driver double's count of the accesses to
global memory. Run it as `./dev bench --schedules`.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

import detfuse as df

from . import driver_double
from .driver_double import Profile
from .table import print_table
from .workloads import WORKLOADS, map_arrays

TARGETS = ("sm_75", "sm_90", "sm_120")
MIN_BLOCKS = 264
"""Two for each multiprocessor of an H100."""
MAX_SECTOR_RATIO = 1.25
MIN_ACCESS_SPREAD = 10_000
"""The heaviest kernel makes at least this many times the accesses of its busiest thread."""
MIN_WIDE_SHARE = 0.75
MAX_LAUNCHES = {"pooler": 5, "preprocess": 2, "assign": 2, "lane_gather": 2}
WIDE_ACCESSES = {
    "pooler": "loads",
    "preprocess": "stores",
    "assign": "loads",
    "lane_gather": "stores",
}
"""The bulk of each workload's traffic, whose layout allows 16-byte accesses."""


@dataclasses.dataclass(frozen=True)
class Check:
    name: str
    figure: str
    limit: str
    passed: bool


def divisions_in_inner_loops(ptx: str) -> int:
    """Counts the integer divisions by a register in loops that hold no other loop."""
    lines = ptx.splitlines()
    labels: dict[str, int] = {}
    ends: dict[int, int] = {}
    for number, line in enumerate(lines):
        if label := re.match(r"\s*([$\w]+):", line):
            labels[label[1]] = number
        elif (branch := re.search(r"\bbra(?:\.uni)?\s+([$\w]+)", line)) and branch[1] in labels:
            ends[labels[branch[1]]] = number
    division = re.compile(r"\b(?:div|rem)\.[su]\d+\s+%\w+,\s*[^,]+,\s*%")
    return sum(
        len(division.findall("\n".join(lines[start:end])))
        for start, end in ends.items()
        if not any(start < other and ends[other] < end for other in ends)
    )


def compiler_checks(name: str, arguments: tuple[Any, ...]) -> Iterator[Check]:
    """What NVRTC says of the kernels, summed over TARGETS. It needs no driver."""
    compiled = [
        df.cuda.compile(kernel.source, target)
        for target in TARGETS
        for kernel in WORKLOADS[name].function.explain(*arguments, target=target).kernels
    ]
    registers = max(kernel.registers for kernel in compiled)
    yield Check("most registers", str(registers), "", True)
    for label, total in (
        ("spilled bytes", sum(kernel.spill_bytes for kernel in compiled)),
        ("local memory, bytes", sum(kernel.local_bytes for kernel in compiled)),
        ("divisions in inner loops", sum(divisions_in_inner_loops(k.ptx) for k in compiled)),
    ):
        yield Check(label, str(total), "0", total == 0)


def _sector_ratio(profile: Profile) -> float:
    touched = profile.load_sectors + profile.store_sectors
    return float(touched / (profile.ideal_load_sectors + profile.ideal_store_sectors))


def _wide_share(accesses_by_width: Sequence[int]) -> float:
    sizes = [n * width for n, width in zip(accesses_by_width, driver_double.WIDTHS, strict=True)]
    return sizes[-1] / sum(sizes)


def access_checks(name: str, arguments: tuple[Any, ...]) -> Iterator[Check]:
    """What the driver double counts in one call."""
    function = WORKLOADS[name].function
    on_device = map_arrays(lambda array: df.asarray(array, device="cuda"), arguments)
    counters = []
    profiles = driver_double.profile(
        lambda: counters.append(driver_double.count(lambda: function(*on_device)))
    )
    launches, waits = counters[0].launches, counters[0].host_waits
    yield Check(
        "launches", str(launches), f"<= {MAX_LAUNCHES[name]}", launches <= MAX_LAUNCHES[name]
    )
    yield Check("host waits", str(waits), "0", waits == 0)

    heaviest = max(profiles, key=lambda profile: profile.accesses)
    blocks = heaviest.blocks
    yield Check("heaviest kernel: blocks", str(blocks), f">= {MIN_BLOCKS}", blocks >= MIN_BLOCKS)
    spread = heaviest.accesses // heaviest.busiest_thread_accesses
    yield Check(
        "  busiest thread's share",
        f"1/{spread:,}",
        f"<= 1/{MIN_ACCESS_SPREAD:,}",
        spread >= MIN_ACCESS_SPREAD,
    )
    share = _wide_share(getattr(heaviest, f"{WIDE_ACCESSES[name]}_by_width"))
    yield Check(
        "  bytes in 16-byte accesses",
        f"{share:.0%} of {WIDE_ACCESSES[name]}",
        f">= {MIN_WIDE_SHARE:.0%}",
        share >= MIN_WIDE_SHARE,
    )
    # A kernel that only prepares a small table is no streaming kernel.
    ratio = max(_sector_ratio(p) for p in profiles if p.accesses >= heaviest.accesses / 100)
    yield Check(
        "sectors over the fewest",
        f"{ratio:.2f}",
        f"<= {MAX_SECTOR_RATIO}",
        ratio <= MAX_SECTOR_RATIO,
    )


def report(names: Sequence[str]) -> bool:
    """Prints the table, and says whether every check passed."""
    print("CUDA schedule checks: a model from NVRTC and the driver double, not a run on a GPU.")
    print(f"NVRTC {df.cuda.nvrtc_version()}, for {', '.join(TARGETS)}.")
    columns = []
    for name in names:
        arguments = WORKLOADS[name].inputs()
        columns.append([*compiler_checks(name, arguments), *access_checks(name, arguments)])
    rows = [
        [
            checks[0].name,
            " / ".join(dict.fromkeys(check.limit for check in checks)),
            *(check.figure + ("" if check.passed else " FAILED") for check in checks),
        ]
        for checks in zip(*columns, strict=True)
    ]
    print_table(["check", "limit", *names], rows)
    return all(check.passed for column in columns for check in column)
