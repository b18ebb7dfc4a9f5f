"""The LiDAR ops, against their definitions in PyTorch's tensor code."""

import math

import pytest
import torch
import torch.nn.functional as F

import detfuse as df
from benchmarks.workloads import CANVAS, CLOUD_RANGE, VOXEL_SIZE, pillars, voxelize_inputs
from support.oracle import assert_matches, peak_bytes, put, randn

COARSE = (5.0, 5.0, 4.0), CLOUD_RANGE


def cloud(count, seed=0):
    """A fifth of it is outside the range."""
    points = randn(count, 4, seed=seed) * torch.tensor([25, 25, 2, 1])
    points[5::97, 1], points[6::97, 0] = math.nan, math.inf
    return points


def cells_of(points, size, limits):
    size, (low, high) = torch.tensor(size), torch.tensor(limits).view(2, 3)
    cells = ((points[:, :3] - low) / size).floor()
    inside = ((cells >= 0) & (cells < ((high - low) / size).round())).all(1, keepdim=True)
    return torch.where(inside, cells, -1).flip(1).int()


def scattered(features, coors, reduce):
    inside = (coors >= 0).all(1)
    cells, voxels = coors[inside].unique(dim=0, return_inverse=True)
    index = voxels[:, None].expand(-1, features.shape[1])
    rows = features.new_zeros(len(cells), features.shape[1])
    rows.scatter_reduce_(0, index, features[inside], reduce, include_self=False)
    return rows, cells, torch.full((len(coors),), -1).masked_scatter(inside, voxels)


def with_sample(coors):
    return torch.cat([F.pad(item, (1, 0), value=sample) for sample, item in enumerate(coors)])


def test_cells_come_from_the_true_quotient_and_points_outside_get_minus_one(device):
    points, grid = (cloud(3000) * 20).round() / 100, ((0.1, 0.1, 0.1), (-8, -8, -1, 8.03, 8, 1))
    expected = cells_of(points, *grid)
    assert 0 < (expected[:, 0] < 0).sum() < 1500
    assert_matches(df.ops.dynamic_voxelize(put(device, points), *grid), expected)


def test_voxelize_keeps_the_first_voxels_and_their_first_points(device):
    def first_come(points, max_points, max_voxels):
        voxels = {}
        for point, cell in zip(points, map(tuple, cells_of(points, *COARSE).tolist()), strict=True):
            if cell[0] >= 0 and (cell in voxels or len(voxels) < max_voxels):
                voxels.setdefault(cell, []).append(point)
        held = [torch.stack(rows[:max_points]) for rows in voxels.values()]
        padded = [F.pad(rows, (0, 0, 0, max_points - len(rows))) for rows in held]
        counts = torch.tensor(list(map(len, held)))
        return torch.stack(padded), torch.tensor(list(voxels)).int(), counts.int()

    clouds = [cloud(1500), cloud(40, seed=1)]
    voxels, coors, counts = zip(*(first_come(points, 4, 200) for points in clouds), strict=True)
    result = df.ops.voxelize(put(device, clouds), *COARSE, 4, 200)
    assert_matches(result, (torch.cat(voxels), with_sample(coors), torch.cat(counts)), 0)


@pytest.mark.parametrize(("name", "reduce"), [("max", "amax"), ("mean", "mean")])
def test_dynamic_scatter_and_the_way_back(device, name, reduce):
    @df.fuse
    def there_and_back(features, coors):
        rows, cells, inverse = df.ops.dynamic_scatter(features, coors, name, return_inverse=True)
        return rows, cells, inverse, df.ops.voxel_to_point(rows, inverse)

    coors = with_sample([cells_of(cloud(500, seed), *COARSE) for seed in range(2)])
    features = randn(1000, 7)
    rows, cells, inverse = scattered(features, coors, reduce)
    expected = rows, cells, inverse, F.pad(rows, (0, 0, 0, 1))[inverse]
    assert_matches(there_and_back(*put(device, (features, coors))), expected)


def test_pillar_features_are_dynamic_vfe_s(device):
    points = cloud(900)
    coors, xyz = cells_of(points, *COARSE), points[:, :3]
    means, _, inverse = scattered(xyz, coors, "mean")
    centres = (coors.flip(1) + 0.5) * torch.tensor(COARSE[0]) + torch.tensor(CLOUD_RANGE[:3])
    columns = points, xyz - means[inverse], xyz - centres, xyz.norm(dim=1, keepdim=True)
    expected = torch.where(inverse[:, None] >= 0, torch.cat(columns, 1), 0)
    result = df.ops.pillar_features(*put(device, (points, coors)), *COARSE, with_distance=True)
    assert_matches(result, expected, 1e-5)


