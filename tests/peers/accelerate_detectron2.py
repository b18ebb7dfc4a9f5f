"""`accelerate` and `patched` on parts of detectron2's Mask R-CNN. It runs in that environment."""

import copy
import pickle

import pytest
import torch
import torchvision
from detectron2.layers import batched_nms_rotated, nms_rotated
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes, RotatedBoxes, pairwise_iou_rotated

import detfuse as df
from benchmarks.detectors import Detectron2, Torchvision
from benchmarks.workloads.rotated import rotated_nms_inputs
from detfuse.torch import accelerate, patched
from support.detector_checks import (
    accelerated_copy,
    assert_same_dense_training,
    assert_same_varied_results,
    rig_roi_align_to_raise,
)

SCALES = (1 / 4, 1 / 8, 1 / 16, 1 / 32)
BOXES = torch.tensor([[4.0, 8, 100, 90], [0, 0, 300, 250], [30, 20, 50, 60], [10, 0, 200, 150]])


@pytest.fixture(scope="module")
def stock():
    return Detectron2([(256, 400), (350, 256)], small=True)


@pytest.fixture(scope="module")
def fused(stock):
    """Its steps stay detectron2's, so it draws the same samples."""
    detector = copy.deepcopy(stock)
    for name in "backbone", "roi_heads.box_pooler", "roi_heads.mask_pooler":
        assert "" in accelerate(detector.model.get_submodule(name)).changed
    return detector


def pyramid(batch, scales=SCALES):
    torch.manual_seed(0)
    return [torch.randn(batch, 4, int(256 * scale), int(320 * scale)) for scale in scales]


def test_mask_r_cnn_gives_the_same_detections(stock, fused):
    before = df.stats().calls
    assert_same_varied_results(fused.detect(), stock.detect())
    # Two poolers, the stem, three layers in each of 16 blocks, and three sums of the FPN.
    assert df.stats().calls - before == 2 + 1 + 48 + 3
    with patched():
        found = fused.detect()
    assert_same_varied_results(found, stock.detect())


def test_mask_r_cnn_gives_the_same_losses_and_gradients(stock, fused):
    assert_same_dense_training(fused.train_step(), stock.train_step())


def test_patched_a_training_step_never_reaches_torchvision_s_roi_align(stock, fused):
    expected = stock.train_step()
    with rig_roi_align_to_raise():
        with pytest.raises(RuntimeError, match="rigged"):
            fused.train_step()
        with patched():
            assert_same_dense_training(fused.train_step(), expected)


def test_checkpoints_load_both_ways_and_the_model_pickles(stock, fused):
    fused.model.load_state_dict(stock.model.state_dict())
    stock.model.load_state_dict(fused.model.state_dict())
    twin = pickle.loads(pickle.dumps(fused.model))
    assert type(twin.roi_heads.box_pooler) is type(fused.model.roi_heads.box_pooler)


@pytest.mark.parametrize("kind", ["ROIAlign", "ROIAlignV2"])
@pytest.mark.parametrize("counts", [(4,), (0, 3), (0, 0), ()], ids=str)
@pytest.mark.parametrize(
    ("size", "scales"), [(7, SCALES), ((3, 5), SCALES[2:3])], ids=["fpn", "c4"]
)
def test_the_pooler_gives_the_same_result(kind, counts, size, scales):
    pooler = ROIPooler(size, scales, 0, kind)
    arguments = pyramid(len(counts), scales), [Boxes(BOXES[:count]) for count in counts]
    torch.testing.assert_close(accelerated_copy(pooler)(*arguments), pooler(*arguments))


