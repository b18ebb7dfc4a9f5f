"""The 3-D ROIAlign and 3-D NMS of docs/guide/own_ops.md, as that page has them."""

import io
import math

import pytest
import torch
import torch.nn.functional as F
import torchvision

import detfuse as df
from support import manual
from support.oracle import assert_matches, distinct, put, randint, randn, to_torch

BINS = (2, 3, 2)
VOLUMES = randn(2, 3, 6, 9, 11)


@pytest.fixture(scope="module")
def guide():
    return manual.run(manual.DOCS / "guide/own_ops.md")


@pytest.fixture(scope="module")
def pool_and_gradient(guide):
    @df.fuse
    def both(volumes, boxes, images, cotangent, scale):
        pooled = guide["roi_align_3d"](volumes, boxes, images, BINS, scale)
        return pooled, df.grad(pooled, volumes, cotangent)[0]

    return both


@pytest.fixture
def pool(pool_and_gradient, device):
    """Gives the result, and the gradient of `volumes` for `cotangent_of` that result."""

    def call(volumes, boxes, images, scale=1.0):
        cotangent = cotangent_of(len(boxes), volumes.shape[1])
        return to_torch(pool_and_gradient(*put(device, (volumes, boxes, images, cotangent)), scale))

    return call


@pytest.fixture
def nms(guide, device):
    return lambda *arguments: to_torch(guide["nms_3d"](*put(device, arguments))).tolist()


def cotangent_of(boxes, channels):
    return randn(boxes, channels, *BINS, seed=1)


def with_gradient(reference, volumes):
    volumes = volumes.clone().requires_grad_()
    pooled = reference(volumes)
    return pooled.detach(), torch.autograd.grad(pooled, volumes, cotangent_of(*pooled.shape[:2]))[0]


def random_boxes(count, low, high, seed=0):
    ends = low + distinct(count, 2, 3, seed=seed) * (torch.tensor(high) - low)
    return ends.sort(1).values.flatten(1)


def by_grid_sample(volumes, box, image):
    """For a box inside its volume."""
    first, last, bins = box[:3], box[3:], torch.tensor(BINS[::-1])
    points = ((last - first) / bins).ceil().long() * bins
    x, y, z = (
        (first[a] + (torch.arange(n) + 0.5) / n * (last[a] - first[a])) / volumes.shape[4 - a]
        for a, n in enumerate(points.tolist())
    )
    grid = torch.stack(torch.meshgrid(z, y, x, indexing="ij")[::-1], -1) * 2 - 1
    samples = F.grid_sample(volumes[image][None], grid[None], "bilinear", "border", False)
    return F.adaptive_avg_pool3d(samples, BINS)


def test_each_bin_is_the_mean_of_trilinear_samples(pool):
    boxes, images = random_boxes(12, 0, (11, 9, 6)), randint(0, 2, 12)
    expected = with_gradient(
        lambda x: torch.cat([by_grid_sample(x, *row) for row in zip(boxes, images, strict=True)]),
        VOLUMES,
    )
    assert_matches(pool(VOLUMES, boxes * 4, images, 0.25), expected, 1e-5)


@pytest.mark.parametrize("thin", range(3), ids="zyx")
def test_a_volume_one_voxel_thick_pools_as_in_torchvision_past_its_edges_too(pool, thin):
    volumes, images = VOLUMES.narrow(2 + thin, 0, 1).contiguous(), randint(0, 2, 30)
    boxes = random_boxes(30, -8, (20, 18, 14))
    boxes[:10] = boxes[:10].round()  # Some samples are then exactly on the edge of what counts.
    boxes[-1], boxes[-2] = 3, torch.tensor([5, 5, 5, 1, 1, 1])  # Empty, and inverted.
    boxes[:, 2 - thin], boxes[:, 5 - thin] = 0, 1
    flat = boxes[:, [column for column in range(6) if column % 3 != 2 - thin]]
    rois, bins = torch.cat([images[:, None], flat], 1), BINS[:thin] + BINS[thin + 1 :]

    def reference(x):
        pooled = torchvision.ops.roi_align(x.squeeze(2 + thin), rois, bins, aligned=True)
        return pooled.unsqueeze(2 + thin).expand(-1, -1, *BINS)

    assert_matches(pool(volumes, boxes, images), with_gradient(reference, volumes), 1e-5)


def test_its_first_and_second_derivatives_match_finite_differences(guide):
    volumes = randn(2, 1, 2, 3, 3, dtype=torch.float64).requires_grad_()
    boxes, images = random_boxes(3, -2, (5, 5, 4)), torch.tensor([1, 0, 1])

    def pooled(x):
        return guide["roi_align_3d"](x, boxes, images, (1, 2, 1))

    assert torch.autograd.gradcheck(pooled, volumes)
    assert torch.autograd.gradgradcheck(pooled, volumes)


@pytest.mark.parametrize("image", [2, -1, 2**32])
def test_a_bad_image_index_raises_and_the_next_call_works(pool, image):
    boxes, images = random_boxes(3, 0, (11, 9, 6)), torch.tensor([0, 1, 1])
    before = pool(VOLUMES, boxes, images)
    with pytest.raises(df.BoundsError, match=rf"roi_align_3d: index\[1, .* is {image}, but .* 2 "):
        pool(VOLUMES, boxes, torch.tensor([0, image, 1]))
    assert_matches(pool(VOLUMES, boxes, images), before, 0)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e30])
