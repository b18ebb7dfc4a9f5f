"""roi_pool, ps_roi_align, deformable_attention and letterbox, against their peers."""

import math

import numpy as np
import pytest
import torch
import torchvision

import detfuse as df
from benchmarks.peers import sampling as peers_sampling
from support.gradient_oracle import check_gradients
from support.oracle import assert_matches, distinct, put, randint, randn, to_torch

POOLS = {
    "roi_pool": ("roi_pool", (3, 2), 0.5),
    "ps_roi_align": ("ps_roi_align", (3, 2), 0.5, 2),
    "ps_roi_align_adaptive": ("ps_roi_align", (3, 2), 0.5, -1),
}
each_pool = pytest.mark.parametrize("pool", POOLS.values(), ids=POOLS)


def rois_of(count):
    """Corners on half pixels of the map, where rounding decides. Many boxes leave the map."""
    low = randint(-8, 24, count, 2).float()
    sides = randint(1, 30, count, 2, seed=1)
    return torch.cat([randint(0, 2, count, 1, seed=2), low, low + sides], 1)


def pooling(library, name, *options):
    return lambda x, boxes: getattr(library.ops, name)(x, boxes, *options)


@each_pool
def test_a_pool_agrees_with_torchvision(device, pool):
    # Few boxes read the map as it is, and many read a copy with its channels last.
    for count in (2, 90):
        arguments = randn(2, 66, 9, 13), rois_of(count)
        result = pooling(df, *pool)(*put(device, arguments))
        assert_matches(result, pooling(torchvision, *pool)(*arguments), 1e-5)


@each_pool
def test_a_pools_gradient_agrees_with_torchvision(device, pool, request):
    if device != "cpu" and -1 in pool:
        request.getfixturevalue("thorough")
    # So few values leave ties in most bins.
    x, rois = randint(0, 4, 2, 66, 9, 13).float(), rois_of(40)
    ours, theirs = pooling(df, *pool), pooling(torchvision, *pool)
    check_gradients(device, lambda xp, *arguments: ours(*arguments), x, rois, reference=theirs)


@each_pool
def test_a_pool_takes_float64_and_a_list_of_boxes(pool):
    x, boxes = randn(2, 6, 9, 13, dtype=torch.float64), list(rois_of(7)[:, 1:].double().split(4))
    assert_matches(pooling(df, *pool)(x, boxes), pooling(torchvision, *pool)(x, boxes), 1e-12)
    assert df.fuse(pooling(df, *pool)).explain(x, boxes).checks == []


def test_roi_pool_skips_nan_as_torchvision_does():
    x = randn(2, 66, 9, 13)
    x[x > 0], x[:, 0], x[:, 1], x[0, 2, 4] = math.nan, math.nan, -math.inf, math.inf
    arguments = x, rois_of(30), (3, 2), 0.5
    assert_matches(df.ops.roi_pool(*arguments), torchvision.ops.roi_pool(*arguments), 0)


@pytest.mark.parametrize("side", [5e3, 1e9, 3e38])
def test_a_huge_box_costs_no_more_than_its_map(side):
    x, rois = distinct(2, 66, 9, 13), torch.tensor([[1, 0, 0, side, side]])
    expected = torch.zeros(1, 66, 3, 2)
    expected[0, :, 0, 0] = x[1].amax((1, 2))
    assert_matches(df.ops.roi_pool(x, rois, (3, 2), 0.5), expected, 0)
    # A bin has about side^2 / 24 samples, of which those on the map are below 1.
    assert df.ops.ps_roi_align(x, rois, (3, 2), 0.5).abs().max() <= 24 * 11 * 15 / side**2


def test_ps_roi_align_of_a_box_with_no_area_is_zero():
    result = df.ops.ps_roi_align(
        randn(2, 66, 9, 13), torch.tensor([[0.0, 4, 4, 4, 4]]), (3, 2), 0.5
    )
    assert_matches(result, torch.zeros(1, 11, 3, 2), 0)


def attention_inputs(channels, dtype=torch.float32):
    """A fifth of the points are outside their map."""
    shapes = torch.tensor([[7, 9], [4, 5], [1, 1]])
    areas = shapes.prod(1)
    value = randn(2, int(areas.sum()), 3, channels, dtype=dtype)
    locations = (distinct(2, 11, 3, 3, 2, 2) * 1.12 - 0.06).to(dtype)
    return value, shapes, areas.cumsum(0) - areas, locations, randn(2, 11, 3, 3, 2, dtype=dtype)


