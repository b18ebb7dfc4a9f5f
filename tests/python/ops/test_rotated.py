"""The ops on rotated boxes, against torchvision. tests/peers has detectron2 and mmcv."""

import itertools

import numpy as np
import pytest
import torch
import torchvision

import detfuse as df
from benchmarks.peers import rotated as peers_rotated
from benchmarks.workloads.rotated import rotated_boxes, rotated_nms_inputs
from detfuse.torch import patched
from support.gradient_oracle import check_gradients
from support.oracle import assert_matches, put, randint, randn, to_torch

needs_peer = pytest.mark.skipif(
    not peers_rotated.HAS_ROTATED_IOU, reason="this torchvision has no IoU of rotated boxes"
)


def boxes(count, seed=0):
    return torch.from_numpy(rotated_boxes(np.random.default_rng(seed), count, (200, 300)))


def iou(device, a, b):
    return to_torch(df.ops.box_iou_rotated(*put(device, (a, b))))


def upright(boxes):
    """The corners of boxes whose angles are multiples of 90 degrees."""
    sides = torch.where(boxes[:, -1:] % 180 == 0, boxes[:, -3:-1], boxes[:, -3:-1].flip(1))
    return torch.cat([boxes[:, -5:-3] - sides / 2, boxes[:, -5:-3] + sides / 2], 1)


@needs_peer
@pytest.mark.parametrize("shift", [0, 1e6], ids=["near", "far_from_the_origin"])
def test_iou_agrees_with_torchvision_in_float64(device, shift):
    a, b = (boxes(n, seed=n) + torch.tensor([shift, -shift, 0, 0, 0]) for n in (70, 301))
    result, expected = iou(device, a, b), peers_rotated.rotated_iou(a.double(), b.double())
    assert_matches(result, expected.float(), 1e-6)
    assert torch.equal(result == 0, expected == 0)


def test_iou_at_right_angles_is_exactly_that_of_upright_boxes(device):
    """Many of them coincide, nest, touch, or share part of a side."""
    fields = [0.0, 1, 3], [0.0, 2], [2.0, 4], [2.0, 6], [0.0, 90, -180, 270, 3690]
    grid = torch.tensor(list(itertools.product(*fields)))
    expected = torchvision.ops.box_iou(upright(grid), upright(grid))
    assert torch.equal(iou(device, grid, grid), expected)


@pytest.mark.parametrize("turn", [0, 1e-30, 1e-6, 1e-4, 180, 180.0001])
def test_iou_of_a_box_with_itself_barely_turned_is_one(device, turn):
    a = boxes(200)
    a[:20, 4] = 0
    found = iou(device, a, a + torch.tensor([0, 0, 0, 0, turn])).diagonal()
    assert found.max() <= 1
    assert found.min() >= (1 - 2e-5 if turn else 1)


def test_iou_of_extreme_boxes_is_in_range(device):
    places, sides = [0, 1e-30, -3e38, 3e38], [0, 1e-20, 1, -1, 1e19, 3e38]
    grid = torch.tensor(list(itertools.product(places, [0, 3e38], sides, sides, [0, 45, 3e38])))
    found = iou(device, grid, grid)
    assert ((found >= 0) & (found <= 1)).all()
    assert torch.equal(found.diagonal(), (grid[:, 2].double() * grid[:, 3] > 0).float())


@needs_peer
@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.7])
def test_nms_keeps_what_torchvision_s_iou_says(device, threshold):
    arguments = [*map(torch.from_numpy, rotated_nms_inputs(600, 40))]
    expected = peers_rotated.rotated_nms(arguments[0].double(), arguments[1], threshold)
    assert_matches(df.ops.nms_rotated(*put(device, arguments), threshold), expected)


def test_nms_by_class_is_that_of_each_class_alone():
    all_boxes, scores = map(torch.from_numpy, rotated_nms_inputs(600, 40))
    classes = randint(0, 3, 600)
    groups = [(classes == label).nonzero()[:, 0] for label in range(3)]
    kept = torch.cat([i[df.ops.nms_rotated(all_boxes[i], scores[i], 0.4)] for i in groups])
    expected = kept[scores[kept].argsort(descending=True)]
    assert_matches(df.ops.batched_nms_rotated(all_boxes, scores, classes, 0.4, 100), expected[:100])


@needs_peer
def test_patched_reroutes_torchvision_s_rotated_iou():
    a, before = boxes(9), df.stats().calls
    assert_matches(patched()(peers_rotated.rotated_iou)(a, a), peers_rotated.rotated_iou(a, a))
    assert df.stats().calls == before + 1


def test_roi_align_and_its_gradient_agree_with_grid_sample(device):
    def body(xp, maps):
        return xp.ops.roi_align_rotated(maps[0], maps[1].detach(), *pooling)

    def reference(maps):
        return peers_rotated.rotated_align(maps[0], maps[1].detach(), pooling)

    pooling, arguments = (
        (3, 1 / 8, 2),
        [randn(1, 5, 25, 38), torch.nn.functional.pad(boxes(40), (1, 0))],
    )
    assert_matches(body(df, put(device, arguments)), reference(arguments), 1e-4)
    check_gradients(device, body, arguments, reference=reference)


@pytest.mark.parametrize("quarters", [0, 1, 2, -1])
def test_adaptive_roi_align_at_right_angles_is_torchvision_s_turned(device, quarters):
    maps, rois = randn(2, 3, 25, 38), torch.cat([randint(0, 2, 30, 1), boxes(30)], 1)
    rois[:, 5] = 90 * quarters
    rois[0, 3:5] = torch.tensor([3001, 2003])
    corners = torch.cat([rois[:, :1], upright(rois)], 1)
    expected = torchvision.ops.roi_align(maps, corners, 4, 1 / 8, 0, True).rot90(-quarters, (2, 3))
    assert_matches(df.ops.roi_align_rotated(*put(device, (maps, rois)), 4, 1 / 8), expected, 1e-4)


@pytest.mark.parametrize("shape", [(40, 60), (1, 2000)], ids=["ordinary", "thin"])
def test_a_huge_box_samples_all_of_the_map_and_no_more(shape):
    """With a sample for each unit of area, their sum over ones is the area within an element."""
    side, angles = 2.0**20, [0, 1e-3, 30, 44, 90, -120]
    rois = torch.tensor([[0, 10.25, 0.25, side, side, angle] for angle in angles])
    maps = torch.ones(1, 1, *shape, requires_grad=True)
    sums = df.ops.roi_align_rotated(maps, rois, 4).sum((1, 2, 3)) * (side / 4) ** 2
    area = (shape[0] + 1.0) * (shape[1] + 1)
    torch.testing.assert_close(sums, torch.full([len(angles)], area), rtol=0.01, atol=0)
    torch.testing.assert_close(
        torch.autograd.grad(sums.sum(), maps)[0].sum(), sums.sum(), rtol=1e-4, atol=0
    )


@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_boxes_too_large_or_too_far_to_sample_give_zeros(sampling_ratio):
    places, sides = [1e9, -1e30, 3e38], [0, -1e6, 1e6, 1.1e8]
    far = itertools.product([0], places, places, sides, sides, [0, 45, 3e38])
    rois = torch.tensor([*far, [0, 5, 5, 3e38, 3e38, 10], [0, 5, 5, 1e9, 1e9, 10]])
    maps = randn(1, 2, 9, 11).requires_grad_()
    pooled = df.ops.roi_align_rotated(maps, rois, 2, 2.0, sampling_ratio)
    assert not pooled.any()
    assert not torch.autograd.grad(pooled.sum(), maps)[0].any()
