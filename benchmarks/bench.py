"""Measures one workload beside its peers. Results must agree before a time counts."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.metadata
import multiprocessing
import os
import platform
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import detfuse as df

from .inputs.sweeps import Sweep
from .measure.device_time import device_seconds, kernel_times
from .measure.memory import peak_bytes
from .measure.results import Result
from .measure.targets import CPU_TARGETS, GPU_TARGETS
from .measure.timing import let_threads_sleep, median_seconds, seconds_of
from .measure.variants import Variant, thread_count
from .workloads import WORKLOADS, map_arrays

SLOW_SECONDS = 0.3
"""In a brief run on the CPU, an eager peer whose first call takes longer is not called again."""
_LIBRARIES = ("torch", "torchvision", "onnxruntime", "opencv-python-headless")
_SETTINGS = ("DETFUSE_CPU_ISA", "OMP_WAIT_POLICY")


def _summary(error: Exception) -> str:
    return " ".join(traceback.format_exception_only(error)[0].split())[:300]


@dataclasses.dataclass(frozen=True)
class Bench:
    """A device, with PyTorch's tensors and the peers on it or with neither."""

    device: str
    budget: float
    """The seconds for which each workload is timed."""
    with_peers: bool = True
    brief: bool = False
    """Whether to run only the peers that have a target, and slow ones once."""
    sweep: Sweep | None = None

    def describe(self) -> str:
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        parts = [f"detfuse {df.__version__} on {self.device}"]
        if self.with_peers and self.device != "cpu":
            import torch

            parts.append(torch.cuda.get_device_name(self.device))
        parts.append(f"{thread_count()} threads of {cpu[1] if cpu else platform.machine()}")
        for library in _LIBRARIES if self.with_peers else ():
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                parts.append(f"{library} {importlib.metadata.version(library)}")
        parts += [f"{name}={os.environ[name]}" for name in _SETTINGS if name in os.environ]
        return "; ".join(parts)

    def measure_all(self, names: Sequence[str], variant: Variant) -> Iterator[Result]:
        """The workloads to which `variant` applies."""
        names = [name for name in names if variant.applies_to(WORKLOADS[name], self.device)]
        measure = functools.partial(self.measure, variant=variant)
        if not variant.environment:
            yield from map(measure, names)
            return
        with (
            mock.patch.dict(os.environ, variant.environment),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            yield from process.map(measure, names)

    def measure(self, name: str, variant: Variant) -> Result:
        """A failure is part of the result, so that the other workloads still run."""
        targets = (CPU_TARGETS if self.device == "cpu" else GPU_TARGETS)[name]
        result = Result(name, variant.name, targets=targets)
        try:
            inputs = variant.inputs(WORKLOADS[name], self.device, self.sweep)
            (self._beside_peers if self.with_peers else self._alone)(result, self._place(inputs))
        except Exception as error:
            traceback.print_exc()
            result.seconds, result.error = None, _summary(error)
        df.empty_cache()
        return result

    def overhead_seconds(self) -> dict[str, float]:
        def tiny(x: Any) -> Any:
            return x * 2 + 1

        x = self._place(np.ones(8, np.float32))
        functions: dict[str, Callable[..., Any]] = {"detfuse": df.fuse(tiny)}
        if self.with_peers:
            import torch

            functions["torch"] = tiny
            try:  # Inductor needs a host compiler.
                (compiled := torch.compile(tiny))(x)
                functions["torch.compile"] = compiled
            except Exception as error:
                print(f"torch.compile is left out. {_summary(error)}")
        calls = {name: functools.partial(function, x) for name, function in functions.items()}
        return median_seconds(calls, self._wait, self.budget, repeats=500)

    def _wait(self) -> None:
        df.cuda.synchronize(self.device)

    def _place(self, arguments: Any) -> Any:
        if self.with_peers:
            import torch

            torch.set_num_threads(thread_count())
            return map_arrays(lambda array: torch.from_numpy(array).to(self.device), arguments)
        if self.device == "cpu":
            return arguments
        return map_arrays(lambda array: df.asarray(array, device=self.device), arguments)

    def _alone(self, result: Result, arguments: Any) -> None:
        call = functools.partial(WORKLOADS[result.workload].function, *arguments)
        result.seconds = median_seconds({"detfuse": call}, self._wait, self.budget)["detfuse"]
        df.reset_peak_memory(self.device)
        before = df.memory_stats(self.device).bytes_in_use
        call()
        result.peak_bytes["detfuse"] = df.memory_stats(self.device).peak_bytes_in_use - before

    def _timed(self, call: Callable[[], Any]) -> tuple[Any, float]:
        returned = []
        let_threads_sleep()
        seconds = seconds_of(lambda: returned.append(call()), self._wait)
        return returned[0], seconds

    def _beside_peers(self, result: Result, arguments: Any) -> None:
        from . import peers
        from .peers import lineup

        name = result.workload
        if name in peers.LACKING:
            result.notes.append("It has no peer and is not checked: torchvision is too old.")
            return self._alone(result, arguments)
        names = lineup.peer_names(name, self.device)
        if self.brief:
            names = [peer for peer in names if peer in result.targets] or names[:1]
        if self.brief and name in lineup.BUILT_IN:  # The built-in op has its own row to check it.
            expected, eager_seconds = lineup.detfuse_call(lineup.BUILT_IN[name], arguments)(), 0.0
        else:
            reference = functools.partial(peers.reference(name, self.device), *arguments)
            expected, eager_seconds = self._timed(reference)

        calls = {"detfuse": lineup.detfuse_call(name, arguments)}
        peers.assert_agrees(name, calls["detfuse"](), expected)
        result.moved_bytes = peers.bytes_of((arguments, expected))
        measurable = ["detfuse"]
        timed_once = self.brief and self.device == "cpu" and eager_seconds > SLOW_SECONDS
        with contextlib.ExitStack() as stack:
            for label in names:
                if timed_once and label == lineup.eager_peer(name):
                    result.peer_seconds[label] = eager_seconds
                    continue
                try:
                    peer = lineup.start(label, name, self.device, arguments, stack)
                    theirs = lineup.as_tensors((peer.first_call or peer.call)())
                    peers.assert_agrees(name, theirs, expected, peer.tolerance)
                    del theirs
                except Exception as error:
                    result.notes.append(f"{label} is left out. {_summary(error)}")
                    continue
                calls[label] = peer.call
                if peer.shows_memory and not self.brief:
                    measurable.append(label)
            del expected

            calls["a copy"] = peers.copy_of(result.moved_bytes, self.device)
            times = median_seconds(calls, self._wait, self.budget, warm_up=False)
            if self.device != "cpu":
                result.kernel_seconds = kernel_times(calls["detfuse"])
                others = (label for label in calls if label != "detfuse")
                result.peer_device_seconds = {
                    label: device_seconds(calls[label]) for label in others
                }
            result.peak_bytes = {key: peak_bytes(calls[key], self.device) for key in measurable}
        result.seconds, result.copy_seconds = times.pop("detfuse"), times.pop("a copy")
        result.peer_seconds |= times
