"""The model that estimates a CUDA kernel's time."""

import numpy as np
import pytest

import detfuse as df
from benchmarks.cuda_model import driver_double, fitting, h100, sass
from benchmarks.cuda_model.launches import profile_call


@pytest.mark.double
def test_the_model_knows_how_often_a_warp_runs_each_line():
    fused = df.fuse(lambda x: x + 1)
    x = df.asarray(np.zeros(300 * 4 + 3, np.float32), device="cuda")
    (profile,) = driver_double.profile(lambda: fused(x))
    source = fused.explain(x).kernels[0].source
    lines = source.splitlines()
    runs = sass.runs_by_line(source, profile)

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
    assert h100.resident_blocks(kernel, threads) * threads // 32 == warps


@pytest.mark.double
def test_the_double_finds_the_slowest_block():
    def sums(x, lengths):
        return df.compute(lengths.shape, lambda i: df.reduce(0, lengths[i], lambda j: x[j], "sum"))

    def busiest_over_mean(lengths):
        call = profile_call(df.fuse(sums), (np.ones(3000, np.float32), lengths))
        profile = max((launch.profile for launch in call.launches), key=lambda p: p.steps)
        assert profile.busiest_warp_steps <= profile.busiest_block_steps <= profile.steps
        return profile.busiest_block_steps * profile.blocks / profile.steps

    lengths = np.full(4096, 3)
    assert busiest_over_mean(lengths) < 2
    lengths[7] = 3000
    assert busiest_over_mean(lengths) > 4


def test_a_fit_finds_the_costs_that_made_the_times():
    rng, costs = np.random.default_rng(0), h100.Costs(2, 1.4, 1200, 0.8, 7, 90, 50)

    def kernel():
        blocks, *per_block = np.exp(rng.uniform(0, [10, 9, 6, 8, 7, 3]))
        counts = h100.Counts(
            blocks, 8, rng.integers(1, 9), *blocks * np.array(per_block),
            1 / blocks, 1 / blocks / 8, rng.uniform(0, 1e8),
        )  # fmt: skip
        return fitting.Timing("", "", 2 * h100.microseconds(counts, costs), [counts, counts])

    assert fitting.fit([kernel() for _ in range(300)]) == pytest.approx(costs, rel=0.01)
