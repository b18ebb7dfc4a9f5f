"""detectron2's R-CNNs, accelerated as a whole, beside the models as they are."""

import copy
import math
import pickle
from unittest import mock

import pytest
import torch
from detectron2.modeling import poolers, postprocessing
from detectron2.modeling.meta_arch import rcnn
from detectron2.modeling.proposal_generator import rpn
from detectron2.modeling.roi_heads import fast_rcnn, mask_head, roi_heads
from detectron2.structures import Boxes, Instances

import detfuse as df
from benchmarks.measure.counting import count
from detectron2_models import (
    AGNOSTIC,
    FASTER,
    KEYPOINTS,
    ROTATED,
    SIZES,
    Model,
    assert_same_instances,
    assert_trains_alike,
    twins,
)
from detfuse.torch import accelerate, restore
from detfuse.torch._models.shared import padding
from support.detector_checks import (
    both_paths,
    forward_counts,
    fused_calls,
    with_twin,
    without_objects,
)
from support.recorded_graphs import recorded_graphs


def change(pair, path, value):
    owner, _, name = path.rpartition(".")
    for detector in pair:
        setattr(detector.model.get_submodule(owner), name, copy.deepcopy(value))


def assert_detects_alike(fused, stock):
    expected = stock.detect()
    assert_same_instances(fused.detect(), expected)
    return [len(x) for x in expected]


def models(**named):
    return pytest.mark.parametrize("options", named.values(), ids=list(named))


@models(mask={}, faster=FASTER, keypoints=KEYPOINTS, agnostic=AGNOSTIC)
@both_paths
def test_detections_masks_and_keypoints_are_the_same(options, path):
    stock, fused = twins(options)
    assert not accelerate(fused.model.eval()).limited
    with path():
        assert assert_detects_alike(fused, stock) == [40, 40]


@both_paths
@pytest.mark.parametrize("sizes", [SIZES, SIZES[:1] * 2, SIZES[:1]], ids=["mixed", "alike", "one"])
def test_images_with_few_proposals_and_detections_give_the_same(path, sizes):
    stock, fused = pair = twins(sizes=sizes)
    change(pair, "proposal_generator.pre_nms_topk", {True: 15, False: 15})
    change(pair, "proposal_generator.min_box_size", 20.0)
    change(pair, "roi_heads.box_predictor.test_score_thresh", 0.5)
    with path():
        assert 0 < sum(assert_detects_alike(fused, stock)) < 40 * len(sizes)


@models(mask={}, keypoints=KEYPOINTS)
@both_paths
@pytest.mark.parametrize(
    "setting", ["proposal_generator.min_box_size", "roi_heads.box_predictor.test_score_thresh"]
)
def test_no_proposal_or_no_detection_gives_the_same_empty_results(options, path, setting):
    stock, fused = pair = twins(options)
    change(pair, setting, 1000.0)
    with path():
        assert assert_detects_alike(fused, stock) == [0, 0]


@models(mask={}, keypoints=KEYPOINTS)
@both_paths
def test_results_take_the_inputs_height_and_width_and_empty_boxes_go(options, path):
    stock, fused = twins(options)
    for detector in stock, fused:
        detector.images = [x.byte().permute(1, 2, 0).contiguous() for x in detector.images]
        detector.images = [x.permute(2, 0, 1) for x in detector.images]
        detector.extras = [{"height": 333, "width": 500}, {"width": 77}]
        detector.model.roi_heads.box_predictor.bbox_pred.bias.data[4] = 1000  # Off the image.
    with path():
        assert all(0 < number < 40 for number in assert_detects_alike(fused, stock))
        with torch.no_grad():
            raw = [x.model.inference(x.inputs(), do_postprocess=False) for x in (fused, stock)]
    assert [len(x) for x in raw[1]] == [40, 40]
    assert_same_instances(*raw)


def test_proposals_are_ranked_by_logits_whose_sigmoids_are_equal():
    stock, fused = twins()
    for detector in stock, fused:
        detector.model.proposal_generator.rpn_head.objectness_logits.bias.data += 20
    assert_detects_alike(fused, stock)


