"""`accelerate` on mmcv's and mmdetection3d's modules. This runs in mmdetection3d's environment.

mmcv's dynamic scatter has no CPU kernel. In the reference, `scatter_in_torch` stands in for that
one function, and all else is the libraries' own code.
"""

import copy
import importlib
import pickle
from unittest import mock

import mmcv.ops
import pytest
import torch

from detfuse.torch import accelerate

# mmdetection3d 1.4 and mmdetection 3.3 ask for mmcv below 2.2, which conda-forge has only for old
# versions of PyTorch.
with mock.patch.object(mmcv, "__version__", "2.1.0"):
    models = importlib.import_module("mmdet3d.models")
voxelize = importlib.import_module("mmdet3d.models.data_preprocessors.voxelize")

GRID = {"voxel_size": [0.4, 0.4, 5], "point_cloud_range": [-51.2, -51.2, -3, 51.2, 51.2, 2]}
EXTRAS = {"with_cluster_center": True, "with_voxel_center": True, "with_distance": True}
CANVAS = [256, 256]


def scatter_in_torch(feats, coors, reduce_type):
    """As in mmcv's CUDA op, a maximum's gradient goes to the first point that has it."""
    kept = (coors >= 0).all(1)
    feats = feats[kept]
    cells, inverse = coors[kept].unique(dim=0, return_inverse=True)
    index = inverse[:, None].expand_as(feats)

    def reduce(values, how):
        empty = values.new_zeros(len(cells), values.shape[1])
        return empty.scatter_reduce(0, index, values, how, include_self=False)

    if reduce_type == "mean":
        return reduce(feats, "mean"), cells
    is_best = feats == reduce(feats, "amax")[inverse]
    first = reduce(torch.where(is_best, torch.arange(len(feats))[:, None], len(feats)), "amin")
    return feats.gather(0, first), cells


@pytest.fixture(autouse=True)
def _scatter_on_the_cpu(monkeypatch):
    monkeypatch.setattr("mmcv.ops.scatter_points.dynamic_scatter", scatter_in_torch)
    monkeypatch.setattr(voxelize, "dynamic_scatter_3d", scatter_in_torch)
    torch.manual_seed(0)


def accelerated_copy(module):
    module = copy.deepcopy(module)
    report = accelerate(module)
    assert report.changed and not report.left
    return module


def clouds_of(sweep, batch):
    """The sweep, and then its mirror image."""
    cloud = torch.from_numpy(sweep[:, :4].copy())
    return [cloud, cloud * torch.tensor([-1, 1, 1, 1])][:batch]


def voxelized(clouds):
    """Points and their cells, by the real data preprocessor."""
    layer = {**GRID, "max_num_points": -1, "max_voxels": (-1, -1)}
    step = models.Det3DDataPreprocessor(voxel=True, voxel_type="dynamic", voxel_layer=layer)
    result = step.voxelize(clouds, None)
    return result["voxels"], result["coors"]


def in_range(clouds):
    return [cloud[(voxelized([cloud])[1] >= 0).all(1)] for cloud in clouds]


def dynamic_vfe(**options):
    return models.DynamicVFE(**{"feat_channels": [16, 16], **GRID, **EXTRAS, **options})


def assert_close(result, expected):
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("mode", ["max", "avg"])
def test_dynamic_vfe_equals_its_result_on_the_filtered_cloud(sweep, batch, training, mode):
    clouds, stock = clouds_of(sweep, batch), dynamic_vfe(mode=mode).train(training)
    fused, filtered = accelerated_copy(stock), voxelized(in_range(clouds))
    assert len(filtered[0]) < sum(map(len, clouds))
    seen = []
    fused.vfe_layers[0][1].register_forward_pre_hook(lambda _, rows: seen.append(len(rows[0])))
    result = fused(*voxelized(clouds))
    assert seen == [len(filtered[0])]
    assert_close(result, stock(*filtered))
    assert_close(fused.state_dict(), stock.state_dict())
    torch.testing.assert_close(result, fused(*filtered), rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["max", "avg"])
