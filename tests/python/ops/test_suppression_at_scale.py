"""Suppression of enough items that it skips pairs: by a grid on the CPU, and by groups on CUDA."""

import math

import numpy as np
import pytest
import torch
import torchvision

import detfuse as df
from benchmarks.workloads import nms_inputs, random_boxes
from support.oracle import assert_matches, put, run_python


def scattered(rng, count):
    corners = rng.random((count, 2)) * 15 * math.sqrt(count)
    return np.hstack([corners, corners + rng.uniform(8, 40, (count, 2))])


def with_giants(rng, count):
    boxes = scattered(rng, count)
    boxes[::37, 2:] += rng.uniform(0, 900, boxes[::37, 2:].shape)
    return boxes


def with_strays(rng, count):
    """Some are very far away, inverted, or empty."""
    boxes = scattered(rng, count)
    boxes[::16] *= 1e12
    boxes[1::50] = boxes[1::50, ::-1]
    boxes[2::50, 2] = boxes[2::50, 0]
    return boxes


def with_padding(rng, count):
    """Half are points, on the other boxes or at the origin."""
    boxes = scattered(rng, count)
    boxes[::2, 2:] = boxes[::2, :2]
    boxes[::4] = 0
    return boxes


def with_outliers(rng, count):
    """A few of every scale, in pairs that conflict."""
    boxes = scattered(rng, count)
    boxes[::200] *= 10 ** rng.uniform(1, 15, boxes[::200, :1].shape)
    boxes[100::400, 2:] *= 1e6
    boxes[1::100] = boxes[:-1:100]
    return boxes


SCENES = {
    "crowds": lambda _, count: nms_inputs(count, 400)[0],
    "all sizes": random_boxes,
    "scattered": scattered,
    "giants": with_giants,
    "strays": with_strays,
    "padding": with_padding,
    "only padding": lambda _, count: np.zeros((count, 4)),
    "outliers": with_outliers,
    "one column": lambda rng, count: scattered(rng, count) * [0, 20, 0, 20] + [0, 0, 9, 0],
    "shifted": lambda rng, count: random_boxes(rng, count) + rng.integers(0, 9, (count, 1)) * 7680,
}


def greedy(conflicts, allowed):
    """`conflicts(i)` gives a bool for each item."""
    alive, kept = allowed.copy(), []
    for i in range(len(alive)):
        if alive[i]:
            kept.append(i)
            alive &= ~conflicts(i)
    return kept


@pytest.mark.parametrize("scene", SCENES)
def test_nms_in_a_grid_is_torchvision_s(scene):
    rng = np.random.default_rng(0)
    boxes = torch.from_numpy(SCENES[scene](rng, 3001)).float()
    scores = torch.from_numpy(rng.permutation(len(boxes))).float()
    labels = torch.from_numpy(rng.integers(-2, 3, len(boxes))) << 40
    for threshold in (0.0, 0.25, 0.625):
        expected = torchvision.ops.nms(boxes, scores, threshold)
        assert_matches(df.ops.nms(boxes, scores, threshold), expected)
        assert_matches(df.ops.nms(boxes, scores, threshold, 1000), expected[:1000])
        expected = torchvision.ops.boxes._batched_nms_vanilla(boxes, scores, labels, threshold)
        assert_matches(df.ops.batched_nms(boxes, scores, labels, threshold), expected)


def test_below_a_threshold_of_0_boxes_conflict_from_any_distance(device):
    boxes = torch.from_numpy(scattered(np.random.default_rng(0), 1200)).float()
    boxes[400::2] = 0
    arguments = put(device, (boxes, -torch.arange(1200.0), torch.arange(1200) % 300))
    assert df.ops.batched_nms(*arguments, -0.1).tolist() == list(range(300))


def test_rotated_nms_follows_the_table_of_ious(device):
    rng = np.random.default_rng(0)
    fields = rng.uniform(0, 500, (1200, 2)), np.exp(rng.uniform(1, 5, (1200, 2)))
    boxes = np.hstack([*fields, rng.uniform(-180, 180, (1200, 1))]).astype(np.float32)
    boxes[::9, 2] = boxes[::12] = 0
    boxes[::17, 3] *= -1
    ious = np.asarray(df.ops.box_iou_rotated(boxes, boxes))
    arguments = put(device, (torch.from_numpy(boxes), -torch.arange(1200.0)))
    for threshold in (-0.1, 0.0, 0.375):
        expected = greedy(lambda i: ious[i] > threshold, np.ones(1200, bool))  # noqa: B023
        assert df.ops.nms_rotated(*arguments, threshold).tolist() == expected


