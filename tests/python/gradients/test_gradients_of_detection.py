"""The gradients of the detection and LiDAR ops, against torchvision's and PyTorch's autograd."""

import math
import types

import pytest
import torch
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.ops import clip_boxes_to_image

import detfuse as df
from support.gradient_oracle import at_bounds, check_gradients, gradients_of
from support.oracle import distinct, randint, randn

GRID = (1.0, 1.0, 4.0), (-2, -2, -2, 2, 2, 2)


def boxes(*shape, seed=0):
    corner = distinct(*shape, 2, seed=seed) * 60 - 5
    return torch.cat([corner, corner + 4 + distinct(*shape, 2, seed=seed + 1) * 40], -1)


@at_bounds
def test_box_iou_of_boxes_that_overlap_touch_and_coincide(device):
    def body(xp, a, b):
        formats = ["xyxy", "xywh", "cxcywh"] if device == "cpu" else ["xyxy"]
        return {fmt: xp.ops.box_iou(a, b, fmt) for fmt in formats}

    special = torch.tensor([[0.0, 0, 8, 8], [8, 2, 12, 6], [0, 0, 8, 4]])
    check_gradients(device, body, torch.cat([boxes(9), special]), torch.cat([special, boxes(5)]))


def test_box_iou_of_empty_boxes_has_a_gradient_of_zero():
    empty = torch.tensor([[1.0, 1, 1, 1], [0, 0, 0, 5]])
    assert gradients_of("cpu", df.ops.box_iou, empty, empty.clone()) == [[[0] * 4] * 2] * 2


@at_bounds
def test_decoding_and_clipping(device):
    def body(xp, deltas, anchors, counts):
        return {
            "decode": xp.ops.decode_boxes(deltas, anchors[:, None], (10, 10, 5, 5)),
            "clip": xp.ops.clip_boxes_to_image(anchors, (40, 50)),
            "rois": xp.ops.boxes_to_rois(anchors, counts)[:, 1:],
        }

    def reference(deltas, anchors, counts):
        return {
            "decode": BoxCoder((10, 10, 5, 5)).decode(deltas.flatten(1), [anchors]),
            "clip": clip_boxes_to_image(anchors, (40, 50)),
            "rois": anchors * 1,
        }

    deltas, anchors = randn(12, 3, 4) * 3, boxes(12)
    deltas[0, 0, 2], anchors[1] = 100, torch.tensor([0, 0, 50, 40])
    counts = torch.tensor([3, 9])
    check_gradients(device, body, deltas, anchors, counts, reference=reference, tolerance=1e-4)


def test_lane_anchor_features_add_into_the_valid_cells(device):
    def reference(x, columns):
        cells = x[:, :, torch.arange(3), columns.clamp(0, 4)] * ((columns >= 0) & (columns <= 5))
        return cells.transpose(1, 2)[..., None]

    def body(xp, x, columns):
        return xp.ops.lane_anchor_features(x, columns)

    check_gradients(device, body, randn(2, 6, 4, 5), randint(-2, 8, 9, 3), reference=reference)


def test_detect_nms_sends_gradients_to_what_it_keeps():
    corners = torch.tensor([[[0.0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 30, 30], [0, 0, math.nan, 1]]])
    scores = torch.tensor([[[0.9, 0.6], [0.8, 0.0], [0.1, 0.7], [0.95, math.nan]]])
    found = gradients_of(
        "cpu", lambda b, s: df.ops.detect_nms(b, s, 0.5, 0.5, 8, 5)[:2], corners, scores
    )
    assert found == [[[[2] * 4, [0] * 4, [1] * 4, [0] * 4]], [[[1, 1], [0, 0], [0, 1], [0, 0]]]]


SIZES = [(50, 60), (64, 48)]


def box_head(xp, logits, deltas, proposals):
    found = xp.ops.postprocess_detections(logits, deltas, proposals, SIZES, detections_per_img=9)
    return {"boxes": found.boxes, "scores": found.scores}


def test_postprocess_detections_agrees_with_torchvision():
    def reference(logits, deltas, proposals):
        head = types.SimpleNamespace(
            box_coder=BoxCoder((10, 10, 5, 5)),
            score_thresh=0.05,
            nms_thresh=0.5,
            detections_per_img=9,
        )
        corners, scores, _ = RoIHeads.postprocess_detections(head, logits, deltas, proposals, SIZES)
        return {"boxes": torch.cat(corners), "scores": torch.cat(scores)}

    arguments = randn(13, 4) * 2, randn(13, 16, seed=1), [boxes(8), boxes(5, seed=2)]
    check_gradients("cpu", box_head, *arguments, reference=reference, tolerance=1e-4)