def test_a_box_that_is_not_finite_gives_nan_and_sends_no_gradient(pool, value):
    boxes, images = random_boxes(7, 0, (11, 9, 6)), randint(0, 2, 7)
    boxes[1:].diagonal().fill_(value)
    pooled, gradient = pool(VOLUMES, boxes, images)
    assert pooled[1:].isnan().all()
    boxes[1:] = 0
    expected, its_gradient = pool(VOLUMES, boxes, images)
    assert_matches((pooled[0], gradient), (expected[0], its_gradient), 0)


def test_a_vast_box_visits_only_the_samples_in_the_volume(pool):
    boxes = torch.tensor([[0, 0, 0, 2e5, 3e5, 2e5]])
    pooled, _ = pool(torch.ones_like(VOLUMES), boxes, torch.tensor([0]))
    assert pooled.sum() * 1e15 == pytest.approx(3 * (6 + 1) * (9 + 1) * (11 + 1), rel=1e-4)


def test_no_boxes_or_no_channels_give_empty_results(pool):
    boxes, images = random_boxes(3, 0, (11, 9, 6)), randint(0, 2, 3)
    expected = torch.empty(0, 3, *BINS), torch.zeros_like(VOLUMES)
    assert_matches(pool(VOLUMES, boxes[:0], images[:0]), expected)
    assert pool(VOLUMES[:, :0].clone(), boxes, images)[0].shape == (3, 0, *BINS)
    with pytest.raises(df.BoundsError, match="has 0 elements"):
        pool(VOLUMES[:0], boxes, images)


def test_sizes_that_do_not_fit_are_refused(guide):
    boxes, images, scores = random_boxes(3, 0, (11, 9, 6)), randint(0, 2, 3), distinct(3)
    for op, arguments, message in [
        ("roi_align_3d", (VOLUMES[0], boxes, images, BINS), "three axes"),
        ("roi_align_3d", (VOLUMES, boxes[:, :4], images, BINS), r"\[K, 6\]"),
        ("roi_align_3d", (VOLUMES, boxes, images[:2], BINS), r"images must be \[K\]"),
        ("roi_align_3d", (VOLUMES[:, :, :0], boxes, images, BINS), "no voxels"),
        ("nms_3d", (boxes[:, :4], scores, 0.5), r"\[N, 6\]"),
        ("nms_3d", (boxes, scores[:2], 0.5), r"scores must be \[N\]"),
    ]:
        with pytest.raises(df.ShapeError, match=message):
            guide[op](*arguments)


@pytest.mark.parametrize("thin", range(3), ids="xyz")
def test_boxes_of_one_thickness_are_suppressed_as_in_torchvision(nms, thin):
    boxes, scores = random_boxes(300, 0, (40, 40, 40)), distinct(300)
    boxes[:, thin], boxes[:, thin + 3] = 3, 5
    flat = boxes[:, [column for column in range(6) if column % 3 != thin]]
    for threshold in (0.1, 0.5):
        assert (
            nms(boxes, scores, threshold) == torchvision.ops.nms(flat, scores, threshold).tolist()
        )


def test_overlap_is_that_of_the_voxels_which_two_boxes_cover(nms):
    boxes, scores = random_boxes(80, 0, (8, 8, 8)).round(), distinct(80)
    covered = torch.zeros(80, 8, 8, 8, dtype=torch.bool)
    for voxels, (x1, y1, z1, x2, y2, z2) in zip(covered, boxes.long(), strict=True):
        voxels[z1:z2, y1:y2, x1:x2] = True
    kept = []
    for j in scores.argsort(descending=True).tolist():
        both, either = covered[kept] & covered[j], covered[kept] | covered[j]
        if not (4 * both.sum((1, 2, 3)) > either.sum((1, 2, 3))).any():
            kept.append(j)
    assert 20 < len(kept) < 70
    assert nms(boxes, scores, 0.25) == kept
    assert nms(boxes, scores, 0.25, 5) == kept[:5]


def test_what_is_not_finite_is_not_kept_and_suppresses_nothing(nms):
    boxes = torch.tensor([0.0, 0, 0, 4, 4, 4]).repeat(5, 1)
    boxes[0, 2], boxes[1, 5] = math.nan, math.inf
    assert nms(boxes, torch.tensor([9, 8, math.nan, 1, 1]), 0.5) == [3]
    assert nms(boxes[:0], torch.empty(0), 0.5) == []


def test_a_saved_graph_of_both_ops_runs_at_other_sizes(guide):
    class Head(torch.nn.Module):
        def forward(self, *arguments):
            return guide["best_crops"](*arguments)

    rows = random_boxes(9, 0, (11, 9, 6)), randint(0, 2, 9), distinct(9)
    count, file = {0: torch.export.Dim("count")}, io.BytesIO()
    sizes = ((None, count, count, count),)
    torch.export.save(torch.export.export(Head(), (VOLUMES, *rows), dynamic_shapes=sizes), file)
    file.seek(0)
    boxes, images, scores = (x[:6] for x in rows)
    kept = guide["nms_3d"](boxes, scores, 0.5)
    assert_matches(
        torch.export.load(file).module()(VOLUMES, boxes, images, scores),
        guide["roi_align_3d"](VOLUMES, boxes[kept], images[kept], (4, 7, 7)),
    )