def test_scatters_over_the_same_coordinates_sort_once():
    def sorts(*reductions):
        def body(features, coors):
            return [df.ops.dynamic_scatter(features, coors, name)[0] for name in reductions]

        plan = df.explain(body, randn(5000, 8), torch.zeros(5000, 3).int(), target="sm_90")
        return sum(kernel.schedule.startswith("sort") for kernel in plan.kernels)

    assert sorts("max", "mean", "sum") == sorts("max") > 0


def maxima_then_means(points, features):
    coors = df.ops.dynamic_voxelize(points, *COARSE)
    maxima = df.ops.dynamic_scatter(features, coors, "max", return_inverse=True)
    return *maxima, df.ops.dynamic_scatter(features, coors, "mean")[0]


def test_voxels_are_the_same_whether_cells_are_marked_or_points_sorted(device):
    fused = df.fuse(maxima_then_means)
    for count in (0, 49, 50, 3000):  # The grid has 16 cells for each of 50 points.
        points, features = cloud(count), randn(count, 5)
        coors = cells_of(points, *COARSE)
        expected = *scattered(features, coors, "amax"), scattered(features, coors, "mean")[0]
        assert_matches(fused(*put(device, (points, features))), expected)


@pytest.mark.parametrize(("count", "sorts"), [(9_999, True), (10_000, False)])
def test_a_maximum_sorts_no_points_on_a_grid_that_is_small_beside_them(count, sorts):
    plan = df.explain(pillars, cloud(count), randn(count, 8), target="sm_90")
    assert any(kernel.schedule.startswith("sort") for kernel in plan.kernels) == sorts


def test_a_cloud_with_points_outside_the_range_runs_with_those_dropped(device):
    points, features = cloud(2000), randn(2000, 3)
    rows, cells, inverse = scattered(features, cells_of(points, VOXEL_SIZE, CLOUD_RANGE), "amax")
    assert (inverse < 0).sum() > 200
    expected = torch.zeros(1, 3, *CANVAS)
    expected[0, :, cells[:, 1], cells[:, 2]] = rows.T
    assert_matches(df.fuse(pillars)(*put(device, (points, features))), expected, 0)


def test_ten_sweeps_in_5_m_voxels_with_64_channels_take_linear_memory():
    @df.fuse
    def encode(points, features):
        return df.ops.dynamic_scatter(features, df.ops.dynamic_voxelize(points, *COARSE))

    points = torch.from_numpy(*voxelize_inputs())
    features = randn(len(points), 64)
    rows, cells, inverse = scattered(features, cells_of(points, *COARSE), "amax")
    assert (inverse + 1).bincount()[1:].max() > 30_000
    result, peak = peak_bytes("cpu", lambda: encode(points, features))
    assert_matches(result, (rows, cells), 0)
    plan = encode.explain(points, features, target="sm_90")
    assert max(peak, plan.scratch_bytes + plan.output_bytes) <= 1.5 * features.nbytes


def test_a_canvas_too_small_for_its_pillars_raises_and_the_next_call_works(device):
    features, coors = put(device, (randn(2, 3), torch.tensor([[0, 0, 1, 2], [1, 0, 3, 40]]).int()))
    with pytest.raises(df.BoundsError, match=r"x of coors\[1\] is 40, but output_shape has 25"):
        df.ops.pillar_scatter(features, coors, (25, 25), 2)
    with pytest.raises(df.BoundsError, match=r"coors\[1\] is 1"):
        df.ops.pillar_scatter(features, coors, (25, 41), 1)
    expected = torch.zeros(2, 3, 25, 41)
    expected[0, :, 1, 2], expected[1, :, 3, 40] = randn(2, 3)
    assert_matches(df.ops.pillar_scatter(features, coors, (25, 41), 2), expected)
    dropped = df.ops.pillar_scatter(features, coors, (25, 25), 2, out_of_range="drop")
    assert_matches(dropped, expected[..., :25])


@pytest.mark.parametrize("count", [0, 9], ids=["no points", "all outside"])
def test_no_points_give_no_voxels_and_an_empty_canvas(device, count):
    points, features = put(device, (torch.full((count, 4), 99.0), randn(count, 3)))
    empty = torch.zeros(0, 4, 4), torch.zeros(0, 4).int(), torch.zeros(0).int()
    assert_matches(df.ops.voxelize([points], *COARSE, 4, 200), empty)
    assert_matches(df.fuse(pillars)(points, features), torch.zeros(1, 3, *CANVAS))
