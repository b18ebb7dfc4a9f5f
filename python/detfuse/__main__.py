"""`python -m detfuse`: what it finds on this machine, the kernel cache and the CMake package."""

from __future__ import annotations

import argparse
import dataclasses
import importlib.metadata
import platform
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import _core
from ._core import NEWEST_CUDA, format_bytes
from ._drawing import HOW_TO_INSTALL
from .errors import DeviceError, Error

_LIBRARIES = ("numpy", "torch", "torchvision", "jax")
_VECTOR_FEATURES = ("sse2", "sse4.2", "avx", "fma", "f16c", "neon", "sve")
"""How the names of those that are shown begin."""


@dataclasses.dataclass(frozen=True)
class _Finding:
    topic: str
    text: str
    advice: str = ""


def _software() -> Iterator[_Finding]:
    yield _Finding("detfuse", f"{_core.__version__}, in {Path(__file__).parent}")
    found = [
        f"{name} {distribution.version}"
        for name in _LIBRARIES
        for distribution in list(importlib.metadata.distributions(name=name))[:1]
    ]
    yield _Finding("Python", ", ".join([platform.python_version(), *found]))


def _cpu() -> Iterator[_Finding]:
    name, features, llvm, vector_bytes, threads = _core.cpu_info()
    vector = sorted(x for x in features if x.startswith(_VECTOR_FEATURES))
    yield _Finding("CPU", f"{name}, with {' '.join(vector)}")
    plural = "" if threads == 1 else "s"
    yield _Finding("", f"{8 * vector_bytes}-bit vectors on {threads} thread{plural}, LLVM {llvm}")


def _cuda() -> Iterator[_Finding]:
    try:
        major, minor, devices = _core.driver_info()
    except DeviceError as error:
        advice = "For a GPU, install NVIDIA's driver, 525 or newer. The CPU needs none."
        yield _Finding("Driver", str(error), advice)
        major, devices = NEWEST_CUDA, []
    else:
        yield _Finding("Driver", f"for CUDA {major}.{minor}")
    for index, (name, sm, size) in enumerate(devices):
        yield _Finding(f"cuda:{index}", f"{name}, sm_{sm}, {format_bytes(size)}")
    yield _nvrtc(major, [sm for _, sm, _ in devices])


def _nvrtc(driver_major: int, needed: Sequence[int]) -> _Finding:
    try:
        version, file, architectures = _core.nvrtc_info(driver_major, min(needed, default=0))
    except DeviceError as error:
        extra = f"cu{min(driver_major, NEWEST_CUDA)}"
        return _Finding(
            "NVRTC", str(error), f"For a GPU, install detfuse with its extra [{extra}]."
        )
    oldest, newest = architectures[0], architectures[-1]
    advice = ""
    if min(needed, default=oldest) < oldest:
        advice = f"It cannot compile for sm_{min(needed)}. Run pip install nvidia-cuda-nvrtc-cu12."
    return _Finding("NVRTC", f"{version}, for sm_{oldest} to sm_{newest}, in {file}", advice)


def _graphviz() -> _Finding:
    if program := shutil.which("dot"):
        return _Finding("Graphviz", program)
    return _Finding("Graphviz", "not found", f"To draw plans, run {HOW_TO_INSTALL}.")


def _cache() -> _Finding:
    folder, limit, entries, size = _core.disk_cache_info()
    held = f"{entries} kernel{'' if entries == 1 else 's'} in {folder}: {format_bytes(size)}"
    if limit == 0:
        return _Finding("Cache", f"off; {held}" if entries else "off")
    return _Finding("Cache", f"{held} of at most {format_bytes(limit)}")


def _show(*findings: _Finding) -> None:
    for finding in findings:
        print(f"{finding.topic:<10}{finding.text}")
        if finding.advice:
            print(f"{'':<10}{finding.advice}")


def _clear_cache() -> None:
    folder, _, before, size = _core.disk_cache_info()
    _core.clear_disk_cache()
    _, _, left, left_size = _core.disk_cache_info()
    freed = format_bytes(max(size - left_size, 0))
    print(f"Removed {max(before - left, 0)} of {before} kernels: {freed}")
    if left:
        sys.exit(f"detfuse: {left} are left in {folder}: is it read-only, or being written to?")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m detfuse",
        description="Reports the CPU, the CUDA driver, the GPUs and NVRTC that detfuse finds.",
    )
    parser.add_argument(
        "--cmake-dir", action="store_true", help="print detfuse_DIR, for CMake's find_package"
    )
    cache = parser.add_subparsers(dest="command").add_parser("cache", help="show the kernel cache")
    cache.add_argument("--clear", action="store_true", help="remove its kernels")
    arguments = parser.parse_args()
    try:
        if arguments.cmake_dir:
            print(Path(_core.__file__).parent / "lib/cmake/detfuse")
        elif arguments.command is None:
            _show(*_software(), *_cpu(), *_cuda(), _graphviz(), _cache())
        elif arguments.clear:
            _clear_cache()
        else:
            _show(_cache())
    except Error as error:
        sys.exit(f"detfuse: {error}")


if __name__ == "__main__":
    main()