@pytest.mark.parametrize(("scale", "level"), [(224, 4), (56, 3), (300, 6)])
def test_the_pooler_picks_the_same_level_at_each_float_near_a_border(scale, level):
    borders = scale * 2.0 ** torch.arange(3 - level, 6 - level)
    sides = (borders.view(torch.int32)[:, None] + torch.arange(-24, 4).int()).view(torch.float32)
    arguments = pyramid(1), [Boxes(sides.reshape(-1, 1) * torch.tensor([0, 0, 1, 1]))]
    pooler = ROIPooler(7, SCALES, 0, "ROIAlignV2", scale, level)
    torch.testing.assert_close(accelerated_copy(pooler)(*arguments), pooler(*arguments))


@pytest.mark.parametrize(("kind", "name"), [("ROIPool", "RoIPool"), ("ROIAlignRotated",) * 2])
def test_other_kinds_of_pooler_are_left_and_reported(kind, name):
    pooler = ROIPooler(7, SCALES, 0, kind)
    assert accelerate(pooler).left == {"": f"it pools by {name}, not by ROIAlign"}
    assert type(pooler) is ROIPooler


def test_a_pooler_of_rotated_boxes_has_each_level_replaced():
    pooler = ROIPooler(7, SCALES, 0, "ROIAlignRotated")
    fused = accelerated_copy(pooler)
    boxes = torch.cat([BOXES[:, 2:] / 2, BOXES[:, 2:], BOXES[:, :1] * 9], 1)
    arguments = pyramid(2), [RotatedBoxes(boxes), RotatedBoxes(boxes[:1])]
    before = df.stats().calls
    torch.testing.assert_close(fused(*arguments), pooler(*arguments), rtol=0, atol=1e-4)
    assert df.stats().calls - before == len(SCALES)


def test_patched_reroutes_nms_and_iou_of_rotated_boxes():
    boxes, scores = map(torch.from_numpy, rotated_nms_inputs(60, 6))

    def results():
        return (
            nms_rotated(boxes, scores, 0.5),
            batched_nms_rotated(boxes, scores, torch.arange(60) % 3, iou_threshold=0.5),
            pairwise_iou_rotated(RotatedBoxes(boxes), RotatedBoxes(boxes[:9])),
        )

    before = df.stats().calls
    torch.testing.assert_close(patched()(results)(), results())
    assert df.stats().calls - before == 3


def test_a_hook_on_one_level_still_runs():
    pooler = accelerated_copy(ROIPooler(7, SCALES, 0, "ROIAlignV2"))
    pooler.level_poolers[0].register_forward_hook(lambda _, __, output: output * 0)
    pooled = pooler(pyramid(1), [Boxes(BOXES)])
    assert pooled.flatten(1).any(1).tolist() == [False, True, False, True]


def test_a_traced_pooler_takes_other_boxes():
    pooler = ROIPooler(7, SCALES, 0, "ROIAlignV2")
    fused, features = accelerated_copy(pooler), pyramid(1)
    traced = torch.jit.trace(lambda x, boxes: fused(x, [Boxes(boxes)]), (features, BOXES[:2]))
    assert "detfuse::" in str(traced.graph)
    torch.testing.assert_close(traced(features, BOXES), pooler(features, [Boxes(BOXES)]))


def test_torchscript_compiles_torchvision_s_own_code_inside_patched():
    with patched():
        scripted = torch.jit.script(torchvision.ops.nms)
    assert "torchvision::nms" in str(scripted.graph)


def test_torchvision_s_modules_trace_as_they_did():
    """It is here since the newest PyTorch has no torch.jit.trace."""
    stock = Torchvision([(200, 310), (260, 190)], small=True)
    fused = accelerated_copy(stock.model).requires_grad_(False)
    stock.model.requires_grad_(False)

    def traced(model):
        return torch.jit.trace(lambda x: model([x])[0]["boxes"], stock.images[0], check_trace=False)

    torch.testing.assert_close(traced(fused)(stock.images[1]), traced(stock.model)(stock.images[1]))


def test_torchscript_says_to_restore_first():
    with pytest.raises(RuntimeError, match=r"call detfuse\.torch\.restore\(model\) first"):
        torch.jit.script(accelerated_copy(ROIPooler(7, SCALES, 0, "ROIAlignV2")))