def test_postprocess_detections_sends_nothing_to_rows_that_are_not_finite():
    logits, deltas, proposals = randn(8, 3), randn(8, 12), boxes(8)
    logits[1, 2], logits[2, 0], deltas[3], proposals[4, 0] = math.nan, math.inf, math.nan, math.inf

    def body(logits, deltas, proposals):
        return list(box_head(df, logits, deltas, [proposals[:6], proposals[6:]]).values())

    for gradient in map(torch.tensor, gradients_of("cpu", body, logits, deltas, proposals)):
        assert gradient.isfinite().all() and gradient.any() and not gradient[1:5].any()


def test_filter_proposals_agrees_with_torchvision():
    def reference(proposals, objectness):
        limits = {"training": 10, "testing": 10}
        rpn = RegionProposalNetwork(None, None, 0.7, 0.3, 8, 0.5, limits, limits, 0.7)
        return torch.cat(rpn.filter_proposals(proposals, objectness, SIZES, [14, 6])[0])

    def body(xp, proposals, objectness):
        return xp.ops.filter_proposals(proposals, objectness, SIZES, [14, 6], 10, 10).boxes

    arguments = boxes(2, 20), randn(2, 20)
    check_gradients("cpu", body, *arguments, reference=reference)
    found = gradients_of(
        "cpu", lambda p, o: df.ops.filter_proposals(p, o, SIZES, [14, 6]).scores, *arguments
    )
    assert not any(torch.tensor(gradient).any() for gradient in found)


def test_generate_proposals_says_that_it_passes_no_gradient():
    def body(scores, deltas, anchors):
        return df.ops.generate_proposals(scores, deltas, SIZES, anchors, df.ones_like(anchors))[:2]

    arguments = distinct(2, 2, 3, 3), randn(2, 8, 3, 3) / 9, boxes(18)
    assert len(df.fuse(body)(*arguments)[0]) > 0
    with pytest.raises(df.GradientError, match=r"inputs\[0\] reaches the outputs only"):
        gradients_of("cpu", body, *arguments)


def test_the_boxes_of_roi_align_say_that_they_pass_no_gradient():
    def pooled(features, rois):
        return df.ops.roi_align(features, [rois], 2, 0.1)

    arguments = randn(1, 2, 8, 8), boxes(3)
    with pytest.raises(df.GradientError, match=r"inputs\[1\] reaches the outputs only"):
        gradients_of("cpu", pooled, *arguments)
    features, rois = gradients_of("cpu", lambda x, b: pooled(x, b.detach()), *arguments)
    assert torch.tensor(features).any() and not torch.tensor(rois).any()
    # A loss on the boxes themselves trains them, as in a cascade of heads.
    _, rois = gradients_of("cpu", lambda x, b: pooled(x, b).sum() + b.sum(), *arguments)
    assert torch.tensor(rois).eq(1).all()


def cells(count):
    """Four columns, of which some rows are dropped."""
    coors = randint(0, 2, count, 4, dtype=torch.int32)
    coors[::5, 1:] = -1
    return coors


def scattered(features, coors, how):
    inside = (coors >= 0).all(1)
    found, voxels = coors[inside].unique(dim=0, return_inverse=True)
    index = voxels[:, None].expand(-1, features.shape[1])
    rows = features.new_zeros(len(found), features.shape[1])
    return rows.scatter_reduce(0, index, features[inside], how, include_self=False), inside, voxels


def test_dynamic_scatter_and_the_way_back(device):
    def body(xp, features, coors):
        means, _, inverse = xp.ops.dynamic_scatter(features, coors, "mean", True)
        results = {how: xp.ops.dynamic_scatter(features, coors, how)[0] for how in ("sum", "max")}
        return results | {"mean": means, "back": xp.ops.voxel_to_point(means, inverse)}

    def reference(features, coors):
        means, inside, voxels = scattered(features, coors, "mean")
        return {
            "sum": scattered(features, coors, "sum")[0],
            "max": scattered(features, coors, "amax")[0],
            "mean": means,
            "back": torch.zeros_like(features).index_put((inside,), means[voxels]),
        }

    features = randn(300, 5)
    features[::5] = math.nan
    check_gradients(device, body, features, cells(300), reference=reference)


