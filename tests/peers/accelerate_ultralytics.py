"""`accelerate` and `patched` on ultralytics' YOLO models. This runs in their environment."""

import copy
import functools
import pickle
from unittest import mock

import numpy as np
import pytest
import torch
from ultralytics import YOLO
from ultralytics.nn.modules import head
from ultralytics.utils import nms

from benchmarks.measure.counting import count
from detfuse.torch import accelerate, patched
from support.detector_checks import accelerated_copy, fused_calls

MODELS = ["yolov8n", "yolo11n", "yolov10n", "yolo26n", "yolo11n-seg", "yolo11n-pose"]


def images(batch=2, height=64, width=96):
    return torch.rand(batch, 3, height, width, generator=torch.Generator().manual_seed(0))


@functools.cache
def built(name):
    """With random weights, whose norms have seen a batch, so that the head's inputs vary."""
    torch.manual_seed(0)
    yolo = YOLO(f"{name}.yaml")
    for module in yolo.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        yolo.model.train()(images(4))
        for key, parameter in yolo.model.model[-1].named_parameters():
            if key.endswith(".2.bias"):
                parameter.normal_(-2.0 if "cv3" in key else 1.0, 0.3)
    yolo.model.eval()
    return yolo


def pair(name):
    stock = copy.deepcopy(built(name).model)
    return stock, accelerated_copy(stock)


def assert_same_decoding(stock, fused, x):
    with torch.no_grad():
        torch.testing.assert_close(fused(x)[0], stock(x)[0], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_the_decoding_is_the_same_at_each_size(name):
    stock, fused = pair(name)
    for x in (images(), images(3, 96, 32), images()):
        assert_same_decoding(stock, fused, x)
        assert fused_calls(functools.partial(fused, x)) == 1


@pytest.mark.parametrize("setting", ["xyxy", "dynamic"])
def test_settings_are_read_at_each_call(setting):
    stock, fused = pair("yolo11n")
    fused(images())
    for model in (stock, fused):
        setattr(model.model[-1], setting, True)
        model.model[-1].dfl.conv.weight.data *= 0.5
    assert_same_decoding(stock, fused, images())


def test_gradients_pass_through_the_decoding():
    def gradient(model):
        x = images().requires_grad_()
        return torch.autograd.grad(model(x)[0].square().mean(), x)[0]

    expected, found = map(gradient, pair("yolo11n"))
    assert (found - expected).abs().max() <= 1e-3 * expected.abs().max()


def test_autocast_gives_the_same_type():
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        expected, found = (model(images())[0] for model in pair("yolo11n"))
    torch.testing.assert_close(found, expected, rtol=0.02, atol=2.0)
    torch.testing.assert_close(found[:, 4:], expected[:, 4:])


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_it_exports_for_free_sizes():
    stock, fused = pair("yolo11n")
    fused.model[-1].dynamic = True
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    program = torch.export.export(fused, (images(),), dynamic_shapes=(free,))
    assert "detfuse" in str(program.graph)
    assert_same_decoding(stock, program.module(), images(3, 128, 64))


def test_it_pickles():
    stock, fused = pair("yolo11n")
    assert_same_decoding(stock, pickle.loads(pickle.dumps(fused)), images())


def test_other_code_is_left_and_reported():
    assert "decode_bboxes" in accelerate(copy.deepcopy(built("yolo11n-obb").model)).left["model.23"]
    stock, fused = pair("yolo11n")
    with mock.patch.object(head, "dist2bbox", lambda sides, *args, **kwargs: sides):
        assert "dist2bbox" in accelerate(copy.deepcopy(stock)).left["model.23"]
        assert_same_decoding(stock, fused, images())
    fused.model[-1].export = True
    assert fused_calls(lambda: fused(images())) == 0


def crowd(classes=7, extras=0, anchors=500):
    """Boxes that overlap, of which the second image has few that pass and the third none."""
    torch.manual_seed(0)
    boxes = torch.cat([torch.rand(3, 2, anchors) * 200, torch.rand(3, 2, anchors) * 60 + 30], 1)
    scores = torch.rand(3, classes, anchors) * torch.tensor([1, 0.252, 0.0])[:, None, None]
    return torch.cat([boxes, scores, torch.randn(3, extras, anchors)], 1)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """There, no size follows the number of candidates."""
    monkeypatch.setattr("detfuse.torch._models.ultralytics.nms._narrows", lambda _: False)


def check_nms(prediction, *args, calls=1, **kwargs):
    expected, found = nms.non_max_suppression(prediction, *args, **kwargs), []
    with patched():
        made = fused_calls(
            lambda: found.append(nms.non_max_suppression(prediction, *args, **kwargs))
        )
    torch.testing.assert_close(found[0], expected, rtol=0, atol=0)
    assert calls is None or made == calls
    return expected


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"conf_thres": 0, "iou_thres": 0.7},
        {"conf_thres": 1},
        {"iou_thres": 0},
        {"agnostic": True},
        {"classes": [1, 5]},
        {"classes": 2},
        {"classes": []},
        {"max_det": 5},
        {"max_nms": 40},
        {"max_wh": 10},
        {"max_wh": 2**25},
        {"nc": 3},
        {"nc": 1},
    ],
    ids=str,
)
def test_nms_keeps_the_same_rows(options, multi_label, request):
    check_nms(crowd(), **options, multi_label=multi_label, return_idxs=True)
    request.getfixturevalue("as_on_a_gpu")
    check_nms(crowd(), **options, multi_label=multi_label, return_idxs=True)