@pytest.mark.parametrize("channels", [1, 32, 71])
def test_deformable_attention_agrees_with_grid_sample(device, channels):
    arguments = attention_inputs(channels)
    result = df.ops.deformable_attention(*put(device, arguments))
    assert_matches(result, peers_sampling.deformable_attention(*arguments), 1e-5)


def test_deformable_attentions_gradients_agree_with_grid_samples(device):
    check_gradients(
        device,
        lambda xp, *arguments: df.ops.deformable_attention(*arguments),
        *attention_inputs(19),
        reference=peers_sampling.deformable_attention,
    )


def test_levels_that_the_host_knows_need_no_run_time_check(device):
    @df.fuse
    def attend(value, locations, weights, shapes, starts):
        tables = df.tensor(shapes), df.tensor(starts)
        return df.ops.deformable_attention(value, *tables, locations, weights)

    value, shapes, starts, *points = arguments = attention_inputs(4)
    tensors, tables = put(device, (value, *points)), (shapes.tolist(), starts.tolist())
    assert not attend.explain(*tensors, *tables).checks
    assert_matches(attend(*tensors, *tables), peers_sampling.deformable_attention(*arguments), 1e-5)
    with pytest.raises(df.BoundsError, match="last key of level 2 is 84"):
        attend(*tensors, [[7, 9], [4, 5], [1, 2]], tables[1])


def test_a_value_that_is_not_finite_reaches_only_the_points_that_touch_it():
    value, *tables, locations, weights = attention_inputs(4)
    locations = 0.5 + locations * torch.tensor([2.0, 0.5])
    clean = df.ops.deformable_attention(value, *tables, locations, weights)
    # The first row of the first level, to which an index that is off the map might be clamped.
    value[:, :9] = math.nan
    assert torch.equal(df.ops.deformable_attention(value, *tables, locations, weights), clean)


@pytest.mark.parametrize(
    ("position", "change", "error", "text"),
    [
        (0, lambda x: x[:, :-1], df.BoundsError, "last key of level 2 is 83, but value has 83"),
        (0, lambda x: x[0], df.ShapeError, r"value must be \[B, S, M, D\]"),
        (1, lambda x: x.float(), TypeError, "must hold integers"),
        (2, lambda x: x[:2], df.ShapeError, r"level_start_index \[L\], got \[3, 2\] and \[2\]"),
        (3, lambda x: x[:, :, :2], df.ShapeError, "sampling_locations must be"),
        (4, lambda x: x.flatten(3), df.ShapeError, r"weights must be \[2, 11, 3, 3, 2\]"),
    ],
)
def test_deformable_attention_names_what_does_not_fit(position, change, error, text):
    arguments = list(attention_inputs(4))
    arguments[position] = change(arguments[position])
    with pytest.raises(error, match=text):
        df.ops.deformable_attention(*arguments)


SIZES = [(48, 64), (37, 23), (200, 31), (9, 13), (25, 128), (27, 128), (1, 1)]
"""At 64 x 64, heights of 25 and 27 scale to halves, which go to the even number."""


def photos(sizes, channels=3):
    return [randint(0, 256, *size, channels, dtype=torch.uint8) for size in sizes]


def yolo_letterbox(cv2, image, new_shape, auto=False, scale_fill=False, scaleup=True):
    """An image, by YOLO's steps, and the scale and the shift that those give it."""
    own, target = np.array(image.shape[1::-1]), np.array(new_shape[::-1])
    ratios = np.full(2, min(*target / own, math.inf if scaleup else 1))
    if scale_fill and not auto:
        ratios = target / own
    size = np.rint(own * ratios).astype(int)
    slack = (target - size) % 32 if auto else target - size
    (left, top), (right, bottom) = slack // 2, slack - slack // 2
    resized = cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)
    padded = cv2.copyMakeBorder(resized, top, bottom, left, right, 0, value=(114,) * 3)
    return padded, size / own, (left, top)


