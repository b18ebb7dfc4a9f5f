"""The model that counts a CUDA kernel's instructions."""

import numpy as np
import pytest

import detfuse as df
from benchmarks.cuda_model import driver_double, gpu_model


@pytest.mark.double
def test_the_model_knows_how_often_a_warp_runs_each_line():
    fused = df.fuse(lambda x: x + 1)
    x = df.asarray(np.zeros(300 * 4 + 3, np.float32), device="cuda")
    (profile,) = driver_double.profile(lambda: fused(x))
    source = fused.explain(x).kernels[0].source
    lines = source.splitlines()
    runs = gpu_model.runs_by_line(source, profile)

    def runs_of(text):
        return runs[max(n for n, line in enumerate(lines, 1) if text in line)]

    # Two blocks of 8 warps. Ten warps have whole runs, and one thread has the last three elements.
    assert [runs_of(text) for text in ("blockIdx.x", "store_words<", "for (int n")] == [16, 10, 3]


@pytest.mark.parametrize(
    ("registers", "shared_bytes", "threads", "warps"),
    [(32, 0, 256, 64), (65, 0, 256, 24), (32, 33_280, 64, 12), (16, 0, 32, 32)],
)
def test_occupancy_is_limited_by_registers_shared_memory_or_blocks(
    registers, shared_bytes, threads, warps
):
    kernel = df.cuda.CompiledKernel(b"", "", "", registers, 0, 0, shared_bytes)
    assert gpu_model.occupancy(kernel, threads) == warps / 64
