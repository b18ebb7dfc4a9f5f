"""`accelerate` itself, and the parts of torchvision's detectors one by one."""

import copy
import io
import pickle

import pytest
import torch
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import MultiScaleRoIAlign

from benchmarks.detectors import Torchvision
from detfuse.torch import accelerate, restore
from support.detector_checks import accelerated_copy, assert_same_varied_results, fused_calls
from support.oracle import randint, randn, run_python

PARTS = [
    "", "transform", "backbone.fpn", "rpn", "rpn.head.conv.0", "roi_heads",
    "roi_heads.box_roi_pool", "roi_heads.mask_roi_pool", "roi_heads.mask_head.0",
]  # fmt: skip
BOXES = torch.tensor([[4.0, 8, 100, 90], [0, 0, 300, 250], [30, 20, 50, 60], [10, 0, 200, 150]])


@pytest.fixture(scope="module")
def _detector():
    return Torchvision([(200, 310), (260, 190)], small=True)


@pytest.fixture
def stock(_detector):
    return copy.deepcopy(_detector)


@pytest.fixture
def fused(_detector):
    detector = copy.deepcopy(_detector)
    accelerate(detector.model)
    return detector


def pyramid(batch=1, strides=(4, 8, 16, 32)):
    return {str(i): randn(batch, 8, 256 // s, 320 // s, seed=i) for i, s in enumerate(strides)}


def pooler(names="0123", cls=MultiScaleRoIAlign, **options):
    return cls(list(names), 7, 2, **options)


def test_detections_have_the_same_gradient_with_respect_to_the_image(stock, fused):
    def gradient(detector):
        image = detector.images[0].requires_grad_()
        (found,) = detector.model.eval()([image])
        return torch.autograd.grad(found["scores"].sum() + found["boxes"].mean(), image)[0]

    expected = gradient(stock)
    torch.testing.assert_close(gradient(fused), expected, rtol=0, atol=1e-3 * expected.abs().max())


def test_under_autocast_boxes_stay_in_float32(fused):
    with torch.autocast("cpu", torch.bfloat16):
        found = fused.detect()[0]
    assert found["boxes"].dtype == torch.float32
    assert len(found["boxes"]) == 40
    assert not torch.equal(found["boxes"], found["boxes"].bfloat16().float())


def test_an_exported_model_is_right_on_another_image(stock, fused):
    for detector in stock, fused:
        detector.model.roi_heads.mask_roi_pool = None  # torchvision cannot export its mask pasting.
    image = stock.images[0]
    exported = torch.export.export(fused.model.eval(), ([image],)).module()
    assert_same_varied_results(exported([image.flip(2)]), stock.model.eval()([image.flip(2)]))


def test_the_report_names_what_changed_and_a_second_call_changes_nothing(stock):
    report = accelerate(stock.model)
    assert (list(report.changed), report.left) == (PARTS, {})
    assert str(report).splitlines()[3].split()[:3] == ["changed", "rpn", "anchors,"]
    classes = [type(module) for module in stock.model.modules()]
    report = accelerate(stock.model)
    assert (report.changed, report.left) == ({}, dict.fromkeys(PARTS, "it is already accelerated"))
    assert [type(module) for module in stock.model.modules()] == classes


def test_a_model_with_nothing_to_fuse_says_so_and_loads_no_library():
    printed = run_python("""
        import sys, torch, detfuse
        print(detfuse.torch.accelerate(torch.nn.Linear(1, 1)))
        print({"torchvision", "detectron2", "mmcv", "mmdet3d"} & set(sys.modules))
    """)
    assert printed == "no module of this model has a fused replacement\nset()\n"


def test_what_is_no_module_is_refused():
    with pytest.raises(TypeError, match=r"accelerate takes a torch\.nn\.Module or .*, got dict"):
        accelerate({})


def test_other_models_are_untouched_and_restore_undoes_it(stock, fused):
    assert fused_calls(stock.train_step) == 0
    restore(fused.model)
    assert list(map(type, fused.model.modules())) == list(map(type, stock.model.modules()))


def test_parameters_and_checkpoints_are_unchanged(stock):
    model, other = stock.model, copy.deepcopy(stock.model)
    parameters, checkpoint = list(map(id, model.parameters())), model.state_dict()
    accelerate(model)
    assert list(map(id, model.parameters())) == parameters
    assert model.state_dict()._metadata == checkpoint._metadata
    model.load_state_dict(other.state_dict())
    other.load_state_dict(model.state_dict())


def test_settings_changed_afterwards_take_effect(stock, fused):
    usual = fused.detect()
    for model in stock.model, fused.model:
        model.roi_heads.score_thresh, model.roi_heads.nms_thresh = 0.3, 0.6
        model.roi_heads.detections_per_img = 30
        model.roi_heads.box_coder.weights = (8, 8, 4, 4)
        model.rpn.nms_thresh, model.rpn._pre_nms_top_n["testing"] = 0.5, 50
        model.transform.min_size, model.transform.image_std = (240,), [0.2, 0.3, 0.25]
    assert_same_varied_results(fused.detect(), stock.detect())
    assert len(usual[0]["boxes"]) == 40 and len(fused.detect()[0]["boxes"]) == 30


def test_hooks_from_before_and_after_both_run(stock):
    seen, module = [], stock.model.roi_heads.box_roi_pool
    module.register_forward_pre_hook(lambda *_: seen.append("before"))
    accelerate(stock.model)
    module.register_forward_hook(lambda _, __, output: seen.append(output.shape))
    stock.detect()
    assert seen == ["before", (200, 8, 7, 7)]


def saved_and_loaded(item):
    file = io.BytesIO()
    torch.save(item, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_is_accelerated_too(fused, duplicate):
    twin = duplicate(fused)
    assert twin.model.rpn is not fused.model.rpn
    assert list(map(type, twin.model.modules())) == list(map(type, fused.model.modules()))
    torch.testing.assert_close(twin.detect(), fused.detect(), rtol=0, atol=0)


def test_the_names_in_stored_pickles_still_load():
    stored = b"cdetfuse.torch._accelerate\nnew_module\n"
    stored += b"(ctorchvision.ops.poolers\nMultiScaleRoIAlign\ntR."
    assert type(pickle.loads(stored)) is type(accelerated_copy(pooler()))


class NamedPooler(MultiScaleRoIAlign):
    def name(self):
        return "mine"


def test_a_subclass_that_overrides_none_of_it_is_accelerated_and_keeps_its_methods():
    module = pickle.loads(pickle.dumps(accelerated_copy(pooler(cls=NamedPooler))))
    assert isinstance(module, NamedPooler) and module.name() == "mine"
    assert fused_calls(lambda: module(pyramid(), [BOXES], [(256, 320)])) == 1


def no_detections(self, *arguments):
    return tuple([torch.zeros(0, *shape).long()] * 2 for shape in ([4], [], []))


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("how", ["object", "library"])
def test_a_method_that_was_assigned_is_the_one_that_runs(stock, monkeypatch, how, when):
    heads = stock.model.roi_heads
    heads.mask_roi_pool = None
    if when == "after":
        accelerate(stock.model)
    if how == "object":
        heads.postprocess_detections = no_detections.__get__(heads)
    else:
        monkeypatch.setattr(RoIHeads, "postprocess_detections", no_detections)
    assert accelerate(stock.model).left["roi_heads"] == "it overrides postprocess_detections"
    assert len(stock.detect()[0]["boxes"]) == 0


def test_a_subclass_that_overrides_a_skipped_method_is_left_and_reported():
    class Unnormalised(GeneralizedRCNNTransform):
        def normalize(self, image):
            return image

    module = Unnormalised(32, 64, [0.5] * 3, [0.2] * 3)
    assert str(accelerate(module)) == "left     (the model)  it overrides normalize"
    assert type(module) is Unnormalised


class HalvingCoder(BoxCoder):
    def decode_single(self, deltas, boxes):
        return super().decode_single(deltas / 2, boxes)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("box_coder", HalvingCoder((10, 10, 5, 5)), "its own box coder"),
        ("box_coder", BoxCoder((10, 10, 5, 5), 0.01), "bbox_xform_clip"),
        ("detections_per_img", None, "not a count"),
    ],
)
def test_an_unsupported_setting_keeps_torchvision_s_result(stock, fused, name, value, reason):
    for detector in stock, fused:
        setattr(detector.model.roi_heads, name, value)
        detector.model.roi_heads.mask_roi_pool = None
    expected = stock.detect()
    assert_same_varied_results(fused.detect(), expected)
    assert reason in accelerate(stock.model).left["roi_heads"]


@pytest.mark.parametrize(
    ("names", "batch"), [("0123", 1), ("1", 1), ("02", 1), ("0123", 2)],
    ids=["four_levels", "one_level", "a_gap_in_the_levels", "fewer_box_lists_than_images"],
)  # fmt: skip
def test_the_pooler_gives_torchvision_s_result(names, batch):
    arguments = pyramid(batch), [BOXES], [(256, 320)]
    result = accelerated_copy(pooler(names))(*arguments)
    torch.testing.assert_close(result, pooler(names)(*arguments))


def test_the_pooler_fuses_two_maps_of_one_stride_as_mobilenet_has():
    arguments = pyramid(strides=(32, 32)), [BOXES], [(256, 320)]
    module = accelerated_copy(pooler("01"))
    assert fused_calls(lambda: module(*arguments)) == 1
    torch.testing.assert_close(module(*arguments), pooler("01")(*arguments))


@pytest.mark.parametrize(("scale", "level"), [(224, 4), (56, 3)])
def test_the_pooler_picks_torchvision_s_level_at_each_float_near_a_border(scale, level):
    borders = scale * 2.0 ** torch.arange(3 - level, 6 - level)
    sides = (borders.view(torch.int32)[:, None] + torch.arange(-24, 4).int()).view(torch.float32)
    boxes = sides.reshape(-1, 1) * torch.tensor([0, 0, 1, 1])
    module = pooler(canonical_scale=scale, canonical_level=level)
    arguments = pyramid(), [boxes], [(256, 320)]
    torch.testing.assert_close(accelerated_copy(module)(*arguments), module(*arguments))


@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize(
    "options", [{}, {"fixed_size": (50, 40), "size_divisible": 1}, {"_skip_resize": True}]
)
def test_the_transform_gives_the_same_images_targets_and_random_draws(options, training):
    module = GeneralizedRCNNTransform((40, 56, 800), 99, [0.4, 0.5, 0.6], [0.2] * 3, **options)
    sizes = [(61, 47), (30, 305), (39, 39)]
    images = [randn(3, *size) for size in sizes]
    targets = [
        {"boxes": BOXES, "masks": randint(0, 2, 4, *size).byte(), "keypoints": randn(4, 2, 3)}
        for size in sizes
    ]
    given = copy.deepcopy(targets)

    def run(transform):
        torch.manual_seed(1)
        batch, resized = transform.train(training)(images, targets)
        return batch.tensors, (batch.image_sizes, resized, torch.rand(1))

    result, expected = run(accelerated_copy(module)), run(module)
    torch.testing.assert_close(result[0], expected[0], rtol=0, atol=2e-4)
    torch.testing.assert_close((result[1], targets), (expected[1], given), rtol=0, atol=0)


def test_the_transform_leaves_bad_images_to_torchvision_s_errors(fused):
    with pytest.raises(TypeError, match="Expected input images to be of floating type"):
        fused.model.transform([torch.zeros(3, 8, 8, dtype=torch.uint8)])
    with pytest.raises(ValueError, match="list of 3d tensors"):
        fused.model.transform([torch.zeros(8, 8)])


def test_tensors_on_another_kind_of_device_go_to_torchvision(fused):
    batch, _ = fused.model.transform.eval()([torch.empty(3, 32, 40, device="meta")])
    assert batch.tensors.is_meta and batch.tensors.shape == (1, 3, 320, 416)