@both_paths
def test_proposals_that_are_not_finite_are_dropped_in_inference_and_raise_in_training(path):
    stock, fused = twins()
    for detector in stock, fused:
        detector.model.proposal_generator.rpn_head.anchor_deltas.bias.data[0] = math.inf
    with path():
        assert assert_detects_alike(fused, stock) == [40, 40]
        for detector in stock, fused:
            with pytest.raises(FloatingPointError, match="Training has diverged"):
                detector.train_step()


@models(mask={}, faster=FASTER, agnostic=AGNOSTIC)
@both_paths
@pytest.mark.parametrize("empty", [[], [0], [0, 1]], ids=["objects", "one_empty", "no_object"])
def test_training_is_the_same_where_the_sample_is_the_whole_set(options, path, empty):
    stock, fused = twins(options)
    for detector in stock, fused:
        without_objects(detector, empty)
    with path():
        assert_trains_alike(fused, stock)


@both_paths
@pytest.mark.parametrize("empty", [[], [0, 1]], ids=["objects", "no_object"])
def test_training_with_no_proposal_is_the_same(path, empty):
    stock, fused = pair = twins()
    change(pair, "proposal_generator.min_box_size", 1000.0)
    for detector in pair:
        without_objects(detector, empty)
    with path():
        assert_trains_alike(fused, stock)


@both_paths
@pytest.mark.parametrize("empty", [[], [0]], ids=["objects", "one_empty"])
def test_polygons_train_the_same_and_cost_one_copy_to_the_host(path, empty):
    stock, fused = twins()
    for detector in stock, fused:
        detector.has_polygons = True
        without_objects(detector, empty)
    with path():
        assert_trains_alike(fused, stock)
    assert forward_counts(fused)[1].waits["cpu"] == 1
    assert "PolygonMasks" in accelerate(fused.model).limited["roi_heads.mask_head"]


@pytest.mark.parametrize("kind", ["smooth_l1", "giou", "diou", "ciou"])
def test_each_loss_of_boxes_is_the_same_with_its_weights(kind):
    stock, fused = pair = twins()
    for part in "proposal_generator", "roi_heads.box_predictor":
        change(pair, f"{part}.box_reg_loss_type", kind)
        change(pair, f"{part}.smooth_l1_beta", 0.3)
        change(pair, f"{part}.loss_weight", {"loss_rpn_loc": 2, "loss_cls": 0.5})
    change(pair, "roi_heads.mask_head.loss_weight", 3.0)
    assert list(accelerate(fused.model.train()).limited) == ["roi_heads.mask_head"]
    with padding.forced():
        assert_trains_alike(fused, stock)


@both_paths
def test_the_rules_of_sampling_are_followed(path):
    stock, fused = pair = twins({"MODEL.ANCHOR_GENERATOR.OFFSET": 0.5})
    change(pair, "proposal_generator.anchor_boundary_thresh", 4)
    change(pair, "roi_heads.proposal_append_gt", False)
    change(pair, "roi_heads.proposal_matcher", roi_heads.Matcher([0.1, 0.3], [0, -1, 1], True))
    for detector in pair:  # The first class, one that is ignored, and the background.
        detector.objects[0]["labels"][:3] = torch.tensor([0, -1, 5])
    with path():
        assert_trains_alike(fused, stock)
    assert stock.scalars["roi_head/num_fg_samples"] > 0


@pytest.mark.parametrize("value", [6, -2])
def test_a_class_out_of_range_raises(value):
    _, fused = twins()
    fused.objects[1]["labels"][2] = value
    with pytest.raises(df.BoundsError, match=f"gt_classes of image 1 hold {value}, but the model"):
        fused.train_step()


def test_a_sample_has_detectron2_s_counts_and_repeats_under_a_seed():
    stock, fused = twins(samples_all=False)
    first, _ = fused.train_step()[0], stock.train_step()
    for name in "rpn/num_pos_anchors", "rpn/num_neg_anchors", "roi_head/num_bg_samples":
        assert fused.scalars[name] == stock.scalars[name]
    torch.testing.assert_close(fused.train_step()[0], first, rtol=0, atol=0)
    assert fused._losses()["loss_cls"] != first["loss_cls"]


def test_a_pass_waits_once_and_its_ops_are_few_and_do_not_grow_with_the_batch():
    stock, fused = twins(sizes=SIZES * 2, samples_all=False)
    fewer = forward_counts(twins(samples_all=False)[1])
    for ours, theirs, half in zip(forward_counts(fused), forward_counts(stock), fewer, strict=True):
        assert ours.waits.total() == 1
        assert ours.ops.total() <= theirs.ops.total() / 10
        assert ours == half