def test_dynamic_vfe_has_the_gradients_of_the_filtered_cloud(sweep, mode):
    """In float64, since rounding in float32 changes which point has a voxel's maximum."""
    stock, (points, coors) = dynamic_vfe(mode=mode).double(), voxelized(clouds_of(sweep, 2))
    points, kept = points.double().requires_grad_(), (coors >= 0).all(1)

    def gradients(module, rows):
        loss = module(points[rows], coors[rows])[0].square().mean()
        return torch.autograd.grad(loss, [points, *module.parameters()])

    result = gradients(accelerated_copy(stock), slice(None))
    torch.testing.assert_close(result, gradients(stock, kept), rtol=1e-7, atol=1e-12)


def test_as_it_is_dynamic_vfe_indexes_out_of_bounds_at_batch_1(sweep):
    with pytest.raises(IndexError, match="index -65793 is out of bounds"):
        dynamic_vfe()(*voxelized(clouds_of(sweep, 1)))


def test_as_it_is_dynamic_vfe_reads_other_voxels_and_gives_another_result_at_batch_2(sweep):
    clouds, stock = clouds_of(sweep, 2), dynamic_vfe()
    points, coors = voxelized(clouds)
    means, cells = stock.cluster_scatter(points, coors)
    read = stock.map_voxel_center_to_point(coors, means, cells)
    assert read[(coors < 0).any(1)].any(1).all()
    difference = stock(points, coors)[0] - stock(*voxelized(in_range(clouds)))[0]
    assert difference.abs().max() > 0.1


def test_dynamic_vfe_without_extras_and_with_one_layer(sweep):
    clouds, stock = clouds_of(sweep, 2), models.DynamicVFE(feat_channels=[8], **GRID)
    assert_close(accelerated_copy(stock)(*voxelized(clouds)), stock(*voxelized(in_range(clouds))))


def test_dynamic_vfe_gives_no_voxels_if_no_point_is_in_range():
    features, cells = accelerated_copy(dynamic_vfe())(*voxelized([torch.full((9, 4), 99.0)]))
    assert (features.shape, cells.shape) == ((0, 16), (0, 4))


def test_point_features_keep_a_row_for_each_point(sweep):
    stock, (points, coors) = dynamic_vfe(return_point_feats=True), voxelized(clouds_of(sweep, 2))
    result, kept = accelerated_copy(stock)(points, coors), (coors >= 0).all(1)
    assert_close(result[kept], stock(points[kept], coors[kept]))
    assert not result[~kept].any()


class AddsHeights(torch.nn.Module):
    def forward(self, img_feats, points, point_feats, img_metas):
        return point_feats + img_feats * torch.cat(points)[:, 2:3]


def test_a_fusion_layer_gets_the_points_that_are_left(sweep):
    clouds, stock = clouds_of(sweep, 2), dynamic_vfe()
    stock.fusion_layer, filtered = AddsHeights(), in_range(clouds)
    result = accelerated_copy(stock)(*voxelized(clouds), clouds, torch.tensor(2.0), None)
    assert_close(result, stock(*voxelized(filtered), filtered, torch.tensor(2.0), None))


@pytest.mark.parametrize("change", ["cluster_scatter", "vfe_scatter", "x_offset"])
def test_later_changes_to_dynamic_vfe_take_effect_and_points_stay_dropped(sweep, change):
    clouds, stock = clouds_of(sweep, 1), dynamic_vfe()
    fused = accelerated_copy(stock)
    for module in stock, fused:
        if change == "x_offset":
            module.x_offset += 5
        else:
            getattr(module, change).register_forward_hook(
                lambda *call: (call[2][0] / 2, call[2][1])
            )
    assert_close(fused(*voxelized(clouds)), stock(*voxelized(in_range(clouds))))


def test_dynamic_pillar_feature_net_equals_its_result_on_the_filtered_cloud(sweep):
    clouds = clouds_of(sweep, 2)
    stock = models.voxel_encoders.DynamicPillarFeatureNet(feat_channels=(8, 8), **GRID)
    assert_close(accelerated_copy(stock)(*voxelized(clouds)), stock(*voxelized(in_range(clouds))))


