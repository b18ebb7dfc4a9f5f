"""Counters, and the caching allocator's controls."""

from __future__ import annotations

from typing import NamedTuple

from . import _core
from ._arrays.dtypes import DeviceLike, device_number
from .errors import ArgumentError

__all__ = [
    "MemoryStats", "Stats", "empty_cache", "memory_stats", "reset_peak_memory", "set_cache_limit",
    "stats",
]  # fmt: skip


class Stats(NamedTuple):
    """What this process has done so far."""

    compilations: int
    """The variants of pipelines for which a kernel had to be compiled, not loaded from a cache."""
    calls: int
    launches: int


class MemoryStats(NamedTuple):
    """The state of one device's allocator."""

    bytes_in_use: int
    """Held by live results and running calls."""
    peak_bytes_in_use: int
    bytes_cached: int
    """Free, and kept for reuse."""
    cache_limit: int
    allocations: int
    cache_hits: int


def stats() -> Stats:
    """Counts for this process."""
    return Stats(*_core.stats())


def memory_stats(device: DeviceLike = "cpu") -> MemoryStats:
    """The state of that device's allocator, from which results and scratch memory come."""
    return MemoryStats(*_core.memory_stats(device_number(device)))


def reset_peak_memory(device: DeviceLike = "cpu") -> None:
    """Sets `peak_bytes_in_use` to what is in use now."""
    _core.reset_peak_memory(device_number(device))


def set_cache_limit(size: int, device: DeviceLike = "cpu") -> None:
    """Sets how many free bytes that device's allocator may keep for reuse.

    Over the limit, the blocks that have been unused for longest go first. On CUDA they go at the
    next allocation that misses the cache, after a wait for the device.
    """
    if size < 0:
        raise ArgumentError(f"set_cache_limit: the size cannot be negative, got {size}")
    _core.set_cache_limit(size, device_number(device))


def empty_cache() -> None:
    """Gives the cached memory of every device in use back to the system."""
    _core.empty_cache()