@pytest.mark.parametrize(
    ("sizes", "new_shape", "options"),
    [
        (SIZES, (64, 64), {}),
        (SIZES, (45, 77), {"scaleup": False}),
        (SIZES, (45, 77), {"scale_fill": True, "scaleup": False}),
        ([(50, 131)] * 2, (96, 96), {"auto": True, "scale_fill": True}),
    ],
    ids=["plain", "no_scaleup", "scale_fill", "auto"],
)
def test_letterbox_of_bytes_is_within_one_level_of_opencv(device, sizes, new_shape, options):
    cv2 = pytest.importorskip("cv2", reason="OpenCV is the peer")
    images = photos(sizes)
    batch, *geometry = to_torch(df.ops.letterbox(put(device, images), new_shape, **options))
    each = [yolo_letterbox(cv2, image.numpy(), new_shape, **options) for image in images]
    expected, *expected_geometry = (torch.from_numpy(np.stack(x)) for x in zip(*each, strict=True))
    torch.testing.assert_close(batch, expected, atol=1, rtol=0)
    assert_matches(geometry, [x.float() for x in expected_geometry], 0)


@pytest.mark.parametrize("channels", [1, 3])
def test_letterbox_of_floats_agrees_with_interpolate_and_pad(device, channels):
    images = [image / 255 for image in photos(SIZES, channels)]
    result = df.ops.letterbox(put(device, images), 64, [0.5] * channels)
    assert_matches(result.images, peers_sampling.boxed(images, 64, 0.5), 1e-5)


def test_letterbox_passes_gradients_to_float_images():
    images = [image / 255 for image in photos(SIZES[:2])]
    ours, theirs = ([x.clone().requires_grad_() for x in images] for _ in range(2))
    weights = randn(2, 32, 32, 3)
    df.ops.letterbox(ours, 32, (0.5, 0.5, 0.5)).images.backward(weights)
    peers_sampling.boxed(theirs, 32, 0.5).backward(weights)
    assert_matches([x.grad for x in ours], [x.grad for x in theirs], 1e-5)


def test_letterbox_is_compiled_once_for_any_number_and_size_of_images(device):
    batch = df.fuse(lambda images: df.ops.letterbox(images, 64).images)
    first = to_torch(batch(put(device, photos(SIZES))))
    compilations = df.stats().compilations
    for chosen in (slice(1), slice(1, 4), slice(6, 7)):
        assert torch.equal(to_torch(batch(put(device, photos(SIZES[chosen])))), first[chosen])
    assert (batch.trace_count, df.stats().compilations) == (1, compilations)


@pytest.mark.parametrize("channels", [3, 8])
def test_one_wide_image_costs_letterbox_no_scratch(channels):
    images = photos([(2, 100_000), (300, 20)], channels)
    means = df.fuse(lambda x: df.ops.letterbox(x, 640, [0] * channels).images.float().mean((1, 2)))
    for target in ("cpu", "sm_90"):
        assert means.explain(images, target=target).scratch_bytes < images[0].nbytes


def test_letterbox_of_an_image_too_thin_to_show_is_all_color():
    images = photos([(0, 0), (0, 9), (9, 0), (1, 500)])
    batch, ratios, padding = df.ops.letterbox(images, 64, (1, 2, 3))
    assert torch.equal(batch, torch.tensor([1, 2, 3], dtype=torch.uint8).expand(4, 64, 64, 3))
    assert ratios.isfinite().all()
    assert padding.tolist() == [[32, 32], [0, 32], [32, 0], [0, 32]]


@pytest.mark.parametrize("size", [(1503, 3200), (3200, 1503), (13, 5000), (4001, 9), (31, 47)])
def test_letterbox_s_ratios_and_padding_lead_back_to_the_photo(size):
    """Each pixel of this photo holds its own centre."""
    y, x = torch.meshgrid(*(torch.arange(n, dtype=torch.float64) for n in size), indexing="ij")
    batch, ratios, padding = df.ops.letterbox([torch.stack([x, y], 2) + 0.5], 640, (-1, -1))
    shown = (batch[0, :, :, 0] >= 0).nonzero()
    places = (shown.flip(1) + 0.5 - padding) / ratios
    inside = torch.minimum(places.clamp(min=0.5), torch.tensor(size[::-1]) - 0.5)
    assert (ratios.dtype, padding.dtype) == (torch.float64, torch.float64)
    torch.testing.assert_close(batch[0, shown[:, 0], shown[:, 1]], inside, atol=1e-9, rtol=0)
