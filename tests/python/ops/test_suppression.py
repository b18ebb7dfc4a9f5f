"""NMS of boxes and of lanes, and the user's own."""

import math

import numpy as np
import pytest
import torch
import torchvision

import detfuse as df
from benchmarks.workloads import nms_inputs
from support.oracle import assert_matches, check, distinct, peak_bytes, put, randint, to_torch


def crowd(boxes, objects=20):
    return tuple(map(torch.from_numpy, nms_inputs(boxes, objects)))


def nms_by_class(boxes, scores, labels, threshold):
    """torchvision's `nms` on each class, at the threshold as a float32."""
    kept = torch.zeros(len(boxes), dtype=torch.bool)
    for label in labels.unique():
        (rows,) = torch.where(labels == label)
        kept[rows[torchvision.ops.nms(boxes[rows], scores[rows], np.float32(threshold).item())]] = 1
    order = scores.argsort(descending=True, stable=True)
    return order[kept[order]]


@pytest.mark.parametrize(("count", "threshold"), [(1500, 0.3), (700, 0.7), (1, 0.5), (0, 0.5)])
def test_kept_indices_are_torchvision_s(device, count, threshold):
    boxes, scores = crowd(count)
    scores, labels = scores.round(decimals=2), randint(-1, 3, count)
    arguments = put(device, (boxes, scores))
    expected = nms_by_class(boxes, scores, labels * 0, threshold)
    assert_matches(df.ops.nms(*arguments, threshold), expected)
    assert_matches(
        df.ops.batched_nms(*arguments, put(device, labels), threshold),
        nms_by_class(boxes, scores, labels, threshold),
    )


def test_other_layouts_and_types_keep_the_same_boxes():
    boxes, scores = crowd(300)
    boxes = boxes.round()
    expected = torchvision.ops.nms(boxes, scores, 0.5)
    for other in (boxes.T.contiguous().T, boxes.half(), boxes.double(), boxes.int()):
        assert_matches(df.ops.nms(other, scores, 0.5), expected)
    assert_matches(df.ops.nms(boxes, scores, 0.5, max_output=7), expected[:7])


def test_an_overlap_equal_to_the_threshold_is_kept(device):
    boxes, scores = torch.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1]]), torch.tensor([0.9, 0.8])
    assert df.ops.nms(*put(device, (boxes, scores)), 0.3).tolist() == [0, 1]


def test_a_box_or_score_that_is_no_number_affects_no_other(device):
    boxes, scores = crowd(200)
    expected = torchvision.ops.nms(boxes[3:], scores[3:], 0.5) + 3
    scores[:3], boxes[1, 2], boxes[2, 0] = torch.tensor([math.nan, 2, 2]), math.nan, -math.inf
    assert_matches(df.ops.nms(*put(device, (boxes, scores)), 0.5), expected)


def test_classes_are_compared_and_never_added_to_coordinates(device):
    boxes = torch.tensor([[0.0, 0, 10, 10], [-11, -11, -1, -1]])
    arguments = put(device, (boxes, torch.tensor([0.9, 0.8]), torch.tensor([0, 1])))
    assert df.ops.batched_nms(*arguments, 0.5).tolist() == [0, 1]


def test_nms_of_400_000_boxes_takes_linear_memory():
    boxes, scores = torch.tensor([0.0, 0, 9, 9]).repeat(400_000, 1), distinct(400_000)
    kept, peak = peak_bytes("cpu", lambda: df.ops.nms(boxes, scores, 0.5))
    assert kept.tolist() == [scores.argmax()]
    plan = df.explain(df.ops.nms, boxes, scores, 0.5, target="sm_90")
    assert max(peak, plan.scratch_bytes + plan.output_bytes) <= 100 * len(boxes)


def test_a_mask_feeds_nms_and_nms_feeds_a_gather(device):
    def body(xp, boxes, scores):
        likely = scores > 0.6
        boxes = xp.ops.clip_boxes_to_image(boxes[likely], (700, 1000))
        return boxes[xp.ops.nms(boxes, scores[likely], 0.5)[:15]]

    check(device, body, *crowd(600, 40))


