"""Checks each workload's CUDA schedule without a GPU: a model, never a timing.

The figures come from NVRTC's report and PTX, and from the driver double's count of the accesses to
global memory. Run it as `./dev bench --schedules`.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import detfuse as df

from ..inputs.sweeps import Sweep
from ..reports.table import print_table
from ..workloads import WORKLOADS
from .launches import Call, Launch, profile_call

TARGETS = ("sm_75", "sm_90", "sm_120")
MIN_BLOCKS = 264
"""Two for each multiprocessor of an H100."""
MAX_SECTOR_RATIO = 1.25
MIN_ACCESS_SPREAD = 10_000
"""The heaviest kernel makes at least this many times the accesses of its busiest thread."""
MIN_SUPPRESS_SPREAD = 500
"""The same for a greedy selection, which also may have any number of blocks."""
MIN_WIDE_SHARE = 0.75


class Limits(NamedTuple):
    launches: int | None
    host_waits: int
    wide: str | None
    """"loads" or "stores": the bulk of the traffic, if its layout allows 16-byte accesses."""


LIMITS = {
    "pooler": Limits(2, 0, "loads"),
    "own_pooler": Limits(None, 1, "loads"),
    "pooler_train": Limits(2, 0, "stores"),
    "own_train": Limits(None, 1, "stores"),
    "preprocess": Limits(2, 0, "stores"),
    "proposals": Limits(7, 1, None),
    "nms": Limits(4, 1, None),
    "batched_nms": Limits(4, 1, None),
    "pillars": Limits(6, 1, "loads"),
    "voxelize": Limits(8, 1, "stores"),
    "paste_masks": Limits(None, 0, "stores"),
    "assign": Limits(2, 0, "loads"),
    "lane_gather": Limits(2, 0, "stores"),
    "rotated_align": Limits(4, 1, "loads"),
    "rotated_iou": Limits(3, 0, "stores"),
    "rotated_nms": Limits(4, 1, None),
    "giou": Limits(1, 0, "loads"),
    "diou": Limits(1, 0, "loads"),
    "ciou_train": Limits(1, 0, "loads"),
    "roi_pool": Limits(5, 0, "loads"),
    "ps_roi_align": Limits(5, 0, "loads"),
    "deformable_attention": Limits(None, 1, "loads"),
    "letterbox": Limits(3, 0, "stores"),
    "softmax": Limits(1, 0, "loads"),
    "layer_norm": Limits(1, 0, "loads"),
    "transpose": Limits(1, 0, "stores"),
    "column_sum": Limits(2, 0, None),
}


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


def compiler_checks(
    name: str, arguments: tuple[Any, ...], targets: Sequence[str] = TARGETS
) -> Iterator[Check]:
    """What NVRTC says of the kernels, summed over `targets`. It needs no driver."""
    compiled = [
        df.cuda.compile(kernel.source, target)
        for target in targets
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


def _sector_ratio(launch: Launch) -> float:
    """Atomics do not count: the data says where they go, and which lanes make one."""
    schedule, _, profile = launch
    touched, fewest = profile.load_sectors, profile.ideal_load_sectors
    if "atomics" not in schedule:
        touched, fewest = touched + profile.store_sectors, fewest + profile.ideal_store_sectors
    return float(touched / fewest)


def _streaming(launches: Sequence[Launch], data_bytes: int) -> list[Launch]:
    """The kernels that pass through a workload's `data_bytes` of inputs and outputs.

    Sorts and suppression search instead. From the first sort or atomic scatter on, kernels go where
    the data says, and those count that move a good part of it. Nor does a small table's kernel.
    """
    found, follows_data = [], False
    for launch in launches:
        schedule, _, profile = launch
        searches = schedule.startswith(("sort", "suppress"))
        follows_data |= searches or "atomics" in schedule
        moved = 32 * (profile.distinct_load_sectors + profile.distinct_store_sectors)
        if not searches and (not follows_data or moved >= max(data_bytes / 4, 1 << 20)):
            found.append(launch)
    most = max((launch.profile.accesses for launch in found), default=0)
    return [launch for launch in found if launch.profile.accesses >= most / 100]


def _at_most(name: str, figure: float, limit: float | None) -> Check:
    text = f"{figure:.2f}" if isinstance(figure, float) else str(figure)
    if limit is None:
        return Check(name, text, "", True)
    return Check(name, text, f"<= {limit}", figure <= limit)


def access_checks(name: str, call: Call) -> Iterator[Check]:
    limits = LIMITS[name]
    yield _at_most("launches", len(call.launches), limits.launches)
    yield _at_most("host waits", call.host_waits, limits.host_waits)

    schedule, _, heaviest = max(
        call.launches, key=lambda launch: launch.profile.accesses + launch.profile.shared_accesses
    )
    suppresses = schedule.startswith("suppress")
    yield Check(
        "heaviest kernel's blocks",
        f"{heaviest.blocks}{' (suppress)' if suppresses else ''}",
        "" if suppresses else f">= {MIN_BLOCKS}",
        suppresses or heaviest.blocks >= MIN_BLOCKS,
    )
    spread = heaviest.accesses // heaviest.busiest_thread_accesses
    least = MIN_SUPPRESS_SPREAD if suppresses else MIN_ACCESS_SPREAD
    yield Check("its busiest thread", f"1/{spread:,}", f"<= 1/{least:,}", spread >= least)

    streaming = _streaming(call.launches, call.data_bytes)
    label = "sectors over the fewest"
    if streaming:
        yield _at_most(label, max(map(_sector_ratio, streaming)), MAX_SECTOR_RATIO)
    else:
        yield Check(label, "-", "", True)
    label = "in 16-byte accesses"
    if limits.wide is None:
        yield Check(label, "-", "", True)
        return
    bulk = max((launch.profile for launch in streaming), key=lambda profile: profile.accesses)
    moved = bulk.load_bytes_by_width if limits.wide == "loads" else bulk.store_bytes_by_width
    share = moved[-1] / sum(moved)
    yield Check(
        label, f"{share:.0%} of {limits.wide}", f">= {MIN_WIDE_SHARE:.0%}", share >= MIN_WIDE_SHARE
    )


def report(names: Sequence[str], sweep: Sweep | None = None) -> bool:
    """Prints the tables, and says whether every check passed."""
    print("CUDA schedule checks: a model from NVRTC and the driver double, not a run on a GPU.")
    print(f"NVRTC {df.cuda.nvrtc_version()}, for {', '.join(TARGETS)}.")
    checks = {}
    for name in names:
        arguments = WORKLOADS[name].inputs_with(sweep, **WORKLOADS[name].profiled_sizes)
        call = profile_call(WORKLOADS[name].function, arguments)
        checks[name] = [*compiler_checks(name, arguments), *access_checks(name, call)]
    rows = [
        [name, *(c.figure + ("" if c.passed else f" FAILED, not {c.limit}") for c in own)]
        for name, own in checks.items()
    ]
    print_table(["workload", *(check.name for check in checks[names[0]])], rows)
    return all(check.passed for own in checks.values() for check in own)
