"""Each kernel's time on a GPU: measured if there is one, and else estimated for an H100.

To fit the estimates again, run this with --save on an H100. Then run it with --refit and that file
on the driver double, at the same commit.

An estimate marks each long kernel that has too few blocks for the chip, or uneven ones.
"""

from __future__ import annotations

import argparse
import functools
import json
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import detfuse as df

from .cuda_model import driver_double, fitting, h100, sass
from .cuda_model.launches import Launch, profile_call
from .inputs.sweeps import read_sweep
from .measure.device_time import kernel_times
from .reports.table import print_table
from .user_code import JOBS
from .workloads import WORKLOADS, map_arrays

LONG_MICROSECONDS = 20


def _case(name: str, sizes: dict[str, Any]) -> tuple[df.Fused, tuple[Any, ...]]:
    """A workload or a job as one fused call, gradients included, and its NumPy arguments."""
    if name in WORKLOADS:
        workload, sizes = WORKLOADS[name], dict(sizes)
        sweep, is_last = sizes.pop("sweep", None), sizes.pop("channels_last", False)
        given = workload.inputs_with(sweep, **workload.gpu_sizes | sizes)
        return workload.function, workload.with_channels_last(given) if is_last else given
    arguments = JOBS[name].arguments(sizes.get("scale", 1))
    trained = [place for place, x in enumerate(arguments) if x.requires_grad]

    def call(*arrays: Any) -> Any:
        result = JOBS[name].function(*arrays)
        return result, df.grad(result, [arrays[place] for place in trained]) if trained else ()

    return df.fuse(call), tuple(x.detach().numpy() for x in arguments)


def _measure(name: str, sizes: dict[str, Any]) -> list[tuple[str, float]]:
    function, arguments = _case(name, sizes)
    on_device = map_arrays(lambda array: torch.from_numpy(array).cuda(), arguments)
    times = kernel_times(functools.partial(function, *on_device))
    rows = [[kernel[:60], f"{seconds * 1e6:.1f}"] for kernel, seconds in times]
    rows.append(["in all", f"{sum(seconds for _, seconds in times) * 1e6:.1f}"])
    print_table([name, "measured, us"], rows)
    return [(kernel, round(seconds * 1e6, 2)) for kernel, seconds in times]


def _count(name: str, sizes: dict[str, Any], nvdisasm: Path) -> list[tuple[Launch, h100.Counts]]:
    call = profile_call(*_case(name, sizes))
    stored = sum(launch.profile.distinct_store_sectors for launch in call.launches)
    touched = max(call.data_bytes, stored * h100.SECTOR_BYTES)
    return [(launch, h100.counts_of(launch, touched, nvdisasm)) for launch in call.launches]


def _print_estimates(name: str, counted: list[tuple[Launch, h100.Counts]], costs: Any) -> None:
    def row(launch: Launch, counts: h100.Counts) -> list[str]:
        limits, time = h100.limits(counts, costs), h100.microseconds(counts, costs)
        is_uneven = time > LONG_MICROSECONDS and not h100.fills_the_chip(counts)
        return [
            re.split("[:,]", launch.schedule)[0] + " (UNEVEN)" * is_uneven,
            f"{time:.1f}",
            f"{counts.blocks:,} x {launch.profile.threads_per_block}",
            f"{counts.resident_blocks * counts.warps_per_block / 64:.0%}",
            f"{counts.instructions / 1e6:.2f}",
            f"{counts.busiest_block * counts.blocks:.1f}",
            ", ".join(f"{k} {v:.0f}" for k, v in limits.items() if v > max(limits.values()) / 2),
        ]

    header = [name, "estimate, us", "blocks", "occupancy", "M warp instructions"]
    header += ["busiest block / mean", "limits, us"]
    total = sum(h100.microseconds(counts, costs) for _, counts in counted)
    print_table(header, [*(row(*each) for each in counted), ["in all", f"{total:.1f}", *[""] * 5]])


def _timed_kernels(
    measured: dict[str, list[Any]], count: Callable[[str], list[tuple[Launch, h100.Counts]]]
) -> Iterator[fitting.Timing]:
    for name, times in measured.items():
        counted = count(name)
        ours = [(kernel, time) for kernel, time in times if kernel.startswith("df_")]
        if len(ours) != len(counted):
            raise ValueError(f"{name} had {len(ours)} launches on the GPU, not {len(counted)}")
        for (kernel, time), (_, counts) in zip(ours, counted, strict=True):
            yield fitting.Timing(name, kernel, time, [counts])


def _size(text: str) -> tuple[str, Any]:
    keyword, _, value = text.partition("=")
    return keyword, json.loads(value)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench gpu_times", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="workloads (default: all) or plain PyTorch jobs")
    add("--size", type=_size, action="append", default=[], help="such as boxes=100 or scale=0.1")
    add("--channels-last", action="store_true", help="lay feature maps out so")
    add("--sweep", type=Path, help="a LiDAR .bin file (default: a synthetic sweep)")
    add("--save", type=Path, metavar="FILE", help="on a GPU: write the times as JSON")
    add("--refit", type=Path, metavar="FILE", help="on the double: fit the model to those times")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS) - set(JOBS):
        parser.error(f"no workload or job is named {', '.join(sorted(unknown))}")
    names, sizes = options.names or list(WORKLOADS), dict(options.size)
    sizes["channels_last"] = options.channels_last
    try:
        sizes["sweep"] = options.sweep and read_sweep(options.sweep)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.sweep}: {error}")

    if not driver_double.is_loaded():
        if options.refit or not torch.cuda.is_available():
            parser.error("the model needs the driver double: use ./dev bench gpu_times")
        measured = {name: _measure(name, sizes) for name in names}
        if options.save:
            options.save.write_text(json.dumps(measured))
        return 0

    if options.save:
        parser.error("--save needs a GPU")
    if not (nvdisasm := sass.find_nvdisasm()):
        parser.error("the model needs the package nvidia-cuda-nvdisasm")
    count = functools.partial(_count, sizes=sizes, nvdisasm=nvdisasm)
    if options.refit:
        fitting.save(list(_timed_kernels(json.loads(options.refit.read_text()), count)))
    timed = fitting.load()
    costs = fitting.fit(timed)
    print("Estimates for an H100, from the SASS and the driver double. They are not timings.")
    for name in () if options.refit else names:
        _print_estimates(name, count(name), costs)
    print(fitting.describe_error(timed))
    return 0


if __name__ == "__main__":
    sys.exit(main())
