"""GIoU, DIoU and CIoU, as tables and as losses, against torchvision's."""

import pytest
import torch
import torchvision

import detfuse as df
from support.gradient_oracle import at_bounds, check_gradients, gradients_of
from support.op_samples import IOU_KINDS
from support.oracle import TORCH, assert_matches, check, distinct, put

TABLES = [f"{kind}_box_iou" for kind in IOU_KINDS]
LOSSES = [f"{name}_loss" for name in TABLES]
# Beside the first: itself, touching by a side and a corner, nested, and apart.
SPECIAL = torch.tensor(
    [[0.0, 0, 8, 8], [8, 2, 12, 6], [8, 8, 9, 11], [2, 2, 5, 4], [0, 0, 8, 4], [50, 9, 70, 10]]
)
INSIDE_OUT = torch.tensor([[6.0, 7, 1, 3], [1, 7, 6, 2]])


def boxes(*shape, seed=0):
    corner = distinct(*shape, 2, seed=seed) * 40 - 5
    return torch.cat([corner, corner + 4 + distinct(*shape, 2, seed=seed + 1) * 40], -1)


def all_pairs():
    a, b = torch.cat([boxes(9), SPECIAL, INSIDE_OUT]), torch.cat([SPECIAL, boxes(5, seed=2)])
    return a, b, a.repeat_interleave(len(b), 0), b.repeat(len(a), 1)


def every_measure(xp, a, b, predicted, targets):
    tables = {name: getattr(xp.ops, name)(a, b) for name in TABLES}
    return tables | {name: getattr(xp.ops, name)(predicted, targets) for name in LOSSES}


@pytest.mark.parametrize("shift", [0, 1e6], ids=["near", "far_from_the_origin"])
def test_values_agree_with_torchvision(device, shift):
    """It runs in float64, since in float32 it rounds centres that are far from the origin."""
    arguments = [x + shift for x in all_pairs()]
    exact = every_measure(TORCH, *(x.double() for x in arguments))
    found = df.fuse(lambda *traced: every_measure(df, *traced))(*put(device, arguments))
    assert_matches(found, {name: x.float() for name, x in exact.items()})


@at_bounds
def test_gradients_agree_with_torchvision(device):
    check_gradients(device, every_measure, *all_pairs())


def test_float64_and_integer_boxes_agree_with_torchvision():
    for dtype in (torch.float64, torch.int32):
        check("cpu", every_measure, *(x.to(dtype) for x in all_pairs()))


@pytest.mark.parametrize("name", ["box_iou", "complete_box_iou"])
def test_the_leading_axes_of_a_table_broadcast(name):
    a, b = boxes(2, 1, 5), boxes(3, 4, seed=2)
    peer = getattr(torchvision.ops, name)
    expected = torch.stack([torch.stack([peer(x[0], y) for y in b]) for x in a])
    assert_matches(getattr(df.ops, name)(a, b), expected)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_loss_may_be_reduced_and_is_zero_for_no_boxes(reduction):
    def body(xp, a, b):
        return xp.ops.generalized_box_iou_loss(a, b, reduction, 0.5)

    check("cpu", body, boxes(3, 7), boxes(3, 7, seed=2))
    check("cpu", body, boxes(0, 7), boxes(0, 7))
    check_gradients("cpu", body, boxes(3, 7), boxes(3, 7, seed=2))


def test_eps_reaches_every_denominator_of_the_complete_loss():
    """torchvision's leaves it out of the distance loss, which is all there is for equal aspects."""
    a, b = torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[1.0, 0, 5, 4]])
    expected = torchvision.ops.distance_box_iou_loss(a, b, eps=0.5)
    assert_matches(df.ops.complete_box_iou_loss(a, b, eps=0.5), expected)


@pytest.mark.parametrize("name", TABLES + LOSSES)
def test_empty_boxes_give_finite_values_and_gradients(name):
    empty = torch.tensor([[1.0, 1, 1, 1], [0, 0, 0, 5], [0, 0, 5, 0], [0, 0, 5, -0.0]])
    op, others = getattr(df.ops, name), torch.cat([empty[:2], SPECIAL[:2]])
    assert op(empty, others).flatten()[0] == (name in LOSSES)
    assert op(empty, others).isfinite().all()
    assert torch.tensor(gradients_of("cpu", op, empty, others)).isfinite().all()


def test_bad_arguments_are_named():
    with pytest.raises(df.ShapeError, match=r"^distance_box_iou: boxes2 must be \[..., N, 4\]"):
        df.ops.distance_box_iou(boxes(3), boxes(1)[0])
    with pytest.raises(df.ShapeError, match=r"\[3, 4\] and \[2, 4\] do not broadcast"):
        df.ops.distance_box_iou_loss(boxes(3), boxes(2))
    with pytest.raises(df.ArgumentError, match=r'reduction .* got "max"'):
        df.ops.complete_box_iou_loss(boxes(3), boxes(3), "max")
