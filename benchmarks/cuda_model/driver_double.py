"""The counters of the CUDA driver double. tests/double/control.h describes each field."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

Counters: TypeAlias = Any
Profile: TypeAlias = Any

_HEADER = Path(__file__).parents[2] / "tests" / "double" / "control.h"
_TYPES: dict[str, Any] = {"char": ctypes.c_char, "uint64_t": ctypes.c_uint64}


@functools.cache
def _struct(name: str) -> Any:
    """That struct of control.h. Reading the header keeps the two layouts from drifting apart."""
    body = _HEADER.read_text().partition(f"struct {name} {{")[2].partition("};")[0]
    fields = [
        (field, _TYPES[element] * int(length) if length else _TYPES[element])
        for element, field, length in re.findall(r"^ *(\w+) (\w+)\[?(\d*)\]?;", body, re.MULTILINE)
    ]
    return type(name, (ctypes.Structure,), {"_fields_": fields})


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def is_loaded() -> bool:
    """Whether the CUDA driver is the double, as it is under `./dev emulate`."""
    try:
        return hasattr(driver(), "cudouble_counters")
    except OSError:
        return False


def limit_memory(size: int) -> None:
    """Gives each device that many bytes for allocations; 0 lifts the limit."""
    driver().cudouble_set_memory_limit(ctypes.c_uint64(size))


def count(action: Callable[[], object]) -> Counters:
    """What `action` asks of the driver."""
    driver().cudouble_reset_counters()
    action()
    counters = _struct("CudoubleCounters")()
    driver().cudouble_counters(ctypes.byref(counters))
    return counters


def profile(action: Callable[[], object]) -> list[Profile]:
    """The memory accesses of each launch that `action` makes."""
    driver().cudouble_set_profiling(1)
    try:
        action()
    finally:
        driver().cudouble_set_profiling(0)
    profiles = [_struct("CudoubleProfile")() for _ in range(driver().cudouble_profile_count())]
    for index, result in enumerate(profiles):
        driver().cudouble_profile(ctypes.c_uint64(index), ctypes.byref(result))
    return profiles
