"""Voxelization and NMS equal mmcv's CPU ops exactly: values, order, shapes and types.

Deformable attention agrees but for rounding, as do the ops on rotated boxes in mmcv's angles.
"""

import numpy as np
import pytest

import detfuse as df
from benchmarks.inputs.sweeps import shifted_copies
from benchmarks.peers.process import PeerProcess
from benchmarks.workloads import nms_inputs
from benchmarks.workloads.rotated import rotated_boxes, rotated_nms_inputs
from benchmarks.workloads.sampling import deformable_attention_inputs
from support import migration

# voxel_size, point_cloud_range, max_num_points and max_voxels. The first five are detectors'.
SET_UPS = {
    "pointpillars_kitti": ((0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1), 32, 16000),
    "pointpillars_nuscenes": ((0.25, 0.25, 8), (-50, -50, -5, 50, 50, 3), 64, 40000),
    "pointpillars_waymo": ((0.32, 0.32, 6), (-74.88, -74.88, -2, 74.88, 74.88, 4), 20, 32000),
    "second": ((0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1), 5, 16000),
    "centerpoint": ((0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3), 10, 120000),
    "crowded_voxels": ((5, 5, 5), (-50, -50, -5, 50, 50, 5), 100, 1000),
    "few_voxels": ((0.5, 0.5, 8), (-50, -50, -5, 50, 50, 3), 3, 100),
    "partial_last_cell": ((0.25, 0.25, 2), (0, -10, -3, 10.1, 10.2, 2), 8, 5000),
}
each_set_up = pytest.mark.parametrize("set_up", SET_UPS.values(), ids=SET_UPS)


@pytest.fixture(scope="module")
def mmcv():
    with PeerProcess("mmcv") as process:
        yield process.call


def assert_all_equal(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.fixture
def check(ours, mmcv):
    def assert_equal(name, *arguments):
        results, expected = ours(name, *arguments), mmcv(name, *arguments)
        if isinstance(expected, list):
            assert_all_equal(results, expected)
        else:
            assert_all_equal([results], [expected])
        return expected

    return assert_equal


@each_set_up
def test_dynamic_voxelize_gives_each_point_the_same_cell(check, sweep, set_up):
    coors = check("dynamic_voxelize", sweep, *set_up[:2])
    assert (coors >= 0).any()


@each_set_up
def test_voxelize_gives_the_same_voxels_in_the_same_order(check, sweep, set_up):
    _, _, counts = check("voxelize", sweep, *set_up)
    assert len(counts) > 0


def test_voxelize_keeps_the_same_points_of_a_shuffled_sweep(check, sweep):
    shuffled = np.random.default_rng(0).permutation(sweep)
    _, _, counts = check("voxelize", shuffled, *SET_UPS["few_voxels"])
    assert (len(counts), counts.max()) == (100, 3), "both limits should be reached"


def test_voxelize_agrees_on_ten_sweeps_in_one_cloud(check, sweep):
    check("voxelize", shifted_copies(sweep, 10), *SET_UPS["pointpillars_nuscenes"])


def test_a_list_of_clouds_is_voxelized_as_each_would_be_alone(ours, mmcv, sweep):
    clouds = [sweep[::2], sweep[:0], sweep[1::2], sweep[:40]]
    set_up = SET_UPS["few_voxels"]

    def with_sample_first(coors):
        return np.concatenate([np.insert(item, 0, i, axis=1) for i, item in enumerate(coors)])

    voxels, coors, counts = zip(*(mmcv("voxelize", item, *set_up) for item in clouds), strict=True)
    expected = np.concatenate(voxels), with_sample_first(coors), np.concatenate(counts)
    assert_all_equal(ours("voxelize", clouds, *set_up), expected)

    expected = with_sample_first(mmcv("dynamic_voxelize", item, *set_up[:2]) for item in clouds)
    result = ours("dynamic_voxelize", clouds, *set_up[:2])
    np.testing.assert_array_equal(result, expected, strict=True)


def border_points(voxel_size, point_cloud_range):
    """A reciprocal, a fused multiply-add or double precision would each move some of these."""
    size, (low, high) = np.array(voxel_size), np.reshape(point_cloud_range, (2, 3))
    cells = np.random.default_rng(0).integers(-1, (high - low) / size + 2, (4000, 3))
    on = (low + cells * size).astype(np.float32)
    return np.concatenate([on, np.nextafter(on, -np.inf), np.nextafter(on, np.inf)])


@each_set_up
def test_points_on_and_beside_cell_borders_fall_on_the_same_side(check, set_up):
    points = border_points(*set_up[:2])
    check("dynamic_voxelize", points, *set_up[:2])
    check("voxelize", points, *set_up)


@pytest.mark.parametrize("name", ["pointpillars_waymo", "centerpoint"])
def test_a_grid_that_is_constant_in_the_graph_gives_the_same_voxels(device, mmcv, name):
    points = border_points(*SET_UPS[name][:2])
    fused = df.fuse(lambda x: df.ops.voxelize(x, *SET_UPS[name]))
    results = fused(df.asarray(points, device=device))
    assert_all_equal([item.numpy() for item in results], mmcv("voxelize", points, *SET_UPS[name]))


def test_extreme_coordinates_are_kept_or_dropped_alike(check):
    """The quotient of the smallest negative number is -0, which is inside the range."""
    extremes = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, 2.0**34, -0.0, -1e-45, 1])
    points = np.stack(np.meshgrid(extremes, extremes, extremes), -1).reshape(-1, 3)
    grid = (4, 4, 4), (0, 0, 0, 8, 8, 8)
    check("dynamic_voxelize", points, *grid)
    check("voxelize", points, *grid, 100, 8)


