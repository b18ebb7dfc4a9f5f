"""Mask pasting, the multi-level pooler, box decoding and rotated ops agree with detectron2's."""

import numpy as np
import pytest

import detfuse as df
from benchmarks.inputs.scenes import IMAGE_SIZE, random_boxes
from benchmarks.peers.process import PeerProcess
from benchmarks.workloads import STRIDES
from benchmarks.workloads.rotated import rotated_boxes, rotated_nms_inputs
from support import migration

# How far a sample of a mask may be from detectron2's, whose grid_sample rounds in another order.
MASK_TOLERANCE = 1e-5
SMALL_IMAGE = (97, 131)
AWKWARD_BOXES = {
    "whole_image": [0, 0, 131, 97],
    "larger_than_the_image": [-500, -400, 700, 600],
    "across_a_corner": [-20.5, -10.25, 30.75, 25.5],
    "just_outside": [131.5, 10, 400, 90],
    "far_outside": [1e4, 1e4, 2e4, 2e4],
    "inside_one_pixel": [10.3, 20.3, 10.7, 20.7],
    "between_pixel_centres": [10.6, 20.6, 11.4, 21.4],
    "one_pixel_wide": [40, 5, 41, 90],
    "inverted": [100, 80, 30, 20],
    "inverted_in_x": [100, 20, 30, 80],
    "no_width": [50, 10, 50, 60],
    "no_width_on_a_pixel_centre": [50.5, 10, 50.5, 60],
    "nan_corner": [np.nan, 10, 50, 60],
}


@pytest.fixture(scope="module")
def detectron2():
    with PeerProcess("detectron2") as process:
        yield process.call


def check_pasted(ours, detectron2, masks, boxes, image_shape, threshold):
    """Each pixel must be what detectron2's rule gives for some value close to its own sample."""
    result = ours("paste_masks", masks, boxes, image_shape, threshold)
    samples = detectron2("sample_masks", masks, boxes, image_shape)

    def rule(values):
        if threshold >= 0:
            return values >= threshold
        return (np.nan_to_num(values).clip(0, 1) * 255).astype(np.uint8)

    least, most = rule(samples - MASK_TOLERANCE), rule(samples + MASK_TOLERANCE)
    assert (result.shape, result.dtype) == (least.shape, least.dtype)
    wrong = np.argwhere((result < least) | (result > most))
    assert len(wrong) == 0, f"{len(wrong)} pixels differ; the first is {wrong[0]}"
    return result


def test_paste_masks_agrees_on_a_full_size_image(ours, detectron2):
    rng = np.random.default_rng(0)
    masks = rng.random((12, 28, 28), np.float32)
    assert check_pasted(ours, detectron2, masks, random_boxes(rng, 12), IMAGE_SIZE, 0.5).any()


@pytest.mark.parametrize("threshold", [0.01, 0.5, 0.9, -1.0])
@pytest.mark.parametrize("side", [1, 7, 28])
def test_paste_masks_agrees_where_a_mask_fades_out_past_its_box(ours, detectron2, side, threshold):
    """At a low threshold, that fringe is where detectron2's own CPU path stops short."""
    rng = np.random.default_rng(side)
    masks = rng.random((40, side, side), np.float32)
    boxes = random_boxes(rng, 40) / 8 - 5
    assert check_pasted(ours, detectron2, masks, boxes, SMALL_IMAGE, threshold).any()


@pytest.mark.parametrize("threshold", [0.01, 0.5, -1.0])
@pytest.mark.parametrize("box", AWKWARD_BOXES.values(), ids=AWKWARD_BOXES)
def test_paste_masks_agrees_on_an_awkward_box(ours, detectron2, box, threshold):
    masks = np.random.default_rng(0).uniform(0.3, 1, (1, 14, 14)).astype(np.float32)
    check_pasted(ours, detectron2, masks, np.float32([box]), SMALL_IMAGE, threshold)


def test_paste_masks_fills_the_image_at_a_threshold_of_zero(ours, detectron2):
    arguments = np.ones((1, 7, 7), np.float32), np.float32([[10, 20, 30, 40]]), SMALL_IMAGE
    expected = detectron2("sample_masks", *arguments) >= 0
    np.testing.assert_array_equal(ours("paste_masks", *arguments, 0.0), expected, strict=True)


