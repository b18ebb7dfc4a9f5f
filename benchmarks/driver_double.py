"""The counters of the CUDA driver double. tests/double/control.h describes each field."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

_COUNT = ctypes.c_uint64
WIDTHS = (1, 2, 4, 8, 16)


class Counters(ctypes.Structure):
    _fields_ = (
        ("launches", _COUNT),
        ("host_waits", _COUNT),
        ("copies", _COUNT),
        ("device_allocations", _COUNT),
        ("pinned_allocations", _COUNT),
        ("module_loads", _COUNT),
        ("live_device_bytes", _COUNT),
        ("live_modules", _COUNT),
    )


class Profile(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 128),
        ("blocks", _COUNT),
        ("threads_per_block", _COUNT),
        ("loads_by_width", _COUNT * len(WIDTHS)),
        ("stores_by_width", _COUNT * len(WIDTHS)),
        ("load_sectors", _COUNT),
        ("store_sectors", _COUNT),
        ("ideal_load_sectors", _COUNT),
        ("ideal_store_sectors", _COUNT),
        ("distinct_load_sectors", _COUNT),
        ("distinct_store_sectors", _COUNT),
        ("accesses", _COUNT),
        ("busiest_thread_accesses", _COUNT),
    )


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def is_loaded() -> bool:
    """Whether the CUDA driver is the double, as it is under `./dev emulate`."""
    try:
        return hasattr(driver(), "cudouble_counters")
    except OSError:
        return False


def count(action: Callable[[], object]) -> Counters:
    """What `action` asks of the driver."""
    driver().cudouble_reset_counters()
    action()
    counters = Counters()
    driver().cudouble_counters(ctypes.byref(counters))
    return counters


def profile(action: Callable[[], object]) -> list[Profile]:
    """The memory accesses of each launch that `action` makes."""
    driver().cudouble_set_profiling(1)
    try:
        action()
    finally:
        driver().cudouble_set_profiling(0)
    profiles = [Profile() for _ in range(driver().cudouble_profile_count())]
    for index, result in enumerate(profiles):
        driver().cudouble_profile(_COUNT(index), ctypes.byref(result))
    return profiles
