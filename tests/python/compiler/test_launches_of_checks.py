"""On CUDA a check is a few more blocks of another launch, and raises what it would alone."""

import re

import pytest
import torch

import detfuse as df
from benchmarks.cuda_model import driver_double
from benchmarks.workloads import own_pooler, pooler_inputs
from support.oracle import assert_matches, put

LONG = 20_000
"""So many indices are checked in parts."""


def plan_of(function, *arguments):
    return df.explain(function, *arguments, target="sm_90")


def indices(*shape):
    return torch.zeros(shape, dtype=torch.int64)


@df.fuse
def take(x, index):
    return x[index]


@df.fuse
def take_twice(x, first, second):
    """`second` is checked first, and nothing reads most of what it picks."""
    return x[second][:1], x[first]


@df.fuse
def walk(x, starts, steps):
    def total(k):
        return df.reduce(0, steps[k], lambda t: df.load(x, (starts[k] + t,)))

    return df.compute(starts.shape, total, name="walk")


@pytest.mark.parametrize(
    "arguments",
    [
        (torch.zeros(500, 4), indices(100)),
        (torch.zeros(500, 256), indices(10, 10)),
        (torch.zeros(500, 80), (indices(100), indices(100))),
    ],
)
def test_a_checked_subscript_is_one_launch(arguments):
    x, index = arguments
    plan = plan_of(lambda x, *index: x[index], x, *(index if type(index) is tuple else [index]))
    assert (len(plan.kernels), bool(plan.checks)) == (1, True)
    assert "index check" in plan.kernels[0].ops


@pytest.mark.parametrize(("boxes", "launches"), [(10, 1), (1000, 2)])
def test_checking_the_images_of_boxes_adds_no_launch(boxes, launches):
    plan = plan_of(df.ops.roi_align, torch.empty(2, 256, 200, 304), torch.zeros(boxes, 5), 7)
    assert (len(plan.kernels), len(plan.checks)) == (launches, 1)


def test_a_pooler_that_clamps_its_coordinates_checks_only_the_image():
    plan = plan_of(own_pooler, *pooler_inputs(channels=64))
    assert plan.checks == [
        "own_roi_align: index[:, :, :, :] against the elements on axis 0 of list"
    ]
    assert not any(kernel.name.endswith("check") for kernel in plan.kernels)


def test_long_checks_share_one_more_launch():
    plan = plan_of(take_twice, torch.zeros(9), indices(LONG), indices(2 * LONG))
    assert sum(kernel.name.endswith("check") for kernel in plan.kernels) <= 1


@pytest.mark.parametrize("count", [3, 700, LONG])
def test_the_first_op_raises_at_its_lowest_position(device, count):
    x, first, second = torch.arange(9.0), torch.arange(count) % 9, torch.arange(count + 5) % 9
    assert_matches(take_twice(*put(device, (x, first, second))), (x[second][:1], x[first]))
    first[[1, -1]] = 9
    with pytest.raises(df.BoundsError, match=r"index\[1\] is 9"):
        take_twice(*put(device, (x, first, second)))
    second[-2:] = torch.tensor([-10, 77])
    with pytest.raises(df.BoundsError, match=rf"index\[{count + 3}\] is -10"):
        take_twice(*put(device, (x, first, second)))


def test_a_check_is_made_when_its_launch_has_no_other_work(device):
    with pytest.raises(df.BoundsError, match=r"index\[1\] is 4"):
        take(*put(device, (torch.zeros(4, 0), torch.tensor([3, 4]))))
    empty, index = torch.zeros(0, dtype=torch.int64), torch.tensor([3, 4])
    with pytest.raises(df.BoundsError, match=r"index\[0\] is 3"):
        df.scatter_add(*put(device, (empty, 0, index, index)))


@pytest.mark.parametrize("count", [40, 1500])
def test_a_check_with_a_loop_finds_the_lowest_position(device, count):
    x, starts, steps = torch.arange(9.0), torch.arange(count) % 7, torch.full((count,), 3)
    assert_matches(walk(*put(device, (x, starts, steps))), x.unfold(0, 3, 1).sum(1)[starts])
    steps[[count - 9, count - 2]] = 20
    with pytest.raises(df.BoundsError, match=re.escape(f"walk: index[{count - 9}] is 9")):
        walk(*put(device, (x, starts, steps)))


@pytest.mark.double
@pytest.mark.parametrize(("function", "count"), [(take, 4000), (walk, 1500)])
def test_no_thread_makes_a_whole_check(cuda, function, count):
    tables = [indices(count)] * (2 if function is walk else 1)
    arguments = put(cuda, (torch.zeros(9), *tables))
    profiles = driver_double.profile(lambda: function(*arguments))
    assert max(launch.busiest_thread_accesses for launch in profiles) <= 32


def test_sizes_decide_a_check_of_a_loop_s_index(device):
    @df.fuse
    def head(x, like):
        return df.compute(like.shape, lambda i: df.load(x, (i,)), name="head")

    x = torch.arange(5.0)
    assert plan_of(head, x, x[:3]).checks == []
    assert_matches(head(*put(device, (x, x[:3]))), x[:3])
    with pytest.raises(df.BoundsError, match=r"head: index\[3\] is 3"):
        head(*put(device, (x[:3], x)))


def test_a_real_that_is_clamped_past_what_float32_counts_is_still_checked(device):
    @df.fuse
    def nearest(x, at):
        return df.compute(
            at.shape, lambda i: df.load(x, (at[i].clamp(0, x.shape[0] - 1).long(),)), name="nearest"
        )

    x, at = torch.arange(5, dtype=torch.uint8), torch.tensor([-3, 2.7, 1e9, torch.nan])
    assert plan_of(nearest, x, at).checks == []
    assert nearest(*put(device, (x, at))).tolist() == [0, 2, 4, 0]
    with pytest.raises(df.BoundsError, match=rf"index\[2\] is {2**24 + 4}"):
        nearest(*put(device, (torch.zeros(2**24 + 4, dtype=torch.uint8), at)))