def check_pooled(ours, detectron2, boxes, output_size, *options, **keywords):
    rng = np.random.default_rng(0)
    features = [
        rng.standard_normal((len(boxes), 8, *(side // stride for side in IMAGE_SIZE)), np.float32)
        for stride in STRIDES
    ]
    scales = [1 / stride for stride in STRIDES]
    arguments = "multiscale_roi_align", features, boxes, output_size, scales, *options
    result, expected = ours(*arguments, **keywords), detectron2(*arguments, **keywords)
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5, strict=True)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize(("output_size", "sampling_ratio"), [(7, 0), (14, 2)])
def test_the_pooler_agrees_on_a_batch(ours, detectron2, output_size, sampling_ratio, aligned):
    rng = np.random.default_rng(0)
    boxes = [random_boxes(rng, count) for count in (150, 0, 50)]
    check_pooled(ours, detectron2, boxes, output_size, sampling_ratio, aligned)


@pytest.mark.parametrize(("scale", "level"), [(224, 4), (56, 3), (300, 5)])
def test_the_pooler_picks_the_same_level_near_each_border(ours, detectron2, scale, level):
    sides = np.outer(scale * 2.0 ** np.arange(-3, 3), [1 - 1e-5, 1, 1 + 1e-5]).reshape(-1, 1)
    boxes = np.float32(sides * [0, 0, 1, 1])
    check_pooled(
        ours, detectron2, [boxes], 7, 0, True, canonical_scale=scale, canonical_level=level
    )


@pytest.mark.parametrize(("classes", "weights"), [(1, (1, 1, 1, 1)), (20, (10, 10, 5, 5))])
def test_decode_boxes_agrees_with_box2box_transform(ours, detectron2, classes, weights):
    rng = np.random.default_rng(0)
    boxes = random_boxes(rng, 500)
    # About one side in fifty grows past the cap.
    deltas = np.float32(rng.normal(0, 2, (500, classes, 4)) * weights)
    result = ours("decode_boxes", deltas, boxes[:, None], weights)
    expected = detectron2("decode_boxes", deltas.reshape(500, -1), boxes, weights)
    expected = expected.reshape(deltas.shape)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    # The two exps differ in the last place, and a corner near 0 inherits that from the other.
    limit = 4 * np.spacing(np.abs(expected).max(-1, keepdims=True))
    assert (np.abs(result - expected) <= limit).all()


def test_clip_boxes_to_image_equals_boxes_clip(ours, detectron2):
    arguments = random_boxes(np.random.default_rng(0), 200) - 300, (333, 500)
    result = ours("clip_boxes_to_image", *arguments)
    np.testing.assert_array_equal(result, detectron2("clip_boxes", *arguments), strict=True)


@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align_rotated_and_its_gradient(detectron2, device, sampling_ratio):
    rng = np.random.default_rng(0)
    awkward = [[300, 200, 0, 0, 30], [300, 200, 0, 90, 30], [600, 400, 9e3, 7e3, 20]]
    awkward += [[-900, 0, 50, 50, 10], *([604, 404, 1216, 800, a] for a in (0, 90, 180, -270, 720))]
    boxes = np.concatenate([rotated_boxes(rng, 60), awkward])
    rois = np.insert(boxes, 0, rng.integers(0, 2, len(boxes)), 1).astype(np.float32)
    maps = rng.standard_normal((2, 5, 50, 76), np.float32)
    weights = rng.standard_normal((len(rois), 5, 3, 7), np.float32)
    options = (3, 7), 1 / 16, sampling_ratio

    @df.fuse
    def both(maps, rois, weights):
        pooled = df.ops.roi_align_rotated(maps, rois, *options)
        return pooled, *df.grad(pooled, maps, weights)

    pooled, gradient = both(*(df.asarray(x, device=device) for x in (maps, rois, weights)))
    expected = detectron2("roi_align_rotated", maps, rois, *options)
    np.testing.assert_allclose(pooled.numpy(), expected, rtol=0, atol=2e-5)
    expected = detectron2("roi_align_rotated_gradient", weights, maps, rois, *options)
    np.testing.assert_allclose(gradient.numpy(), expected, rtol=0, atol=5e-5)


def test_box_iou_rotated(ours, detectron2):
    crowded, _ = rotated_nms_inputs(200, 10)
    awkward = [[300, 200, w, h, 30] for w, h in ((0, 50), (-80, 50), (-80, -50), (1e-8, 1e-8))]
    boxes = np.concatenate([crowded, rotated_boxes(np.random.default_rng(1), 200), awkward])
    arguments = np.float32(boxes[::2]), np.float32(boxes[1::2])
    expected = detectron2("box_iou_rotated", *arguments)
    np.testing.assert_allclose(ours("box_iou_rotated", *arguments), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.7])
def test_nms_rotated(ours, detectron2, threshold):
    boxes, scores = rotated_nms_inputs(1000, 50)
    classes = np.random.default_rng(0).integers(0, 3, len(boxes))
    for name, *more in (["nms_rotated"], ["batched_nms_rotated", classes]):
        arguments = name, boxes, scores, *more, threshold
        np.testing.assert_array_equal(ours(*arguments), detectron2(*arguments), strict=True)


@pytest.mark.parametrize(("theirs", "mine"), migration.calls("detectron2"))
def test_a_row_of_the_migration_guide_holds(detectron2, theirs, mine):
    names = migration.inputs()
    migration.assert_agree(migration.results(mine, names), detectron2("evaluate", theirs, names))
