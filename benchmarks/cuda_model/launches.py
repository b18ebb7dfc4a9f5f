"""The launches of one call, with what the driver double counts in each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import detfuse as df

from ..workloads import map_arrays
from . import driver_double
from .driver_double import Profile


class Launch(NamedTuple):
    schedule: str
    source: str
    profile: Profile


class Call(NamedTuple):
    launches: list[Launch]
    host_waits: int
    data_bytes: int
    """Of its inputs and outputs."""


def profile_call(function: df.Fused, arguments: Sequence[Any]) -> Call:
    """The arguments' NumPy arrays are first moved to the double."""
    on_device = map_arrays(lambda array: df.asarray(array, device="cuda"), arguments)
    counters = []
    profiles = driver_double.profile(
        lambda: counters.append(driver_double.count(lambda: function(*on_device)))
    )
    plan = function.explain(*on_device)
    sizes = [plan.output_bytes]
    map_arrays(lambda array: sizes.append(array.nbytes), arguments)
    return Call(
        [Launch(k.schedule, k.source, p) for k, p in zip(plan.kernels, profiles, strict=True)],
        counters[0].host_waits,
        sum(sizes),
    )
