"""Accelerated detectors, exported once, against torchvision's eager ones at other image sizes."""

import copy

import pytest
import torch

from benchmarks.deploy import accelerated_onnx
from benchmarks.detectors import FasterRcnn, KeypointRcnn, Torchvision, one_stage
from support.detector_checks import assert_same_results, small_detector

SIZES = ((200, 310), (260, 190))


def assert_same_in_onnx_runtime(model, example, others, folder):
    with torch.no_grad():
        detect = accelerated_onnx(copy.deepcopy(model.eval()), example, folder)
        for images in example, *others:
            expected = model(images)
            assert all(len(found["boxes"]) > 0 for found in expected)
            assert_same_results(detect(images), expected)
    return detect


def test_mask_rcnn_gives_the_same_detections_at_other_image_sizes(tmp_path):
    detector = small_detector(Torchvision, SIZES, "cpu")
    wide, tall = detector.images
    # In float32, as PyTorch's exporter computes sizes, this one would be resized to another.
    trap = wide[:, :154, :200]
    assert int(torch.tensor(320.0).div(154) * 154) != int(320 / 154 * 154)
    assert_same_in_onnx_runtime(detector.model, [wide], [[tall], [trap]], tmp_path)


def test_a_batch_may_mix_sizes(tmp_path):
    detector = small_detector(Torchvision, SIZES, "cpu")
    wide, tall = detector.images
    others = [[tall[:, :231, :133], wide[:, :150]], [wide, wide]]
    assert_same_in_onnx_runtime(detector.model, [wide, tall], others, tmp_path)


def test_an_image_may_have_no_detections(tmp_path):
    detector = copy.deepcopy(small_detector(Torchvision, SIZES, "cpu"))
    model, (wide, tall) = detector.model.eval(), detector.images
    model.roi_heads.score_thresh = 1.0
    with torch.no_grad():
        detect = accelerated_onnx(copy.deepcopy(model), [wide], tmp_path)
        assert_same_results(detect([tall]), model([tall]))


@pytest.mark.parametrize(
    "kind",
    [
        FasterRcnn, KeypointRcnn, one_stage.RetinaNet, one_stage.RetinaNetV2, one_stage.Fcos,
        one_stage.Ssd, one_stage.SsdLite,
    ],
)  # fmt: skip
def test_so_do_torchvisions_other_detectors(kind, tmp_path):
    detector = small_detector(kind, SIZES, "cpu")
    wide, tall = detector.images
    assert_same_in_onnx_runtime(detector.model, [wide], [[tall]], tmp_path)
