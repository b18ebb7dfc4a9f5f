"""The CUDA driver and NVRTC. Neither is opened until it is needed."""

from __future__ import annotations

import dataclasses
import importlib.util
import os

from . import _core
from ._arrays.dtypes import DeviceLike, device_number

__all__ = ["CompiledKernel", "compile", "device_count", "nvrtc_version", "synchronize"]


@dataclasses.dataclass(frozen=True)
class CompiledKernel:
    """What NVRTC made of a kernel. Shared memory is for a block, and the other counts a thread."""

    cubin: bytes = dataclasses.field(repr=False)
    ptx: str = dataclasses.field(repr=False)
    log: str = dataclasses.field(repr=False)
    registers: int
    local_bytes: int
    spill_bytes: int
    shared_bytes: int


def device_count() -> int:
    """How many CUDA devices can be used: 0 without a driver. It initialises the driver."""
    return _core.cuda_device_count()


def synchronize(device: DeviceLike = "cuda") -> None:
    """`detfuse.synchronize` for one device. The CPU has nothing to wait for."""
    _core.synchronize(device_number(device))


def nvrtc_version() -> str:
    """A version such as "13.0". Raises DeviceError if NVRTC cannot be found."""
    return _core.nvrtc_version()


def compile(source: str, target: str) -> CompiledKernel:
    """Compiles a plan's kernel for `target` ("sm_90") as a real call would. It needs no GPU."""
    return CompiledKernel(*_core.compile_cuda(source, target))


def _add_wheel_folders() -> None:
    """NVIDIA's wheels put NVRTC where the dynamic loader does not look."""
    spec = importlib.util.find_spec("nvidia")
    for root in (spec and spec.submodule_search_locations) or ():
        for package in ("cu13", "cuda_nvrtc"):
            _core.add_nvrtc_search_folder(os.fsencode(os.path.join(root, package, "lib")))


_add_wheel_folders()
