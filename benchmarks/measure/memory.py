"""The peak memory of a call, measured in one way for detfuse and for PyTorch."""

from __future__ import annotations

import ctypes
import gc
import re
from collections.abc import Callable
from pathlib import Path

import detfuse as df


def _peak_resident_bytes() -> int:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024


def peak_bytes(call: Callable[[], object], device: str) -> int:
    """How far a call raises the process's resident memory, or PyTorch's GPU memory in use.

    Its results count and its arguments do not. On a GPU, the arguments must be PyTorch's tensors.
    """
    if device == "cpu":
        gc.collect(1)
        df.empty_cache()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        peak = _peak_resident_bytes
    else:
        import torch

        torch.cuda.reset_peak_memory_stats()
        peak = torch.cuda.max_memory_allocated
    before = peak()
    call()
    return peak() - before
