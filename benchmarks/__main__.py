"""Times the workloads beside their peers. Results must agree before a time counts."""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import platform
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import detfuse as df

from . import driver_double, schedule_checks
from .peer_process import PeerProcess
from .sweeps import Sweep, read_sweep
from .table import print_table
from .targets import CPU_TARGETS, EMPTY_CACHE_SECONDS, GPU_TARGETS, WARM_CACHE_SECONDS
from .timing import first_call_seconds, median_seconds
from .workloads import WORKLOADS, map_arrays


class Bench:
    """A device, with PyTorch's tensors and the peers on it or with neither."""

    def __init__(self, device: str, with_peers: bool, budget: float, sweep: Sweep | None) -> None:
        self.device = device
        self.budget = budget
        self.sweep = sweep
        self.torch: Any = None
        if with_peers:
            import torch

            self.torch = torch

    def describe(self) -> str:
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        parts = [f"detfuse {df.__version__} on {self.device}"]
        parts.append(
            f"{len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else platform.machine()}"
        )
        if self.torch:
            parts.append(f"torch {self.torch.__version__}")
            if self.device != "cpu":
                parts.append(self.torch.cuda.get_device_name(self.device))
        return "; ".join(parts)

    def place(self, array: Any) -> Any:
        if self.torch:
            return self.torch.from_numpy(array).to(self.device)
        return array if self.device == "cpu" else df.asarray(array, device=self.device)

    def time(
        self, functions: dict[str, Callable[..., Any]], arguments: Any, repeats: int = 1
    ) -> dict[str, float]:
        calls = {name: functools.partial(f, *arguments) for name, f in functions.items()}
        wait = functools.partial(df.cuda.synchronize, self.device)
        return median_seconds(calls, wait, self.budget, repeats)

    def workload_rows(self, name: str) -> list[list[str]]:
        workload = WORKLOADS[name]
        on_cpu = self.device == "cpu"
        sizes = {} if on_cpu else workload.gpu_sizes
        arguments = map_arrays(self.place, workload.inputs_with(self.sweep, **sizes))
        functions: dict[str, Callable[..., Any]] = {"detfuse": workload.function}
        with contextlib.ExitStack() as stack:
            if self.torch:
                from .peers import assert_agrees, copy_of_equal_traffic, peers_of, reference, train

                if workload.forward:
                    functions["detfuse"] = functools.partial(train, workload.forward)
                result = functions["detfuse"](*arguments)
                assert_agrees(name, result, reference(name, self.device)(*arguments))
                functions |= stack.enter_context(peers_of(name, self.device, arguments))
                functions["a copy"] = copy_of_equal_traffic((arguments, result), self.device)
            times = self.time(functions, arguments)
        ours = times.pop("detfuse")
        rows = []
        for peer, theirs in times.items():
            ratio, target = theirs / ours, (CPU_TARGETS if on_cpu else GPU_TARGETS)[name].get(peer)
            verdict = f"{target:.3g}x, {'met' if ratio >= target else 'MISSED'}" if target else ""
            rows.append([name, _ms(ours), peer, _ms(theirs), f"{ratio:.2f}x", verdict])
        return rows or [[name, _ms(ours), "", "", "", ""]]

    def overhead_rows(self) -> list[list[str]]:
        def tiny(x: Any) -> Any:
            return x * 2 + 1

        functions: dict[str, Callable[..., Any]] = {"detfuse": df.fuse(tiny)}
        if self.torch:
            functions |= {"torch": tiny, "torch.compile": self.torch.compile(tiny)}
        times = self.time(functions, [self.place(np.ones(8, np.float32))], repeats=500)
        return [[name, f"{seconds * 1e6:.1f}"] for name, seconds in times.items()]


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.3f}" if seconds < 0.001 else f"{seconds * 1e3:.2f}"


def _within(seconds: float, limit: float) -> str:
    return f"{seconds * 1e3:.0f}" + ("" if seconds <= limit else f", MISSED {limit * 1e3:.0f}")


def report_times(bench: Bench, names: Sequence[str], with_latency: bool) -> None:
    print(bench.describe(), flush=True)
    if not bench.torch:
        print("With no peers, results are not checked.")
    elif "voxelize" in names and bench.device == "cpu" and not PeerProcess.is_installed("mmcv"):
        print("The target for voxelize is set against mmcv: run './dev peers mmcv' to add it.")
    rows = [row for name in names for row in bench.workload_rows(name)]
    print_table(["workload", "detfuse, ms", "peer", "peer, ms", "speed-up", "target"], rows)
    if with_latency:
        limits = EMPTY_CACHE_SECONDS[bench.device], WARM_CACHE_SECONDS
        rows = [
            [name, *map(_within, first_call_seconds(name, bench.device), limits)] for name in names
        ]
        print_table(["first call's extra time", "empty cache, ms", "warm disk cache, ms"], rows)
        print_table(["x * 2 + 1 on 8 elements", "us"], bench.overhead_rows())


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: a GPU if there is one")
    parser.add_argument("--no-peers", action="store_true", help="time detfuse alone")
    parser.add_argument("--no-latency", action="store_true", help="skip first calls and overhead")
    parser.add_argument("--seconds", type=float, default=3, help="for each workload (default: 3)")
    parser.add_argument("--schedules", action="store_true", help="run the CUDA schedule checks")
    parser.add_argument("--backend", action="store_true", help="time _roi_align, compiled")
    parser.add_argument("--sweep", type=Path, help="a LiDAR .bin file (default: a synthetic sweep)")
    parser.add_argument("--columns", type=int, help="float32s in a point, unless it has 4 or 5")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no workload is named {', '.join(sorted(unknown))}")
    names = options.names or list(WORKLOADS)
    try:
        sweep = read_sweep(options.sweep, options.columns) if options.sweep else None
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.sweep}: {error}")

    emulated = driver_double.is_loaded()
    if options.schedules:
        if not emulated:
            parser.error("the schedule checks need the driver double: use ./dev bench --schedules")
        names = [name for name in names if name in schedule_checks.LIMITS]
        return 0 if schedule_checks.report(names, sweep) else 1
    device = options.device or ("cuda" if not emulated and df.cuda.device_count() else "cpu")
    if device == "cuda" and (emulated or not df.cuda.device_count()):
        parser.error("timing CUDA needs a GPU: the driver double shows logic, never speed")
    bench = Bench(device, not options.no_peers, options.seconds, sweep)
    if options.backend:
        from . import compiled_roi_align

        print(bench.describe(), flush=True)
        compiled_roi_align.report(device, options.seconds)
    else:
        report_times(bench, names, not options.no_latency)
    return 0


if __name__ == "__main__":
    sys.exit(main())