def test_nms_takes_positional_arguments_and_a_model_s_whole_output():
    found = check_nms((crowd(extras=4), None), 0.25, 0.5, None, False, False, 200, 7)
    assert len(found[0]) > 100 > len(found[1]) > len(found[2]) == 0


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_nms_of_half_types_has_the_same_rounding_and_ties(dtype, multi_label):
    check_nms(crowd().to(dtype), 0.3, multi_label=multi_label)


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_nan_score_drops_its_anchor(multi_label):
    prediction = crowd()
    prediction[0, 6, ::2] = torch.nan
    check_nms(prediction, multi_label=multi_label)


@pytest.mark.parametrize(
    "options", [{}, {"classes": [0, 2]}, {"max_det": 4}, {"conf_thres": 1}], ids=str
)
def test_the_rows_of_an_end_to_end_model_are_only_filtered(options):
    rows = crowd(2, anchors=50).transpose(1, 2).contiguous()
    rows[..., 5] = torch.randint(0, 4, (3, 50))
    check_nms(rows, **options, return_idxs=True)
    check_nms(torch.cat([rows, rows], 2), **options, end2end=True)


def test_other_calls_of_nms_go_to_the_library():
    check_nms(crowd(extras=1), nc=7, rotated=True, calls=0)
    check_nms(crowd().double(), calls=None)
    with patched(), pytest.raises(AssertionError, match="Invalid IoU"):
        nms.non_max_suppression(crowd(), 0.5, 1.5)


@pytest.mark.usefixtures("as_on_a_gpu")
def test_decoding_and_nms_wait_once_at_any_batch_size():
    _, fused = pair("yolo11n")

    @torch.no_grad()
    @patched()
    def detect(batch):
        return nms.non_max_suppression(fused(images(batch)), 0.1)

    small, large = (count(functools.partial(detect, batch)) for batch in (2, 5))
    assert small.waits.total() == large.waits.total() == 1
    assert small.launches == large.launches


def test_predict_finds_the_same_objects():
    photos = list(np.random.default_rng(0).integers(0, 256, (2, 60, 90, 3), np.uint8))
    stock, fused = copy.deepcopy(built("yolo11n")), copy.deepcopy(built("yolo11n"))
    accelerate(fused.model)
    options = {"imgsz": 96, "conf": 0.1, "device": "cpu", "verbose": False}
    expected, found = stock.predict(photos, **options), fused.predict(photos, **options)
    with patched():
        assert fused_calls(lambda: found.extend(fused.predict(photos, **options))) == 2
    assert all(len(result.boxes) > 5 for result in expected)
    for result, wanted in zip(found, expected * 2, strict=True):
        torch.testing.assert_close(result.boxes.data, wanted.boxes.data, rtol=1e-4, atol=1e-2)
