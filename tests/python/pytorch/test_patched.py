"""`patched` reroutes torchvision's ops, however they were imported, and puts them back."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torchvision import ops
from torchvision.ops import batched_nms, box_iou, nms, roi_align

import detfuse as df
from benchmarks.detectors import Torchvision
from benchmarks.workloads import nms_inputs
from detfuse.torch import accelerate, patched
from support.detector_checks import assert_same_dense_training, fused_calls, rig_roi_align_to_raise
from support.oracle import randint, randn

BOXES, SCORES = map(torch.from_numpy, nms_inputs(60, 6))
MAPS = randn(2, 3, 25, 38)
ROIS = torch.cat([randint(0, 2, 60, 1), BOXES], 1)

REROUTED = {
    "roi_align": lambda: roi_align(MAPS, ROIS, 3, 1 / 32),
    "keywords": lambda: roi_align(input=MAPS, boxes=ROIS / 32, output_size=(2, 3), aligned=True),
    "box_lists": lambda: roi_align(MAPS, BOXES.split([40, 20]), 3, 1 / 32),
    "fewer_box_lists_than_images": lambda: roi_align(MAPS, [BOXES], 3, 1 / 32),
    "roi_pool": lambda: ops.RoIPool(3, 1 / 32)(MAPS, ROIS),
    "ps_roi_align": lambda: ops.ps_roi_align(MAPS, [BOXES], (3, 1), 1 / 32, sampling_ratio=2),
    "nms": lambda: nms(BOXES, SCORES, 0.5),
    "batched_nms": lambda: batched_nms(BOXES, SCORES, randint(0, 3, 60), 0.5),
    "float_classes": lambda: batched_nms(BOXES, SCORES, randint(0, 3, 60).float(), 0.5),
    "no_boxes": lambda: batched_nms(BOXES[:0], SCORES[:0], randint(0, 3, 0), 0.5),
    "box_iou": lambda: box_iou(BOXES, BOXES[:7]),
    "integer_boxes": lambda: box_iou(BOXES.long(), BOXES[:7].long()),
    "a_batch_of_boxes": lambda: box_iou(BOXES.view(2, 30, 4), BOXES.view(2, 30, 4)),
    "giou": lambda: ops.generalized_box_iou(BOXES, boxes2=BOXES[:7]),
    "diou": lambda: ops.distance_box_iou(BOXES, BOXES[:7], 0.5),
    "giou_loss": lambda: ops.generalized_box_iou_loss(BOXES, BOXES.flip(0), "sum"),
    "ciou_loss": lambda: ops.complete_box_iou_loss(BOXES, BOXES.flip(0), reduction="mean"),
    "int16": lambda: box_iou(BOXES.short(), BOXES.short()),
}
LEFT = {
    "meta": lambda: roi_align(MAPS.to("meta"), ROIS.to("meta"), 3).shape,
}


def is_rerouted(call=REROUTED["nms"]):
    return fused_calls(call) > 0


@pytest.mark.parametrize("name", [*REROUTED, *LEFT])
def test_a_call_gives_torchvision_s_result(name):
    call = (REROUTED | LEFT)[name]
    with patched():
        result = call()
        assert is_rerouted(call) == (name in REROUTED)
    torch.testing.assert_close(result, call())
    assert not is_rerouted(call)


def test_it_nests_and_an_exception_undoes_it():
    with pytest.raises(KeyError), patched():
        with patched():
            assert is_rerouted()
        assert is_rerouted()
        raise KeyError
    assert not is_rerouted()
    assert (nms.__kwdefaults__, hasattr(nms, "__wrapped__")) == (None, False)


def test_it_holds_in_other_threads_until_the_last_one_leaves():
    first, second = patched(), patched()
    with ThreadPoolExecutor(1) as thread:
        first.__enter__()
        assert thread.submit(is_rerouted).result()
        thread.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert is_rerouted()
        thread.submit(second.__exit__, None, None, None).result()
    assert not is_rerouted()


def test_it_is_a_decorator_too():
    decorated = patched()(is_rerouted)
    assert [decorated(), is_rerouted(), decorated()] == [True, False, True]


def test_the_functions_keep_their_signatures():
    expected = inspect.signature(roi_align)
    with patched():
        assert inspect.signature(roi_align) == expected


def test_compiled_code_follows_it_in_and_out():
    compiled = torch.compile(lambda: box_iou(BOXES, BOXES), backend="eager", fullgraph=True)
    seen = [is_rerouted(compiled), patched()(is_rerouted)(compiled), is_rerouted(compiled)]
    assert seen == [False, True, False]


def test_a_bad_image_index_raises_instead_of_reading_other_memory():
    with patched(), pytest.raises(df.BoundsError, match=r"boxes\[0, 0\] is 2"):
        roi_align(MAPS, torch.tensor([[2.0, 0, 0, 9, 9]]), 3, 1 / 32)


@pytest.mark.parametrize("accelerated", [False, True], ids=["alone", "with_accelerate"])
def test_a_training_step_never_reaches_torchvision_s_roi_align(accelerated):
    detector = Torchvision([(200, 310), (260, 190)], small=True)
    detector.model.roi_heads.subsample = detector.model.roi_heads.subsample  # Keeps its own steps.
    detector.model.rpn.compute_loss = detector.model.rpn.compute_loss
    expected = detector.train_step()
    if accelerated:
        accelerate(detector.model)
    with rig_roi_align_to_raise():
        with pytest.raises(RuntimeError, match="rigged"):
            detector.train_step()
        with patched():
            assert_same_dense_training(detector.train_step(), expected)