def test_many_boxes_are_sorted_into_groups_on_cuda(cuda):
    boxes, scores = map(torch.from_numpy, nms_inputs(16_400))
    labels = torch.from_numpy(np.random.default_rng(0).integers(0, 300, len(boxes)))
    labels[::9] = 7
    arguments = *put(cuda, (boxes, scores, labels)), 0.5
    assert "group" in str(df.explain(df.ops.batched_nms, *arguments))
    assert "group" not in str(df.explain(df.ops.batched_nms, *arguments, 100))
    expected = torchvision.ops.boxes._batched_nms_vanilla(boxes, scores, labels, 0.5)
    assert_matches(df.ops.batched_nms(*arguments), expected)


TWO_CROWDS = """
    import numpy as np
    import detfuse as df
    from benchmarks.cuda_model import driver_double

    def show_kept(suppress, count, *labels):
        boxes = np.float32([[0, 0, 9, 9], [20, 0, 29, 9]]).repeat(count // 2, 0)
        scores = -np.arange(count, dtype=np.float32)
        arrays = [df.asarray(x, device="cuda") for x in (boxes, scores, *labels)]
        print(*suppress(*arrays, 0.5).tolist())

    def show_loads(suppress, count, *labels):
        launches = driver_double.profile(lambda: show_kept(suppress, count, *labels))
        print(sum(sum(p.loads_by_width) for p in launches if b"suppress" in p.name) // count)

    show_loads(df.ops.nms, 8000)
    show_loads(df.ops.batched_nms, 16_400, np.zeros(16_400, np.int64))
    # Each group is as long as a warp may search.
    show_kept(df.ops.batched_nms, 16_400, np.arange(16_400) // 2048)
"""


@pytest.mark.double
def test_a_crowd_does_not_look_through_the_dropped_boxes_of_another(monkeypatch):
    monkeypatch.setenv("CUDOUBLE_MULTIPROCESSORS", "1")
    lines = [list(map(int, line.split())) for line in run_python(TWO_CROWDS).splitlines()]
    kept, [loads], kept_by_class, [loads_by_class], kept_in_groups = lines
    assert (kept, kept_by_class) == ([0, 4000], [0, 8200])
    assert max(loads, loads_by_class) < 500
    assert kept_in_groups == sorted([*range(0, 16_400, 2048), 8200])


def same_key(xp, a, b, bound):
    return (xp.floor(a(0) * bound * 9) == xp.floor(b(0) * bound * 9)) & (a(2) < b(2))


def within_a_circle(xp, a, b, bound):
    return xp.sqrt((a(0) - b(0)) * (a(0) - b(0)) + (a(1) - b(1)) * (a(1) - b(1))) <= bound


def overlapping_spans(xp, a, b, bound):
    shared = xp.minimum(a(0) + a(2), b(0) + b(2)) - xp.maximum(a(0), b(0))
    return xp.maximum(shared, 0) / (a(2) + b(2)) > bound - 0.8


@pytest.mark.parametrize("conflict", [same_key, within_a_circle, overlapping_spans])
def test_a_user_s_test_gets_a_grid_too(conflict):
    @df.fuse
    def kept(items, allowed, bound):
        def of_pair(row, i, j):
            return conflict(df, lambda k: items[row, i, k], lambda k: items[row, j, k], bound)

        return df.batched_suppress(*allowed.shape, of_pair, allowed).positions

    rng = np.random.default_rng(0)
    items = (rng.uniform(-40, 40, (2, 2500, 3)) * [1, 1, 0.002] + [0, 0, 0.1]).astype(np.float32)
    odd = rng.random(items.shape) < 0.01
    items[odd] = rng.choice([math.nan, math.inf, -math.inf, 0.0, -0.0, 1e30], odd.sum())
    allowed = rng.random((2, 2500)) < 0.9
    assert "grid" in str(kept.explain(items, allowed, 1.0))
    for bound in (1.0, 1.25, 0.5):
        found = np.asarray(kept(items, allowed, bound))
        for rows, mask, own in zip(items, allowed, found, strict=True):

            def conflicts(i, rows=rows, bound=bound):
                return conflict(np, rows[i].__getitem__, rows.T.__getitem__, bound)

            with np.errstate(all="ignore"):
                assert own[own >= 0].tolist() == greedy(conflicts, mask)