@both_paths
@pytest.mark.parametrize(
    "name", ["box_pooler", "box_head.fc1", "box_predictor", "mask_head.mask_fcn1"]
)
def test_a_hook_sees_no_padding(path, name):
    stock, fused = pair = twins()
    change(pair, "proposal_generator.pre_nms_topk", {True: 15, False: 15})
    change(pair, "roi_heads.box_predictor.test_score_thresh", 0.5)
    ours, theirs = [], []
    for detector, seen in (fused, ours), (stock, theirs):
        detector.model.roi_heads.get_submodule(name).register_forward_hook(
            lambda _, __, x, seen=seen: seen.append((x[0] if isinstance(x, tuple) else x).shape)
        )
    with path():
        assert_detects_alike(fused, stock)
        assert_trains_alike(fused, stock)
    assert ours == theirs
    assert "hook" in accelerate(fused.model).limited[f"roi_heads.{name.partition('.')[0]}"]


def test_padding_stays_out_of_a_norm_s_statistics():
    stock, fused = twins({"MODEL.ROI_MASK_HEAD.NORM": "BN"})
    with padding.forced():
        assert_trains_alike(fused, stock)
    torch.testing.assert_close(fused.model.state_dict(), stock.model.state_dict())
    assert "statistics" in accelerate(fused.model).limited["roi_heads.mask_head"]


def test_a_function_that_mixes_rows_sees_no_padding():
    stock, fused = pair = twins()
    change(pair, "roi_heads.box_predictor.test_score_thresh", 0.7)
    for detector in pair:
        layer = detector.model.roi_heads.mask_head.mask_fcn1
        del layer.activation
        layer.activation = lambda x: x - x.mean(0)
    with padding.forced():
        assert 0 < sum(assert_detects_alike(fused, stock)) < 80


@pytest.mark.parametrize("name", ["proposal_generator", "roi_heads", "roi_heads.mask_head"])
@both_paths
def test_a_hook_on_a_stage_gets_detectron2_s_results(path, name):
    stock, fused = twins()
    ours, theirs = [], []
    for detector, seen in (fused, ours), (stock, theirs):
        detector.model.get_submodule(name).register_forward_hook(
            lambda _, __, x, seen=seen: seen.append(copy.deepcopy(x) if not seen else None)
        )
    with path():
        assert_detects_alike(fused, stock)
        assert_same_instances(*(x[0] if "mask" in name else x[0][0] for x in (ours, theirs)))
        assert_trains_alike(fused, stock)
    assert "has a hook" in accelerate(fused.model).limited[""]


@pytest.mark.parametrize(
    ("owner", "name", "training"),
    [
        (rcnn, "detector_postprocess", False),
        (rcnn.GeneralizedRCNN, "preprocess_image", False),
        (postprocessing.ROIMasks, "to_bitmasks", False),
        (rpn, "find_top_rpn_proposals", False),
        (fast_rcnn, "fast_rcnn_inference_single_image", False),
        (fast_rcnn.FastRCNNOutputLayers, "predict_probs", False),
        (poolers, "assign_boxes_to_levels", False),
        (mask_head, "mask_rcnn_inference", False),
        (rpn.RPN, "label_and_sample_anchors", True),
        (rpn, "subsample_labels", True),
        (roi_heads.ROIHeads, "label_and_sample_proposals", True),
        (fast_rcnn, "smooth_l1_loss", True),
        (mask_head, "mask_rcnn_loss", True),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_replaced_function_or_method_runs_and_is_reported(owner, name, training):
    _, fused = twins(samples_all=False)
    calls, own = [], getattr(owner, name)

    def replacement(*args, **kwargs):
        calls.append(name)
        return own(*args, **kwargs)

    with mock.patch.object(owner, name, replacement):
        fused.train_step() if training else fused.detect()
        assert calls and name in str(accelerate(fused.model))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (KEYPOINTS, "its keypoint_head is trained by its own code"),
        ({"MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES": True}, "it trains on predicted boxes"),
        (AGNOSTIC | {"MODEL.ROI_HEADS.NAME": "CascadeROIHeads"}, "roi_heads is not accelerated"),
    ],
    ids=["keypoints", "predicted_boxes", "cascade"],
)
def test_what_is_not_followed_runs_detectron2_s_code_and_is_reported(options, reason):
    stock, fused = twins(options)
    assert reason in accelerate(fused.model.train()).limited[""]
    assert hasattr(fused.model.roi_heads.box_pooler, "pool_padded")
    assert_detects_alike(fused, stock)
    assert_trains_alike(fused, stock)