@pytest.mark.parametrize("count", [0, 7])
def test_a_cloud_with_no_point_in_range_gives_no_voxel(check, count):
    points = np.full((count, 4), 1000, np.float32)
    check("dynamic_voxelize", points, *SET_UPS["second"][:2])
    _, _, counts = check("voxelize", points, *SET_UPS["second"])
    assert len(counts) == 0


def crowd(count):
    """Boxes jittered around objects. No two scores are equal, since mmcv's sort is not stable."""
    return nms_inputs(count, count // 50 + 1)


@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.5, 0.7])
@pytest.mark.parametrize("count", [1, 65, 1000, 10000])
def test_nms_keeps_the_same_boxes(check, count, threshold):
    check("nms", *crowd(count), threshold)


@pytest.mark.parametrize("threshold", [0.25, 0.3, 0.5])
def test_nms_agrees_where_overlaps_equal_the_threshold(check, threshold):
    rng = np.random.default_rng(0)
    corner, sides = rng.integers(0, 40, (2000, 2)), rng.integers(1, 11, (2000, 2))
    boxes = np.concatenate([corner, corner + sides], 1).astype(np.float32)
    check("nms", boxes, crowd(2000)[1], threshold)


def test_batched_nms_keeps_the_same_boxes(check):
    classes = np.random.default_rng(0).integers(0, 5, 3000)
    check("batched_nms", *crowd(3000), classes, 0.5)


def in_radians(boxes, clockwise=True):
    turned = boxes.copy()
    turned[:, -1] = np.radians(boxes[:, -1]) * (-1 if clockwise else 1)
    return turned


@pytest.mark.parametrize("clockwise", [False, True])
def test_roi_align_rotated(ours, mmcv, clockwise):
    rng = np.random.default_rng(0)
    maps = rng.standard_normal((1, 5, 50, 76), np.float32)
    rois = np.pad(rotated_boxes(rng, 60), ((0, 0), (1, 0)))
    expected = mmcv("roi_align_rotated", maps, in_radians(rois, clockwise), 7, 1 / 16, 0, clockwise)
    result = ours("roi_align_rotated", maps, rois, 7, 1 / 16)
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4)


def test_iou_and_nms_of_rotated_boxes(ours, mmcv):
    boxes, scores = rotated_nms_inputs(500, 30)
    expected = mmcv("box_iou_rotated", in_radians(boxes[:50]), in_radians(boxes[50:]))
    result = ours("box_iou_rotated", boxes[:50], boxes[50:])
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5)
    expected = mmcv("nms_rotated", in_radians(boxes), scores, 0.5)
    np.testing.assert_array_equal(ours("nms_rotated", boxes, scores, 0.5), expected, strict=True)


@pytest.mark.parametrize("channels", [5, 32])
def test_deformable_attention_and_its_gradients_agree(ours, mmcv, device, channels):
    arguments = deformable_attention_inputs(queries=50, channels=channels)
    expected = mmcv("deformable_attention", *arguments)
    np.testing.assert_allclose(ours("deformable_attention", *arguments), expected, 0, 1e-4)

    @df.fuse
    def gradients(value, shapes, starts, locations, weights, gradient):
        result = df.ops.deformable_attention(value, shapes, starts, locations, weights)
        return df.grad(result, [value, locations, weights], gradient)

    # In float32, rounding puts a few points in another cell, where the slope is another.
    wide = [x.astype("f8") if x.dtype.kind == "f" else x for x in (*arguments, expected)]
    found = gradients(*(df.asarray(x, device=device) for x in wide))
    for gradient, wanted in zip(found, mmcv("deformable_attention_gradients", *wide), strict=True):
        np.testing.assert_allclose(gradient.numpy(), wanted, 1e-9, 1e-9, strict=True)


@pytest.mark.parametrize(("theirs", "mine"), migration.calls("mmcv"))
def test_a_row_of_the_migration_guide_holds(mmcv, theirs, mine):
    names = migration.inputs()
    migration.assert_agree(migration.results(mine, names), mmcv("evaluate", theirs, names))