def test_a_voxel_s_maximum_goes_to_its_lowest_tied_point_and_never_to_nan():
    nan, inf = math.nan, math.inf
    features = torch.tensor([[9, 9, 9], [1, nan, nan], [2, nan, -inf], [2, nan, -inf], [0, 0, 0]])
    coors = torch.tensor([[-1] * 3, [0] * 3, [0] * 3, [0] * 3, [1] * 3])
    found = gradients_of("cpu", lambda f, c: df.ops.dynamic_scatter(f, c)[0], features, coors)
    assert found == [[[0, 0, 0], [0, 0, 0], [1, 0, 1], [0, 0, 0], [1, 1, 1]]]


def test_pillar_features_send_nothing_to_dropped_points():
    def body(xp, points):
        coors = xp.ops.dynamic_voxelize(points, *GRID)
        return xp.ops.pillar_features(points, coors, *GRID, with_distance=True)

    def reference(points):
        coors = df.ops.dynamic_voxelize(points.detach(), *GRID)
        means, inside, voxels = scattered(points[:, :3], coors, "mean")
        kept = points[inside]
        xyz = kept[:, :3]
        rows = torch.cat([kept, xyz - means[voxels], xyz, xyz.norm(dim=1, keepdim=True)], 1)
        return rows.new_zeros(len(points), 11).index_put((inside,), rows)

    points = randn(80, 4) * 1.5
    points[3], points[4, 0], points[5, 1] = 0, math.nan, math.inf
    check_gradients("cpu", body, points, reference=reference)


def test_pillar_scatter_gathers_from_the_canvas(device):
    def reference(features, coors):
        sample, _, y, x = coors.long().T
        canvas = features.new_zeros(2, 3, 4, 5).index_put((sample, y, x), features)
        return canvas.permute(0, 3, 1, 2)

    def body(xp, features, coors):
        return xp.ops.pillar_scatter(features, coors, (3, 4), 2)

    place = distinct(24).argsort()[:15]
    coors = torch.stack([place // 12, place * 0, place // 4 % 3, place % 4], 1).int()
    check_gradients(device, body, randn(15, 5), coors, reference=reference)


def test_pillars_that_are_overwritten_or_dropped_get_nothing():
    def body(features, coors):
        return df.ops.pillar_scatter(features, coors, (2, 2), out_of_range="drop")

    coors = torch.tensor([[0, 1, 1], [0, 0, 2], [0, 1, 1], [-1, -1, -1], [0, 0, 0]])
    assert gradients_of("cpu", body, torch.ones(5, 1), coors) == [[[0], [0], [1], [0], [1]]]


def test_voxelize_sends_gradients_to_the_points_that_it_keeps():
    def body(xp, clouds):
        return xp.ops.voxelize(clouds, *GRID, 3, 7).voxels

    def reference(clouds):
        points = torch.cat(clouds)
        numbers = body(df, [cloud.detach() for cloud in clouds])[..., 3].long()
        return torch.cat([points.new_zeros(1, 4), points])[numbers]

    points = torch.cat([randn(90, 3), torch.arange(1, 91)[:, None]], 1)
    check_gradients("cpu", body, list(points.split([60, 30])), reference=reference)


@pytest.mark.parametrize("count", [0, 1], ids=["no points", "a dropped point"])
def test_a_cloud_with_no_voxel_gets_zeros(count):
    def body(points):
        coors = df.ops.dynamic_voxelize(points, *GRID)
        pillars, found = df.ops.dynamic_scatter(df.ops.pillar_features(points, coors, *GRID), coors)
        return df.ops.pillar_scatter(pillars, found, (4, 4)), df.ops.voxelize(points, *GRID, 2, 2)[
            0
        ]

    assert gradients_of("cpu", body, torch.full((count, 4), 9.0)) == [[[0] * 4] * count]


def test_the_way_back_from_a_canvas_to_points_sorts_nothing_more():
    def canvas(features, coors, how):
        return df.ops.pillar_scatter(*df.ops.dynamic_scatter(features, coors, how), (2, 2), 2)

    def gradient(features, coors, how):
        return df.grad(canvas(features, coors, how), features)

    def sorts(function, how):
        plan = df.explain(function, randn(30, 8), cells(30), how, target="sm_90")
        return str(plan).count("sort")

    for how in ("max", "mean"):
        assert 0 < sorts(gradient, how) <= sorts(canvas, how)
