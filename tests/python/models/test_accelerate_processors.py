"""`accelerate` on transformers' image processors, against ones that it has not touched."""

import copy
import pickle
import types

import pytest
import torch

from detfuse.torch import accelerate, restore
from support.detector_checks import accelerated_copy, fused_calls

transformers = pytest.importorskip("transformers")

SIZES = [(480, 640), (333, 500), (1080, 1920)]


@pytest.fixture(params=["RTDetr", "DeformableDetr"])
def family(request):
    return request.param


@pytest.fixture(params=["ImageProcessor", "ImageProcessorPil"])
def stock(request, family):
    return getattr(transformers, family + request.param)()


def predictions(device="cpu", dtype=torch.float32):
    """No two have one score, even in a half type."""
    torch.manual_seed(0)
    logits = torch.stack([torch.randperm(30 * 4).view(30, 4) / 24 - top for top in (3, 4.5, 6)])
    boxes = torch.rand(3, 30, 4)
    return types.SimpleNamespace(
        logits=logits.to(device, dtype), pred_boxes=boxes.to(device, dtype)
    )


def check(stock, outputs, *args, calls=1, **kwargs):
    fused, found = accelerated_copy(stock), []
    made = fused_calls(
        lambda: found.extend(fused.post_process_object_detection(outputs, *args, **kwargs))
    )
    assert made == calls
    torch.testing.assert_close(found, stock.post_process_object_detection(outputs, *args, **kwargs))
    return found


@pytest.mark.parametrize("threshold", [0, 0.5, 1.0])
@pytest.mark.parametrize(
    "sizes", [None, SIZES, torch.tensor(SIZES)], ids=["none", "list", "tensor"]
)
def test_the_detections_are_the_same(stock, threshold, sizes):
    found = check(stock, predictions(), threshold, sizes)
    assert [len(image["boxes"]) > 0 for image in found] == [threshold < x for x in (0.8, 0.6, 0.3)]


def test_a_nan_takes_a_place_but_is_no_detection(stock):
    outputs = predictions()
    outputs.logits[0, 3:5, 1] = outputs.logits[1] = torch.nan
    check(stock, outputs, 0.1, SIZES)


def test_half_types_are_as_in_the_library(thorough, stock):
    check(stock, predictions(dtype=torch.float16), 0.4, SIZES)


@pytest.mark.parametrize("top_k", [1, 7, 1000])
def test_top_k_limits_the_detections(top_k):
    check(transformers.DeformableDetrImageProcessor(), predictions(), 0.1, SIZES, top_k=top_k)


@pytest.mark.filterwarnings("ignore:Implicit dimension")
def test_scores_by_softmax_are_left_to_the_library():
    check(transformers.RTDetrImageProcessor(), predictions(), use_focal_loss=False, calls=0)


def test_too_few_sizes_raise_the_library_s_error(stock):
    with pytest.raises(ValueError, match="as many target sizes"):
        accelerated_copy(stock).post_process_object_detection(predictions(), 0.5, SIZES[:2])


def test_it_is_saved_copied_and_restored_as_the_library_s_own(stock, tmp_path):
    fused = accelerated_copy(stock)
    assert fused.to_json_string() == stock.to_json_string()
    fused.save_pretrained(tmp_path)
    assert type(stock).from_pretrained(tmp_path).to_dict() == stock.to_dict()
    for other in (copy.deepcopy(fused), pickle.loads(pickle.dumps(fused))):
        assert type(other) is type(fused) and other.to_dict() == stock.to_dict()
    image = torch.randint(0, 256, (3, 20, 30), dtype=torch.uint8)
    pixels = [x(image, return_tensors="pt")["pixel_values"] for x in (fused, stock)]
    assert torch.equal(*pixels)
    restore(fused)
    assert type(fused) is type(stock)


def test_a_subclass_with_its_own_post_processing_is_left():
    class Own(transformers.RTDetrImageProcessor):
        def post_process_object_detection(self, outputs):
            return []

    assert "not code that detfuse knows" in accelerate(Own()).left[""]


class OfAnotherVersion(transformers.RTDetrImageProcessor):
    pass


def test_a_pickle_runs_the_library_s_code_where_that_has_other_parameters(monkeypatch):
    saved = pickle.dumps(accelerated_copy(OfAnotherVersion()))
    name, method = "post_process_object_detection", lambda self, outputs, *, top=3: top
    monkeypatch.setitem(
        globals(), "OfAnotherVersion", type("Later", (OfAnotherVersion,), {name: method})
    )
    assert pickle.loads(saved).post_process_object_detection(None, top=5) == 5


@pytest.mark.parametrize("sizes", [SIZES, torch.tensor(SIZES)], ids=["list", "tensor"])
def test_on_a_gpu_the_detections_are_the_same(gpu, stock, sizes):
    check(stock, predictions(gpu), 0.5, sizes)
