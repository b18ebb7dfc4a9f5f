"""The ops that whole detectors are built on, beside torchvision, on both back ends."""

import math

import pytest
import torch
import torch.nn.functional as F
from torchvision import ops as tv
from torchvision.models.detection import roi_heads

import detfuse as df
from detfuse._tracing.tracer import apply
from support.oracle import assert_matches, distinct, put, randint, randn, to_torch


def run(device, name, *arguments):
    """They have no size from data and no check, so that a call never waits."""
    function, arguments = df.fuse(lambda *given: apply(name, *given)), put(device, arguments)
    plan = function.explain(*arguments)
    assert (plan.checks, plan.lengths) == ([], [])
    return to_torch(function(*arguments))


def boxes(*shape, side=40, seed=0):
    """Some reach past an image of that side."""
    low = distinct(*shape, 2, seed=seed) * side * 0.9 - 3
    return torch.cat([low, low + 0.3 + distinct(*shape, 2, seed=seed + 1) * side * 0.6], -1)


def test_images_are_resized_as_one_by_one(device):
    images = [randn(3, 17, 9), randn(3, 5, 30, seed=1).flip(2), randn(8, 8, 3).permute(2, 0, 1)]
    sizes = [(7, 20), (16, 11), (8, 8)]
    expected = [
        F.pad(F.interpolate(x[None], (h, w), mode="bilinear")[0], (0, 24 - w, 0, 16 - h))
        for x, (h, w) in zip(images, sizes, strict=True)
    ]
    result = run(device, "resize_images", images, torch.tensor(sizes), (16, 24))
    assert_matches(result, torch.stack(expected), 1e-5)


@pytest.mark.parametrize("sizes", [None, [(61, 23), (20, 50), (9, 9)]], ids=["own", "resized"])
def test_masks_are_cropped_as_by_roi_align(device, sizes):
    masks = [randint(0, 2, *shape).byte() for shape in ((3, 40, 31), (2, 25, 44), (0, 9, 9))]
    rows, objects = boxes(3, 5), torch.tensor([[0, 2, 1, -1, 3], [1, 1, 0, 2**40, -1], [0] * 5])
    expected = torch.zeros(3, 5, 4, 4)
    for image in range(2):
        planes = masks[image][:, None].float()
        planes = planes if sizes is None else F.interpolate(planes, sizes[image])
        rois = torch.cat([objects[image, :3, None], rows[image, :3]], 1)
        expected[image, :3] = tv.roi_align(planes, rois, 4)[:, 0]
    table = sizes and torch.tensor(sizes)
    assert_matches(run(device, "crop_masks", masks, rows, objects, 4, False, table), expected, 1e-5)


def test_soft_masks_are_pasted_with_torchvision_s_rounding(device):
    masks, rows = distinct(60, 7, 7), boxes(60).clamp(0, 33)
    rows[:20] = rows[:20].round()
    expected = roi_heads.paste_masks_in_image(masks[:, None], rows, (33, 37))[:, 0]
    assert_matches(run(device, "paste_soft_masks", masks, rows, (33, 37)), expected, 1e-5)


def test_heatmaps_peak_where_torchvision_finds_it(device):
    maps, rows = randn(7, 3, 6, 6), boxes(7)
    rows[0] = torch.tensor([5, 3, 9.5, 1100])  # Each band has several rows.
    maps[1] = 0  # The first pixel wins a tie.
    points, scores = roi_heads.heatmaps_to_keypoints(maps, rows)
    assert_matches(run(device, "heatmap_peaks", maps, rows), (points[:, :, :2], scores), 1e-5)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 3e38, -1e12])
def test_a_wild_box_spoils_no_other(device, value):
    planes, rows = distinct(3, 4, 4), boxes(3)
    wild = rows.clone()
    wild[1, 2] = value
    for name, arguments in {
        "paste_soft_masks": lambda x: (planes, x, (9, 9)),
        "heatmap_peaks": lambda x: (planes[:, None], x),
        "crop_masks": lambda x: ([planes] * 3, x[:, None], torch.ones(3, 1).long(), 2, True, None),
    }.items():
        found, expected = (run(device, name, *arguments(x)) for x in (wild, rows))
        found, expected = (x if isinstance(x, torch.Tensor) else x[0] for x in (found, expected))
        assert torch.equal(found[::2], expected[::2])


def test_boxes_of_a_batch_pool_as_their_list_does(device):
    maps, rows = randn(2, 3, 20, 20), boxes(2, 4)
    arguments = *put(device, (maps, rows)), 3, 0.5, 2
    assert df.explain(df.ops.roi_align, *arguments).checks == []
    assert_matches(df.ops.roi_align(*arguments), tv.roi_align(maps, list(rows), 3, 0.5, 2), 1e-5)
    with pytest.raises(df.ShapeError, match=r"must be \[2, L, 4\], got \[1, 4, 4\]"):
        df.ops.roi_align(*put(device, (maps, rows[:1])), 3)


def test_nms_of_a_batch_keeps_what_torchvision_does_in_each_image(device):
    rows, scores, labels = boxes(3, 50), distinct(3, 50), randint(0, 2, 3, 50)
    scores[1, 3:], scores[2] = math.nan, math.nan
    positions, counts = to_torch(df.ops.batched_nms(*put(device, (rows, scores, labels)), 0.2, 12))
    for image, usable in enumerate([50, 3, 0]):
        kept = tv.batched_nms(*(x[image, :usable] for x in (rows, scores, labels)), 0.2)[:12]
        assert positions[image].tolist() == [*kept.tolist(), *[-1] * (12 - len(kept))]
        assert counts[image] == len(kept)


def test_padded_proposals_give_the_detections_of_their_lists(device):
    logits, deltas, rows = randn(2, 9, 4), randn(2, 9, 16), boxes(2, 9)
    sizes, counts = torch.tensor([[30, 40], [40, 25]]), torch.tensor([9, 4])
    own = torch.arange(9) < counts[:, None]
    lists = logits[own], deltas[own], [rows[0], rows[1, :4]], sizes
    *expected, kept = to_torch(
        df.ops.postprocess_detections(*put(device, lists), detections_per_img=20)
    )
    padded = put(device, (logits.flatten(0, 1), deltas.flatten(0, 1), rows, sizes))
    *found, numbers = to_torch(
        df.ops.postprocess_detections(*padded, counts=put(device, counts), detections_per_img=20)
    )
    filled = torch.arange(20) < kept[:, None]
    assert_matches([numbers, *(x[filled] for x in found)], [kept, *expected], 0)
    assert not filled.all() and not any(x[~filled].any() for x in found)
