"""`generate_proposals` takes Paddle's own tensors, and agrees with Paddle's CPU op.

detfuse follows Paddle's GPU kernel, so these inputs avoid what its CPU kernel does differently:
equal scores, and with `pixel_offset`, boxes so thin that a gap under a pixel could decide NMS.
This file runs in Paddle's environment.
"""

import numpy as np
import paddle
import pytest

import detfuse as df
from benchmarks import workloads
from support import migration

STRIDE = 16


def rpn_outputs(images=2, height=38, width=50, seed=0):
    """Scores, deltas, image sizes, anchors and variances. The images are of different sizes."""
    rng = np.random.default_rng(seed)
    stretch = np.sqrt([0.5, 1, 2])
    half = 4 * STRIDE * np.stack([stretch, 1 / stretch], -1)
    y, x = np.mgrid[:height, :width]
    centre = STRIDE * np.stack([x, y], -1)[:, :, None] + STRIDE / 2
    anchors = np.concatenate([centre - half, centre + half], -1)
    shape = images, len(stretch), height, width
    arrays = (
        rng.permutation(np.linspace(-5, 5, np.prod(shape))).reshape(shape),
        rng.normal(0, 0.5, (images, 4 * len(stretch), height, width)),
        np.ceil(STRIDE * np.array([height, width]) * rng.uniform(0.6, 1, (images, 2))),
        anchors,
        rng.uniform(0.5, 1.5, anchors.shape),
    )
    return [paddle.to_tensor(array, "float32", paddle.CPUPlace()) for array in arrays]


def paddles(tensors, **options):
    results = paddle.vision.ops.generate_proposals(*tensors, return_rois_num=True, **options)
    return [item.numpy() for item in results]


def detfuses(device, tensors, **options):
    """On the CPU the op takes Paddle's tensors, and must return Paddle's tensors."""
    if device != "cpu":
        tensors = [df.asarray(tensor, device=device) for tensor in tensors]
    results = df.ops.generate_proposals(*tensors, **options)
    assert all(isinstance(item, type(tensors[0])) for item in results)
    return [item.numpy() for item in results]


def assert_same_proposals(results, expected):
    """Scores are distinct, so equal scores mean the same anchors in the same order."""
    assert expected[0].any(), "no box survived"
    np.testing.assert_array_equal(results[2], expected[2], strict=True)
    np.testing.assert_array_equal(results[1], expected[1], strict=True)
    np.testing.assert_allclose(results[0], expected[0], rtol=0, atol=1e-3, strict=True)


def check(device, tensors, **options):
    assert_same_proposals(detfuses(device, tensors, **options), paddles(tensors, **options))


OPTIONS = {
    "defaults": {},
    "training": {"pre_nms_top_n": 2000, "post_nms_top_n": 2000, "nms_thresh": 0.7},
    "few_before_nms": {"pre_nms_top_n": 50},
    "few_after_nms": {"post_nms_top_n": 10},
    "no_limits": {"pre_nms_top_n": -1, "post_nms_top_n": -1},
    "zero_limits": {"pre_nms_top_n": 0, "post_nms_top_n": 0},
    "large_boxes_only": {"min_size": 100.0},
    "pixel_offset": {"pixel_offset": True, "min_size": 2.0},
    "pixel_offset_and_large_boxes": {"pixel_offset": True, "min_size": 100.0, "nms_thresh": 0.7},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_proposals_agree_under_each_option(device, options):
    check(device, rpn_outputs(), **options)


@pytest.mark.parametrize(("images", "height", "width"), [(1, 1, 1), (5, 7, 3), (3, 25, 38)])
def test_proposals_agree_at_each_size(device, images, height, width):
    check(device, rpn_outputs(images, height, width, seed=1), nms_thresh=0.7)


def test_proposals_agree_on_the_benchmark_workload(device):
    tensors = [paddle.to_tensor(x, place=paddle.CPUPlace()) for x in workloads.proposals_inputs()]
    check(device, tensors, **workloads.PROPOSAL_OPTIONS)


def test_proposals_agree_where_growth_is_capped(device):
    scores, deltas, sizes, anchors, variances = rpn_outputs()
    anchors = paddle.concat([anchors[..., :2], anchors[..., :2] + 3], -1)
    check(device, [scores, deltas * 8, sizes, anchors, variances])


def test_without_nms_the_second_limit_does_not_apply(device):
    tensors = rpn_outputs(images=1)
    options = {"pre_nms_top_n": 300, "post_nms_top_n": 10, "nms_thresh": 0.0}
    boxes, scores, counts = paddles(tensors, **options)
    assert counts[0] > 10
    order = np.argsort(-scores[:, 0])  # The CPU kernel leaves them unsorted.
    expected = boxes[order], scores[order], counts
    assert_same_proposals(detfuses(device, tensors, **options), expected)


def test_flat_anchors_and_strided_tensors_are_taken(device):
    scores, deltas, sizes, anchors, variances = tensors = rpn_outputs()

    def channels_last(x):
        return x.transpose([0, 2, 3, 1]).contiguous().transpose([0, 3, 1, 2])

    views = channels_last(scores), channels_last(deltas)
    assert not views[0].is_contiguous()
    results = detfuses(device, [*views, sizes, anchors.flatten(0, 2), variances.flatten(0, 2)])
    assert_same_proposals(results, paddles(tensors))


def test_an_image_with_no_survivor_has_no_rows_where_paddle_invents_one(device):
    tensors = rpn_outputs(images=3)
    tensors[2][1] = 8
    boxes, scores, counts = paddles(tensors, min_size=16.0)
    invented = counts[0]
    assert counts[1] == 1 and not boxes[invented].any()
    counts[1] = 0
    expected = np.delete(boxes, invented, 0), np.delete(scores, invented, 0), counts
    assert_same_proposals(detfuses(device, tensors, min_size=16.0), expected)


def test_tensors_cross_in_both_directions_without_a_copy():
    tensor = rpn_outputs()[0]
    assert paddle.from_dlpack(df.asarray(tensor)).data_ptr() == tensor.data_ptr()


@pytest.mark.parametrize(("theirs", "mine"), migration.calls("Paddle"))
def test_a_row_of_the_migration_guide_holds(theirs, mine):
    names = migration.inputs(lambda array: paddle.to_tensor(array, place=paddle.CPUPlace()))
    expected = eval(theirs, vars(paddle.vision.ops) | names)
    migration.assert_agree(migration.results(mine, names), expected)
