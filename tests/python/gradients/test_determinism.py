"""Gradients have the same bits from run to run, at any thread count and in any order of blocks."""

import ctypes
import os
import sys

import numpy as np

import detfuse as df
from benchmarks.cuda_model import driver_double
from benchmarks.workloads import map_arrays, own_pooler, pooler, training_inputs
from support.oracle import run_python


@df.fuse
def gradients(features, boxes, weights, rows, grid):
    """Many terms meet in each element: through footprints, through a sort, and in a long sum."""
    levels = list(features)
    table = levels[0][0].flatten(1).permute(1, 0)
    outputs = [pooler(levels, boxes), own_pooler(levels, boxes)]
    others = [table[rows].sin(), df.grid_sample(levels[1], grid), levels[2] * levels[3][0, 0, 0, 0]]
    return df.grad(outputs, levels, [weights, weights]) + df.grad(others, levels)


def gradient_bytes(device, boxes):
    rng = np.random.default_rng(2)
    rows, grid = rng.integers(0, 5, 20 * boxes), rng.uniform(-1, 1, (2, boxes, 9, 2)).astype("f4")
    arguments = *training_inputs(boxes, 9, image_size=(256, 320)), rows, grid
    results = gradients(*map_arrays(lambda array: df.asarray(array, device=device), arguments))
    assert all(np.count_nonzero(result.numpy()) for result in results[:2])
    return b"".join(result.numpy().tobytes() for result in results)


def test_threads_and_registers_do_not_change_a_gradient(monkeypatch):
    script = """
        import hashlib, test_determinism
        for _ in range(3):
            print(hashlib.sha256(test_determinism.gradient_bytes("cpu", 600)).hexdigest())
    """
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    printed = set()
    for threads, isa in [("1", ""), ("2", ""), ("7", ""), ("2", "avx2")]:
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        monkeypatch.setenv("DETFUSE_CPU_ISA", isa)
        printed |= set(run_python(script).split())
    assert len(printed) == 1


def test_runs_on_cuda_and_the_double_s_shuffled_orders_do_not_change_a_gradient(cuda):
    results = set()
    for seed in range(3):
        if driver_double.is_loaded():
            driver_double.driver().cudouble_set_seed(ctypes.c_uint64(seed))
        results.add(gradient_bytes(cuda, 40))
    assert len(results) == 1