def test_what_is_to_be_drawn_is_drawn():
    stock, fused = pair = twins({"VIS_PERIOD": 1})
    for detector in pair:  # Its own needs OpenCV.
        detector.model.visualize_training = mock.Mock()
    assert_trains_alike(fused, stock)
    assert fused.model.visualize_training.call_count == 1
    assert "it has a vis_period" in accelerate(fused.model).limited[""]


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("COCO-InstanceSegmentation/mask_rcnn_R_50_C4_1x.yaml", {}),
        ("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml", ROTATED),
    ],
    ids=["c4", "rotated"],
)
def test_other_architectures_give_detectron2_s_detections(file, options):
    with mock.patch.object(Model, "config_file", file):
        stock, fused = with_twin(Model(SIZES, options))
    assert "is not accelerated" in accelerate(fused.model).limited[""]
    assert_detects_alike(fused, stock)


@both_paths
def test_gradients_reach_the_images_from_the_detections_scores(path):
    gradients = []
    for detector in twins(sizes=SIZES[:1]):  # detectron2 has no gradient for a larger batch.
        detector.images = [x.requires_grad_() for x in detector.images]
        detector.model.eval()
        with path():
            total = sum(x.scores.sum() for x in detector._detect())
        gradients.append(torch.autograd.grad(total, detector.images))
    for theirs, ours in zip(*gradients, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * theirs.abs().max())


def test_given_proposals_and_given_detections_give_the_same():
    stock, fused = pair = twins()
    given = [
        Instances(x.image_size, pred_boxes=x.pred_boxes, pred_classes=x.pred_classes)
        for x in stock.detect()
    ]
    with torch.no_grad():
        found = [x.model.eval().inference(x.inputs(), copy.deepcopy(given), False) for x in pair]
    assert_same_instances(*found)
    for detector in pair:
        detector.model.proposal_generator = None
        detector.extras = [
            {"proposals": Instances(x.image_size, proposal_boxes=Boxes(x.pred_boxes.tensor + 1))}
            for x in given
        ]
    assert "its proposals are given" in accelerate(fused.model).limited[""]
    assert_detects_alike(fused, stock)


def test_under_autocast_boxes_and_losses_are_float32_and_near_those_without():
    _, fused = twins()
    expected = fused.train_step()[0]
    with padding.forced(), torch.autocast("cpu", torch.bfloat16):
        losses, gradients = fused.train_step()
        found = fused.detect()
        assert count(fused.detect).waits.total() == 1
    assert all(len(x) > 30 and x.pred_masks.any() for x in found)
    torch.testing.assert_close(losses, expected, rtol=0.2, atol=0)
    assert all(x.isfinite().all() for x in gradients.values())


@models(mask={}, keypoints=KEYPOINTS)
def test_one_graph_serves_other_images_and_sizes_until_a_setting_changes(options):
    stock, fused = pair = twins(options, graphs=True)
    with recorded_graphs() as log:
        for _ in range(3):
            first = fused.detect()
        expected = stock.detect()
        for detector in pair:
            detector.images = [x.flip(1)[:, 3:, :-2] for x in detector.images[::-1]]
            detector.extras = [{"height": 100, "width": 90}, {}]
        assert_detects_alike(fused, stock)
        assert (log.captures, log.replays) == (1, 2)
        assert_same_instances(first, expected)
        change(pair, "roi_heads.box_predictor.test_topk_per_image", 7)
        assert assert_detects_alike(fused, stock) == [7, 7]


def test_a_compiled_model_gives_the_same():
    stock, fused = twins()
    fused.model.compile(backend="eager")
    assert_detects_alike(fused, stock)
    assert_trains_alike(fused, stock)


def test_a_pickled_model_stays_accelerated_and_restore_undoes_it():
    stock, fused = twins()
    fused.model = pickle.loads(pickle.dumps(fused.model))
    assert_detects_alike(fused, stock)
    assert count(fused.detect).waits.total() == 1
    restore(fused.model)
    assert fused_calls(fused.detect) == 0
