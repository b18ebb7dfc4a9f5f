import math

import numpy as np
import pytest
import torch
import torchvision

import detfuse as df
from benchmarks import peers
from benchmarks.inputs.scenes import random_boxes
from support.oracle import assert_matches, check, put, randint, randn

# For an image of 96 x 128: partly and wholly outside, on the edge, tiny, empty, inverted, huge.
AWKWARD_BOXES = [
    [-20, -30, 40, 25],
    [100, 70, 170, 140],
    [200, 200, 260, 250],
    [-90, -90, -10, -10],
    [0, 0, 128, 96],
    [50.2, 40.1, 50.9, 40.6],
    [30, 30, 30, 30],
    [60, 60, 20, 20],
    [-300, -200, 500, 400],
]
SCALES = [1 / 4, 1 / 8, 1 / 16, 1 / 32]


def boxes(count, image_size=(96, 128), seed=0):
    return torch.from_numpy(random_boxes(np.random.default_rng(seed), count, image_size))


def rois(images=2):
    corners = torch.cat([boxes(20), torch.tensor(AWKWARD_BOXES)])
    return torch.cat([randint(0, images, len(corners), 1), corners], 1)


def assert_within_1e4(results, expected):
    torch.testing.assert_close(torch.from_dlpack(results.cpu()), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("aligned", [False, True], ids=["unaligned", "aligned"])
@pytest.mark.parametrize("ratio", [-1, 2], ids=["adaptive", "fixed"])
def test_roi_align_agrees_with_torchvision(device, aligned, ratio):
    arguments = randn(2, 19, 24, 32), rois(), (7, 5), 0.25, ratio, aligned
    results = df.ops.roi_align(*put(device, arguments))
    assert_within_1e4(results, torchvision.ops.roi_align(*arguments))


@pytest.mark.parametrize("aligned", [False, True], ids=["unaligned", "aligned"])
@pytest.mark.parametrize("ratio", [-1, 2], ids=["adaptive", "fixed"])
def test_multiscale_roi_align_agrees_with_torchvision(device, aligned, ratio):
    features = [randn(2, 8, int(640 * s), int(768 * s), seed=i) for i, s in enumerate(SCALES)]
    per_image = [boxes(40, (640, 768)), 6 * torch.tensor(AWKWARD_BOXES)]
    options = {"sampling_ratio": ratio, "aligned": aligned}
    results = df.ops.multiscale_roi_align(*put(device, (features, per_image)), 7, SCALES, **options)
    assert_within_1e4(
        results, peers.multiscale_roi_align(features, per_image, 7, SCALES, **options)
    )


def test_levels_are_chosen_as_torchvision_s_own_pooler_chooses_them():
    features = [randn(1, 4, int(800 * s), int(1216 * s), seed=i) for i, s in enumerate(SCALES)]
    per_image = [boxes(300, (800, 1216))]
    pooler = torchvision.ops.MultiScaleRoIAlign(list("abcd"), 7, 2)
    expected = pooler(dict(zip("abcd", features, strict=True)), per_image, [(800, 1216)])
    assert_within_1e4(df.ops.multiscale_roi_align(features, per_image, 7, SCALES, 2), expected)


def test_a_box_just_short_of_a_level_reaches_it_by_torchvision_s_rule_alone(device):
    features = [torch.full((1, 1, 32, 32), 3.0), torch.full((1, 1, 16, 16), 4.0)]
    arguments = *put(device, (features, [torch.tensor([[0, 0, 223.9999, 223.9999]])])), 1
    for rule, level in ("detectron2", 3), ("torchvision", 4):
        pooled = df.ops.multiscale_roi_align(*arguments, [1 / 8, 1 / 16], 1, level_rule=rule)
        assert pooled.item() == level


def test_many_boxes_on_many_channels(device):
    """Enough work for the scheduler to repack the features."""
    arguments = randn(1, 70, 24, 32), [boxes(150)], 7, 0.25, -1, True
    results = df.ops.roi_align(*put(device, arguments))
    assert_within_1e4(results, torchvision.ops.roi_align(*arguments))


def test_boxes_as_lists_with_none_one_or_many(device):
    for counts in [(3, 0, 1), (0, 0), (1,)]:
        x, per_image = randn(len(counts), 3, 24, 32), [boxes(n, seed=n) for n in counts]
        check(
            device, lambda xp, x, b: xp.ops.roi_align(x, b, 3, 0.25), x, per_image, tolerance=1e-4
        )


@pytest.mark.parametrize("image", [2, -1, math.nan])
def test_a_bad_image_index_raises_with_row_and_value_and_the_next_call_works(device, image):
    x, good = randn(2, 19, 24, 32), rois()
    bad = good.clone()
    bad[17, 0] = image
    message = rf"(?i)roi_align: boxes\[17, 0\] is {image}, but input has 2 images \(valid: 0\.\.1\)"
    with pytest.raises(df.BoundsError, match=message):
        df.ops.roi_align(*put(device, (x, bad)), (7, 5), 0.25)
    results = df.ops.roi_align(*put(device, (x, good)), (7, 5), 0.25)
    assert_within_1e4(results, torchvision.ops.roi_align(x, good, (7, 5), 0.25))


def test_a_box_that_is_not_finite_gives_nan_and_leaves_other_rows_alone(device):
    x, spoilt = randn(2, 19, 24, 32), rois()
    expected = torchvision.ops.roi_align(x, spoilt, (7, 5), 0.25)
    spoilt[1, 2], spoilt[4, 3], expected[[1, 4]] = math.nan, math.inf, math.nan
    assert_matches(df.ops.roi_align(*put(device, (x, spoilt)), (7, 5), 0.25), expected, 1e-4)


def test_an_infinite_feature_spoils_only_the_bins_that_sample_it(device):
    x = randn(2, 19, 24, 32)
    x[:, ::2, -1], x[:, 1::2, 10, 12] = math.inf, -math.inf
    arguments = x, rois(), (7, 5), 0.25
    expected = torchvision.ops.roi_align(*arguments).nan_to_num(99, 99, 99)
    assert (expected == 99).any()
    found = df.fuse(lambda *given: df.ops.roi_align(*given).nan_to_num(99, 99, 99))
    assert_matches(found(*put(device, arguments)), expected, 1e-4)


def test_a_check_of_constants_against_a_size_passes_and_fails_like_any_other():
    with_images = df.fuse(lambda rows: df.ops.boxes_to_rois(rows, df.tensor([1, 2]))[:, 0])
    assert with_images(boxes(3)).tolist() == [0, 1, 1]
    with pytest.raises(df.BoundsError, match=r"counts\[1\] is 2, but boxes has 2 rows"):
        with_images(boxes(2))


def test_an_enormous_box_costs_no_more_than_the_map(device):
    x = torch.ones(1, 1, 16, 16)
    huge = torch.tensor([[0, 0, 0, side, side] for side in (5e3, 1e6, 1e30)])
    corner = df.ops.roi_align(*put(device, (x, huge)), (7, 5)).numpy()[:, 0, 0, 0]
    # The samples are a pixel apart, so 16 x 16 of the first bin's are on the map.
    expected = [256 / (math.ceil(side / 7) * math.ceil(side / 5)) for side in (5e3, 1e6)]
    np.testing.assert_allclose(corner, [*expected, 0], rtol=1e-5)


def test_an_empty_map_gives_zeros(device):
    arguments = put(device, (torch.empty(1, 2, 0, 8), torch.tensor([[0.0, 0, 0, 4, 4]])))
    assert_matches(df.ops.roi_align(*arguments, (7, 5)), torch.zeros(1, 2, 7, 5))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_features_of_other_types_take_float32_boxes(device, dtype):
    x = randn(2, 8, 24, 32, dtype=dtype)
    expected = torchvision.ops.roi_align(x.double(), rois().double(), 3, 0.25).to(dtype)
    tolerance = max(1e-4, torch.finfo(dtype).eps)
    assert_matches(df.ops.roi_align(*put(device, (x, rois())), 3, 0.25), expected, tolerance)


@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "cxcywh"])
def test_box_iou_agrees_with_torchvision(device, fmt):
    a, b = (torchvision.ops.box_convert(boxes(n, seed=n), "xyxy", fmt) for n in (33, 9))
    check(device, lambda xp, a, b: xp.ops.box_iou(a, b, fmt), a, b)


def test_box_iou_of_empty_boxes_is_zero_and_half_boxes_do_not_overflow(device):
    both = put(device, torch.tensor([[4, 4, 4, 4], [0, 0, 400, 400]], dtype=torch.float16))
    assert df.ops.box_iou(both, both).tolist() == [[0, 0], [0, 1]]


def test_lane_anchor_features_cut_a_column_from_each_row(device):
    features, columns = randn(2, 6, 12, 20), randint(-3, 24, 31, 11)
    taken = features[:, :, torch.arange(11), columns.clamp(0, 19)]
    expected = (taken * ((columns >= 0) & (columns <= 20))).permute(0, 2, 1, 3)[..., None]
    assert_matches(df.ops.lane_anchor_features(*put(device, (features, columns))), expected, 0)