@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("limits", [(5, (300, 700)), (-1, 100), (5, -1)], ids=str)
@pytest.mark.parametrize(
    ("cls", "grid"),
    [
        (mmcv.ops.Voxelization, GRID),
        (voxelize.VoxelizationByGridShape, GRID),
        (voxelize.VoxelizationByGridShape, {**GRID, "voxel_size": [], "grid_shape": [99, 70, 9]}),
    ],
    ids=["mmcv", "by_size", "by_shape"],
)
def test_voxelizers_give_exactly_the_same(sweep, cls, grid, limits, training):
    stock = cls(**grid, max_num_points=limits[0], max_voxels=limits[1])
    fused, (cloud,) = accelerated_copy(stock).train(training), clouds_of(sweep, 1)
    torch.testing.assert_close(fused(cloud), stock.train(training)(cloud), rtol=0, atol=0)


@pytest.mark.parametrize("cls", [mmcv.ops.DynamicScatter, voxelize.DynamicScatter3D])
@pytest.mark.parametrize("average", [False, True], ids=["max", "mean"])
@pytest.mark.parametrize("batch", [1, 2])
def test_dynamic_scatters_give_the_same_values_and_gradients(sweep, cls, average, batch):
    stock, (points, coors) = cls(**GRID, average_points=average), voxelized(clouds_of(sweep, batch))
    points.requires_grad_()

    def run(module):
        features, cells = module(points, coors if batch > 1 else coors[:, 1:])
        return features, cells, torch.autograd.grad(features, points, features.detach().sin())

    assert_close(run(accelerated_copy(stock)), run(stock))


@pytest.mark.parametrize(
    ("batch", "batch_size"), [(1, None), (2, 2), (2, 3), (2, torch.tensor(2, dtype=torch.int32))]
)
def test_pillar_scatter_gives_the_same_canvas_and_gradient(sweep, batch, batch_size):
    stock = models.PointPillarsScatter(4, CANVAS)
    features, cells = scatter_in_torch(*voxelized(clouds_of(sweep, batch)), "max")
    features.requires_grad_()

    def run(module):
        canvas = module(features, cells, batch_size)
        return canvas, torch.autograd.grad(canvas.square().sum(), features)

    torch.testing.assert_close(run(accelerated_copy(stock)), run(stock), rtol=0, atol=0)


def test_a_whole_dynamic_voxel_net_sees_only_the_points_in_range(sweep):
    from mmengine.registry import DefaultScope

    layer = {**GRID, "max_num_points": -1, "max_voxels": (-1, -1)}
    with DefaultScope.overwrite_default_scope("mmdet3d"):
        stock = models.DynamicVoxelNet(
            data_preprocessor={
                "type": "Det3DDataPreprocessor",
                "voxel": True,
                "voxel_type": "dynamic",
                "voxel_layer": layer,
            },
            voxel_encoder={"type": "DynamicVFE", "feat_channels": [8, 8], **GRID, **EXTRAS},
            middle_encoder={
                "type": "PointPillarsScatter",
                "in_channels": 8,
                "output_shape": CANVAS,
            },
            backbone={
                "type": "SECOND",
                "in_channels": 8,
                "out_channels": [8],
                "layer_nums": [1],
                "layer_strides": [2],
            },
            bbox_head={
                "type": "Anchor3DHead",
                "num_classes": 1,
                "in_channels": 8,
                "feat_channels": 8,
                "anchor_generator": {
                    "type": "Anchor3DRangeGenerator",
                    "ranges": [GRID["point_cloud_range"]],
                },
            },
        )
    fused = copy.deepcopy(stock)
    assert list(accelerate(fused).changed) == [
        "data_preprocessor.voxel_layer",
        "voxel_encoder",
        "voxel_encoder.vfe_scatter",
        "voxel_encoder.cluster_scatter",
        "middle_encoder",
    ]
    fused.load_state_dict(stock.state_dict())
    fused = pickle.loads(pickle.dumps(fused))

    def run(model, clouds):
        return model(**model.data_preprocessor({"inputs": {"points": clouds}}), mode="tensor")

    clouds = clouds_of(sweep, 2)
    assert_close(run(fused, clouds), run(stock, in_range(clouds)))
