"""How many instructions the warps of a launch issue on an H100.

Instructions are counted in the SASS for sm_90, which NVIDIA's nvdisasm prints with the source line
of each. The driver double says how often a warp enters each pair of braces in that source. Every
basic block is taken to run as often as the median of its instructions' lines. So that each line has
one place in the SASS, no loop over data is unrolled, which overstates the cost of short loops. The
slow paths of division and square root are taken never to run.
"""

from __future__ import annotations

import ctypes
import importlib.util
import math
import re
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import detfuse as df

from .driver_double import Profile

TARGET = "sm_90"
WARP = 32


def find_nvdisasm() -> Path | None:
    """The one in the wheel nvidia-cuda-nvdisasm, if that is installed."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or ()
    return next((path for root in roots for path in Path(root).glob("cu*/bin/nvdisasm")), None)


def _cubin_with_lines(source: str) -> bytes:
    nvrtc = ctypes.CDLL(f"libnvrtc.so.{df.cuda.nvrtc_version().partition('.')[0]}")
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        words = f"--std=c++17 --fmad=false -lineinfo -arch={TARGET}".encode().split()
        # NVRTC's own cache would call parts of the driver that the double does not have.
        if tuple(map(int, df.cuda.nvrtc_version().split("."))) >= (12, 9):
            words.append(b"--no-cache")
        options = (ctypes.c_char_p * len(words))(*words)
        if nvrtc.nvrtcCompileProgram(program, len(options), options) != 0:
            raise RuntimeError("NVRTC could not compile a kernel with line numbers")
        nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
        cubin = ctypes.create_string_buffer(size.value)
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return cubin.raw
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def _disassemble(source: str, nvdisasm: Path) -> str:
    rolled = re.sub(r"(?m)^( +)(?=for \(\w+ n\d+ )", r'\1_Pragma("unroll 1") ', source)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(_cubin_with_lines(re.sub(r"(?m)^ *#pragma unroll 1$", "", rolled)))
        file.flush()
        command = [str(nvdisasm), "--print-code", "--print-line-info-inline", file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def runs_by_line(source: str, profile: Profile) -> dict[int, int]:
    """How often a warp runs each line. A helper's lines outside any braces of its own have none."""
    warps = profile.blocks * math.ceil(profile.threads_per_block / WARP)
    runs: dict[int, int] = {}
    around: list[int | None] = [None]
    for number, text in enumerate(map(str.strip, source.splitlines()), 1):
        if "__global__" in text:
            around = [warps]
        if text.startswith("}") and len(around) > 1:
            around.pop()
        if around[-1] is not None:
            runs[number] = around[-1]
        if re.fullmatch(r"(if|for|else|} else)( .*)? {", text):
            around.append(profile.warp_entries[number])
            if text.startswith("for"):
                runs[number] = profile.warp_entries[number]
    return runs


def _basic_blocks(sass: str) -> Iterator[list[list[int]]]:
    """For each instruction of each block, its line and those of the calls that it is inlined in."""
    block: list[list[int]] = []
    lines: list[int] = []
    marks: list[int] = []
    # The subroutines follow the kernel, each with a label that starts with a dollar.
    for text in sass.partition("\n$")[0].splitlines():
        instruction = re.match(r"\s*/\*[0-9a-f]+\*/\s*(?:@\S+\s+)?(\w+)", text)
        if "//##" in text:
            marks += map(int, re.findall(r'kernel\.cu", line (\d+)', text))
        elif instruction and instruction[1] != "NOP":
            lines, marks = marks or lines, []
            block.append(lines)
        if text.startswith(".L") or (instruction and instruction[1] in ("BRA", "EXIT", "CALL")):
            if block and not (instruction and instruction[1] == "CALL"):
                yield block
            block = []


def issued_instructions(source: str, profile: Profile, nvdisasm: Path) -> int:
    """The warp instructions of one launch."""
    runs = runs_by_line(source, profile)
    total = 0
    for block in _basic_blocks(_disassemble(source, nvdisasm)):
        known = [[runs[line] for line in lines if line in runs] for lines in block]
        total += len(block) * statistics.median_low([min(each) for each in known if each] or [0])
    return total
