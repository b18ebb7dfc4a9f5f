"""The workloads at other sizes, layouts and types and on less of the machine, to find cliffs."""

from __future__ import annotations

import dataclasses
import inspect
import os
from typing import Any

import numpy as np

from ..inputs.sweeps import Sweep
from ..workloads import Workload, map_arrays
from .results import Result

SLACK = 1.5
"""How far a time may exceed what the work explains."""


def thread_count() -> int:
    return int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or len(os.sched_getaffinity(0)))


@dataclasses.dataclass(frozen=True)
class Variant:
    name: str
    scale: float = 1
    boxes: int | None = None
    channels_last: bool = False
    float16: bool = False
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    """It restricts the CPU, for detfuse and its peers alike, and needs a new process."""
    slowdown: float = 1
    """What that restriction explains."""

    def applies_to(self, workload: Workload, device: str) -> bool:
        return not (
            (self.boxes and workload.scaled_by != ("boxes",))
            or (self.channels_last and not workload.maps)
            or (self.float16 and not workload.halves)
            or (self.environment and device != "cpu")
        )

    def inputs(self, workload: Workload, device: str, sweep: Sweep | None) -> tuple[Any, ...]:
        sizes = {} if device == "cpu" else dict(workload.gpu_sizes)
        defaults = inspect.signature(workload.inputs).parameters
        factor = self.scale ** (1 / len(workload.scaled_by))
        for key in workload.scaled_by:
            sizes[key] = self.boxes or round(sizes.get(key, defaults[key].default) * factor)
        given = workload.inputs_with(sweep, **sizes)
        arguments = list(workload.with_channels_last(given) if self.channels_last else given)
        for number in workload.halves if self.float16 else ():
            arguments[number] = map_arrays(lambda x: x.astype(np.float16), arguments[number])
        return tuple(arguments)


USUAL = Variant("usual")
VARIANTS = {
    variant.name: variant
    for variant in (
        Variant("tenth", scale=0.1),
        Variant("tenfold", scale=10),
        Variant("ten_boxes", boxes=10),
        Variant("channels_last", channels_last=True),
        Variant("float16", float16=True),
        Variant("one_thread", environment={"OMP_NUM_THREADS": "1"}, slowdown=thread_count()),
        Variant(
            "avx2",
            environment={
                "DETFUSE_CPU_ISA": "avx2",
                "ATEN_CPU_CAPABILITY": "avx2",
                # These caches would give Inductor its code for 512-bit vectors, and wrong results.
                "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
                "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
            },
            slowdown=2,
        ),
    )
}


def cliffs(variant: Variant, result: Result, usual: Result) -> list[str]:
    """Where `result` is behind its target's peer, or out of step with the usual variant's time."""
    if result.seconds is None or usual.seconds is None:
        return []
    found = []
    peer = result.target_peer()
    if peer and result.speed_up(peer) < min(1, result.targets[peer]):
        found.append(f"slower than {peer}")

    # Data that outgrows a cache slows a plain copy by more than its size, and may slow us as much.
    growth = result.seconds / usual.seconds
    copy_growth = variant.scale
    if result.copy_seconds and usual.copy_seconds:
        copy_growth = result.copy_seconds / usual.copy_seconds
    most = max(variant.scale, copy_growth) if variant.scale > 1 else variant.slowdown
    if growth > SLACK * most:
        found.append(f"{growth:.1f} times the usual time")
    if variant.scale < 1 and growth < min(variant.scale, copy_growth) / SLACK:
        found.append(f"the usual size takes {1 / growth:.0f} times as long")
    return found
