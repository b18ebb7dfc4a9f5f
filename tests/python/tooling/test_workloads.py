"""The benchmark workloads: their results, their plans and their CUDA schedules."""

import numpy as np
import pytest
import torch

import detfuse as df
from benchmarks import peers
from benchmarks.cuda_model import driver_double, schedule_checks
from benchmarks.cuda_model.launches import profile_call
from benchmarks.inputs.scenes import random_boxes
from benchmarks.small_runs import SMALL_SIZES
from benchmarks.workloads import WORKLOADS, map_arrays
from support.oracle import assert_matches, peak_bytes, put, randn, to_torch

# The driver double is slow on large inputs. These smaller ones face the same limits.
PROFILED = {
    "pooler": {"boxes": 150, "image_size": (288, 416)},
    "own_pooler": {"boxes": 150, "image_size": (288, 416)},
    "proposals": {"height": 100, "width": 228},
    "pillars": {"copies": 2},
    "voxelize": {"copies": 2},
}
TARGETS = ["cpu", "sm_90"]


def assert_agrees_with_peer(name, device, **sizes):
    if name in peers.LACKING:
        pytest.skip("this torchvision has no IoU of rotated boxes")
    arguments = map_arrays(torch.from_numpy, WORKLOADS[name].inputs(**sizes))
    expected = peers.reference(name, "cpu")(*arguments)
    result = WORKLOADS[name].function(*put(device, arguments))
    peers.assert_agrees(name, to_torch(result), expected)


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_small_workload_agrees_with_its_peer(device, name):
    assert_agrees_with_peer(name, device, **SMALL_SIZES[name])


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_full_size_workload_agrees_with_its_peer(name, request):
    if name.startswith("own_"):
        request.getfixturevalue("thorough")
    assert_agrees_with_peer(name, "cpu")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["preprocess", "assign"])
def test_no_full_size_intermediate_is_stored_and_no_bound_is_checked(name, target):
    plan = WORKLOADS[name].function.explain(*WORKLOADS[name].inputs(), target=target)
    assert plan.scratch_bytes < plan.output_bytes / 20
    assert plan.checks == []


@pytest.mark.parametrize("target", TARGETS)
def test_the_best_overlap_of_many_boxes_needs_no_matrix(target):
    few, many = np.zeros((200, 4), "f4"), np.zeros((200_000, 4), "f4")
    for dim in (0, 1):
        best = df.fuse(lambda a, b, dim: df.ops.box_iou(a, b).max(dim))
        assert best.explain(few, many, dim, target=target).scratch_bytes <= many.nbytes


def test_7000_adaptive_boxes_need_no_more_than_their_output_and_twice_their_input():
    x = randn(1, 256, 200, 304)
    rois = torch.from_numpy(np.pad(random_boxes(np.random.default_rng(0), 7000), ((0, 0), (1, 0))))
    arguments = x, rois, 7, 0.25, -1, True
    for target in TARGETS:
        assert df.explain(df.ops.roi_align, *arguments, target=target).scratch_bytes <= 2 * x.nbytes

    result, peak = peak_bytes("cpu", lambda: df.ops.roi_align(*arguments))
    assert peak <= result.nbytes + 2 * x.nbytes
    expected = peers.torchvision.ops.roi_align(x, rois[::100], *arguments[2:])
    assert_matches(result[::100], expected, 1e-4)


@pytest.mark.double
def test_box_lists_need_no_host_wait_where_image_indices_need_one(cuda):
    x, rois = put(cuda, (randn(2, 3, 8, 8), torch.zeros(3, 5)))
    for boxes, waits in [(put(cuda, [torch.ones(2, 4), torch.ones(1, 4)]), 0), (rois, 1)]:
        counters = driver_double.count(lambda boxes=boxes: df.ops.roi_align(x, boxes, 3, 0.25))
        assert counters.launches > 0
        assert counters.host_waits == waits


@pytest.fixture
def optimised(monkeypatch):
    monkeypatch.delenv("CUDOUBLE_NVRTC_OPTION", raising=False)


@pytest.mark.parametrize("target", schedule_checks.TARGETS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_kernels_compile_with_no_spills_or_inner_divisions(name, target, optimised, request):
    if target != "sm_90" and name not in ("pooler", "preprocess", "nms"):
        request.getfixturevalue("thorough")
    checks = schedule_checks.compiler_checks(name, WORKLOADS[name].inputs(), [target])
    assert [check for check in checks if not check.passed] == []


@pytest.mark.double
@pytest.mark.parametrize("name", WORKLOADS)
def test_cuda_schedules_are_coalesced_wide_and_balanced(name, request):
    if name in ("own_pooler", "own_train", "rotated_align", "rotated_iou"):
        request.getfixturevalue("thorough")
    sizes = PROFILED.get(name, WORKLOADS[name].profiled_sizes)
    call = profile_call(WORKLOADS[name].function, WORKLOADS[name].inputs(**sizes))
    checks = schedule_checks.access_checks(name, call)
    assert [check for check in checks if not check.passed] == []


@pytest.mark.parametrize(
    ("index", "found"), [("i / n", True), ("i / 7", False), ("j / n + i", False)]
)
def test_the_division_check_sees_only_run_time_divisors_in_inner_loops(index, found, optimised):
    source = f"""
        extern "C" __global__ void planted(volatile int* x, int n, int m) {{
          for (int j = 0; j < m; ++j) for (int i = 0; i < x[0]; ++i) x[{index}] = i;
        }}
    """
    ptx = df.cuda.compile(source, "sm_90").ptx
    assert (schedule_checks.divisions_in_inner_loops(ptx) > 0) == found
