"""Boxes and clouds that are huge, tiny, thin or far from the origin, against float64."""

import math
from fractions import Fraction

import pytest
import torch
import torchvision

import detfuse as df
from support.oracle import assert_matches, distinct, put, randn, to_torch

# Each has a scale along x and along y, and a shift.
FRAMES = {
    "tiny": (1e-20, 1e-20, 0),
    "tinier": (1e-30, 1e-30, 0),
    "small": (1e-6, 1e-6, 0),
    "huge": (1e19, 1e19, 0),
    "huger": (1e30, 1e30, 0),
    "thin": (1e6, 1, 0),
    "thin_and_huge": (1e16, 1e22, 0),
    "far": (10, 10, 1e6),
}


def rand(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def upright_boxes(frame, count, seed):
    x, y, shift = FRAMES[frame]
    low = rand(count, 2, seed=seed) * 2
    corners = torch.cat([low, low + 0.5 + rand(count, 2, seed=seed + 50) * 2], 1)
    return (corners * torch.tensor([x, y, x, y], dtype=torch.float64) + shift).float()


def assert_close_in_scale(found, exact, tolerance, frame):
    """Each column is compared at the size of its own largest entry."""
    scale = exact.abs().amax(0).clamp(min=1e-37)
    torch.testing.assert_close(
        found / scale, exact / scale, atol=tolerance, rtol=0, msg=lambda text: f"{frame}: {text}"
    )


def with_gradients(op):
    """A fused function that gives `op(a, b)`, and the gradients of its sum."""

    def run(a, b):
        result = op(a, b)
        return result, *df.grad(result, [a, b])

    return df.fuse(run)


TABLES = ["box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou"]


@pytest.mark.parametrize("name", [*TABLES, *(f"{table}_loss" for table in TABLES[1:])])
def test_upright_ious_and_their_gradients(name):
    fused = with_gradients(getattr(df.ops, name))
    for frame in FRAMES:
        if frame == "tinier" and "loss" in name:
            continue  # Beside `eps`, float32 cannot hold these areas.
        a, b = upright_boxes(frame, 20, 1), upright_boxes(frame, 20, 2)
        wide = [x.double().requires_grad_() for x in (a, b)]
        exact = getattr(torchvision.ops, name)(*wide)
        result, *slopes = fused(a, b)
        torch.testing.assert_close(result.double(), exact.detach(), atol=2e-6, rtol=0)
        for slope, expected in zip(slopes, torch.autograd.grad(exact.sum(), wide), strict=True):
            assert_close_in_scale(slope, expected, 1e-4, frame)


@pytest.mark.parametrize("name", [*TABLES, *(f"{table}_loss" for table in TABLES[1:])])
def test_degenerate_and_unlike_boxes_have_finite_gradients(name):
    odd = [[0, 0, 0, 0], [1, 1, 1, 1], [0, 0, 100, 0], [0, 0, 1e19, 0], [1, 1, 0.5, 0.5]]
    boxes = torch.cat([torch.tensor(odd), *(upright_boxes(frame, 1, 1) for frame in FRAMES)])
    pairs = boxes.repeat_interleave(len(boxes), 0), boxes.repeat(len(boxes), 1)
    results = with_gradients(getattr(df.ops, name))(*(pairs if "loss" in name else (boxes, boxes)))
    assert all(x.isfinite().all() for x in results)


def test_integer_boxes_far_from_the_origin():
    boxes = upright_boxes("far", 20, 1).long() + 10**9
    assert_matches(df.ops.box_iou(boxes, boxes), torchvision.ops.box_iou(boxes, boxes), 0)


def test_nms(device):
    for frame in FRAMES:
        boxes, scores = upright_boxes(frame, 60, 1), distinct(60)
        expected = torchvision.ops.nms(boxes.double(), scores.double(), 0.4)
        assert_matches(df.ops.nms(*put(device, (boxes, scores)), 0.4), expected)


def outline(box):
    x, y, width, height, degrees = box
    cos, sin = (Fraction(f(math.radians(degrees))) for f in (math.cos, math.sin))
    halves = [(u * width / 2, v * height / 2) for u, v in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return [(x + u * cos + v * sin, y - u * sin + v * cos) for u, v in halves]


def sides_of(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def exact_iou(a, b):
    """Clips one polygon by the sides of the other, in rational numbers."""
    polygon = outline(a)
    for (px, py), (qx, qy) in sides_of(outline(b)):
        clipped = []
        for start, end in sides_of(polygon):
            s, e = ((qx - px) * (y - py) - (qy - py) * (x - px) for x, y in (start, end))
            if s >= 0:
                clipped.append(start)
            if s * e < 0:
                clipped.append([u + (v - u) * s / (s - e) for u, v in zip(start, end, strict=True)])
        polygon = clipped
    shared = sum(p[0] * q[1] - p[1] * q[0] for p, q in sides_of(polygon)) / 2
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


def exact_iou_and_slopes(a, b):
    """The slopes are central differences, by each of the ten fields."""
    fields = [Fraction(x) for x in (*a.tolist(), *b.tolist())]

    def slope(i):
        step = Fraction(1, 2**30) * (1 if i % 5 == 4 else min(fields[2:4]))
        up, down = ([x + s * (k == i) for k, x in enumerate(fields)] for s in (step, -step))
        return (exact_iou(up[:5], up[5:]) - exact_iou(down[:5], down[5:])) / (2 * step)

    return [float(x) for x in (exact_iou(fields[:5], fields[5:]), *map(slope, range(10)))]


PAIRS = torch.tensor(
    [
        [[20, 21, 12, 7, 25], [22, 20, 10, 8, 40]],
        [[0, 0, 4, 2, 0], [1, 0.75, 3, 3, 0]],  # Upright.
        [[0, 0, 4, 2, 30], [1, 0.5, 3, 2.5, 120]],  # Parallel.
        [[0, 0, 4, 2, 30], [1, 0.5, 3, 2.5, 30.001]],
        [[0, 0, 9, 8, -200], [1, 0.5, 3, 2, 70]],  # One within the other.
        [[0, 0, 4, 2, 10], [9, 9, 3, 2, 70]],  # Apart.
        [[0, 0, 4, 2, 0], [1, 0, 3, 2, 0]],  # Two sides coincide.
        [[0, 0, 9, 1, 10], [1, 0, 9, 1, 80]],
    ]
)


@pytest.mark.parametrize(
    ("scale", "shift"), [(1, 0), (1e-20, 0), (1e-6, 0), (1e19, 0), (1e30, 0), (4, 1e6)]
)
def test_rotated_iou_and_its_gradient(device, scale, shift):
    pairs = PAIRS * torch.tensor([scale] * 4 + [1]) + torch.tensor([shift, shift, 0, 0, 0])
    fused = with_gradients(df.ops.box_iou_rotated)
    found = [to_torch(fused(*put(device, (a[None], b[None])))) for a, b in pairs]
    found = torch.stack([torch.cat(parts, 1)[0] for parts in found])
    exact = torch.tensor([exact_iou_and_slopes(*pair) for pair in pairs], dtype=torch.float64)
    assert_close_in_scale(found, exact, 1e-4, scale)


def test_rotated_iou_as_a_loss_under_autograd():
    boxes = (rand(2, 4, 5) * torch.tensor([3, 3, 4, 4, 180]) + 2).unbind()
    boxes = [x.clone().requires_grad_() for x in boxes]
    assert torch.autograd.gradcheck(lambda a, b: 1 - df.ops.box_iou_rotated(a, b), boxes)


def test_rotated_iou_has_a_second_derivative(thorough):
    boxes = [x.double().requires_grad_() for x in PAIRS[0, :, None]]
    assert torch.autograd.gradgradcheck(df.ops.box_iou_rotated, boxes)


def test_a_rotated_box_that_matches_its_target_stays_there():
    slopes = with_gradients(df.ops.box_iou_rotated)(PAIRS[0, :1], PAIRS[0, :1])[1:]
    assert_matches(slopes, [torch.zeros(1, 5)] * 2, 1e-7)


@pytest.mark.parametrize(("dtype", "shift"), [(torch.float64, 4_000_000.1), (torch.float32, 1e4)])
def test_clouds_far_from_the_origin(device, dtype, shift):
    size, bounds = (0.1, 0.1, 0.1), (shift,) * 3 + (shift + 0.3,) * 3
    cells = (rand(500, 3) * 3).floor()
    points = (shift + (cells + 0.1 + 0.8 * rand(500, 3, seed=1)) * 0.1).to(dtype)

    @df.fuse
    def features(points):
        coors = df.ops.dynamic_voxelize(points, size, bounds)
        return coors, df.ops.pillar_features(points, coors, size, bounds)[:, 3:]

    coors, offsets = to_torch(features(put(device, points)))
    assert torch.equal(coors, cells.flip(1).int())
    local = points.double() - shift
    together = (cells[:, None] == cells).all(2).double()
    exact = [local - together @ local / together.sum(1, keepdim=True), local - (cells + 0.5) * 0.1]
    ulp = shift * torch.finfo(dtype).eps
    torch.testing.assert_close(offsets.double(), torch.cat(exact, 1), atol=2 * ulp, rtol=0)


def test_the_distance_of_a_point_at_any_scale():
    points = randn(4, 3) * torch.tensor([[1e-30], [1], [1e30], [0]])
    coors = torch.zeros(4, 3, dtype=torch.int32)
    grid = (1, 1, 1), (0, 0, 0, 1, 1, 1)
    found = df.ops.pillar_features(points, coors, *grid, False, False, True)[:, 3]
    torch.testing.assert_close(found, points.double().norm(dim=1).float(), rtol=1e-6, atol=0)