@pytest.mark.parametrize("threshold", [0.9, 2.0], ids=["some", "none"])
def test_detect_nms_agrees_with_torchvision(device, threshold):
    boxes, scores = crowd(600)[0].view(2, 300, 4), distinct(2, 300, 5)
    scores[1] *= 0.91
    result = df.ops.detect_nms(*put(device, (boxes, scores)), threshold, 0.5, 100, 30)
    for image in range(2):
        best, pairs = scores[image].flatten().topk(100)
        best, pairs = best[best > threshold], pairs[best > threshold]
        found, labels = boxes[image, pairs // 5], pairs % 5
        kept = nms_by_class(found, best, labels, 0.5)[:30]
        expected = torch.zeros(30, 4), torch.zeros(30), torch.full((30,), -1)
        for padded, rows in zip(expected, (found, best, labels), strict=True):
            padded[: len(kept)] = rows[kept]
        ours = [x[image] for x in to_torch(result)]
        assert_matches(ours, (*expected, torch.tensor(len(kept)).int()), 0)


def greedy(order, conflict, limit):
    kept = []
    for j in order:
        if len(kept) < limit and not any(conflict(i, j) for i in kept):
            kept.append(j)
    return kept


def laneatt_nms(proposals, scores, overlap, top_k):
    starts = (71 * proposals[:, 2] + 0.5).astype(int)
    ends = (starts + proposals[:, 4] - 0.5).astype(int).clip(max=71) + 1

    def conflict(i, j):
        gaps = abs(proposals[i, 5:] - proposals[j, 5:])[max(starts[[i, j]]) : min(ends[[i, j]])]
        return gaps.sum() < overlap * len(gaps)

    return greedy([j for j in np.argsort(-scores) if scores[j] > 0.5], conflict, top_k)


def test_lane_nms_follows_laneatt_for_one_image_and_for_a_batch(device):
    pytest.importorskip("matplotlib")
    import lanes

    proposals, scores = lanes.simulate(400).reshape(2, 200, -1), distinct(2, 200).numpy()
    scores[1, 3:] = 0
    expected = [laneatt_nms(*image, 50, 12) for image in zip(proposals, scores, strict=True)]
    arguments = put(device, [torch.from_numpy(proposals), torch.from_numpy(scores)])
    indices, counts = df.ops.lane_nms(*arguments, 50, 12, score_threshold=0.5)
    assert indices.tolist() == [kept + [-1] * (12 - len(kept)) for kept in expected]
    assert counts.tolist() == list(map(len, expected))
    assert df.ops.lane_nms(*(x[0] for x in arguments), 50, 12, 0.5).tolist() == expected[0]


def test_a_user_s_predicate_may_load_and_fold(device):
    @df.fuse
    def spread_out(points, allowed, radius, limit):
        def too_close(i, j):
            def add_axis(axis, total):
                return total + abs(points[i, axis] - points[j, axis])

            return df.fold(0, points.shape[1], 0, add_axis) < radius

        return df.suppress(points.shape[0], too_close, allowed, limit)

    points, allowed = randint(0, 30, 600, 3), randint(0, 4, 600) > 0
    close = (torch.cdist(points.float(), points.float(), p=1) < 9).tolist()
    for limit in (600, 10, 0):
        expected = greedy(allowed.nonzero()[:, 0].tolist(), lambda i, j: close[i][j], limit)
        assert spread_out(*put(device, (points, allowed)), 9, limit).tolist() == expected


def test_suppress_works_directly_and_on_each_row_of_a_batch():
    x = df.asarray([[5, 5, 6, 5, 7], [1, 1, 1, 1, 2]])
    assert df.suppress(5, lambda i, j: x[0, i] == x[0, j]).tolist() == [0, 2, 4]
    positions, counts = df.batched_suppress(2, 5, lambda b, i, j: x[b, i] == x[b, j], limit=4)
    assert positions.tolist() == [[0, 2, 4, -1], [0, 4, -1, -1]]
    assert counts.tolist() == [3, 2]
