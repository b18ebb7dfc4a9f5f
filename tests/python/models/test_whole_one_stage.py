"""torchvision's RetinaNet, FCOS and SSD, accelerated as a whole, beside the models as they are."""

import copy
import functools
import io

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only
from torchvision.models.detection import _utils, fcos, image_list, retinanet
from torchvision.ops import box_area

import detfuse as df
from benchmarks.detectors.one_stage import Fcos, RetinaNet, RetinaNetV2, Ssd, SsdLite
from detfuse._tracing.tracer import ACTIVE
from detfuse.torch import accelerate, restore
from detfuse.torch._models.shared import padding
from detfuse.torch._models.torchvision.one_stage.default_boxes import default_boxes_of
from support.detector_checks import (
    assert_exports_for_any_image_size,
    assert_same_results,
    assert_same_training,
    both_paths,
    forward_counts,
    small_detector,
    with_twin,
    without_objects,
)
from support.recorded_graphs import real_graphs, recorded_graphs

SIZES = ((200, 310), (260, 190))
MODELS = [RetinaNet, RetinaNetV2, Fcos, Ssd, SsdLite]
every_model = pytest.mark.parametrize("model", MODELS)
every_kind = pytest.mark.parametrize("model", [RetinaNet, Fcos, Ssd])


def twins(model=RetinaNet, sizes=SIZES, device="cpu", **settings):
    pair = with_twin(small_detector(model, sizes, device))
    for detector in pair:
        for name, value in settings.items():
            setattr(detector.model, name, value)
        if device != "cpu":
            # Two objects there share their best anchor. On a GPU, SSD lets either of them have it.
            detector.objects[1] = {key: x[3:] for key, x in detector.objects[1].items()}
    return pair


def counts_of(results):
    return [len(image["boxes"]) for image in results]


def by_area(results):
    """Of a thousand scores, some differ by less than their rounding, and may change places."""
    for image in results:
        order = (image["labels"] * 1e6 + box_area(image["boxes"].double())).argsort(stable=True)
        image.update({name: rows[order] for name, rows in image.items()})
    return results


def assert_same(fused, stock):
    assert_same_results(fused.detect(), stock.detect())
    assert_same_training(fused.train_step(), stock.train_step())


def limits_of(detector, training):
    return accelerate(detector.model.train(training)).limited


@every_model
@both_paths
def test_detections_are_the_same(model, path):
    stock, fused = twins(model)
    expected = stock.detect()
    assert counts_of(expected) == [40, 40]
    assert limits_of(fused, False) == limits_of(fused, True) == {}
    with path():
        assert_same_results(fused.detect(), expected)


@every_kind
@pytest.mark.parametrize(
    "settings",
    [
        {"topk_candidates": 3},
        {"topk_candidates": 7, "score_thresh": -1.0, "nms_thresh": 0.1},
        {"topk_candidates": 10**6, "detections_per_img": 10**6, "nms_thresh": 0.3},
    ],
    ids=["few_candidates", "no_threshold", "no_limit"],
)
def test_each_limit_holds_for_a_level_or_a_class_as_it_does_in_torchvision(model, settings):
    stock, fused = twins(model, **settings)
    expected = stock.detect()
    assert all(0 < count < stock.model.detections_per_img for count in counts_of(expected))
    assert_same_results(by_area(fused.detect()), by_area(expected))


@every_kind
@both_paths
@pytest.mark.parametrize(
    "settings", [{"score_thresh": 1.5}, {"topk_candidates": 0}, {"detections_per_img": 0}], ids=str
)
def test_no_candidate_or_no_detection_gives_the_same_empty_results(model, path, settings):
    stock, fused = twins(model, **settings)
    expected = stock.detect()
    assert counts_of(expected) == [0, 0]
    with path():
        assert_same_results(fused.detect(), expected)


@pytest.mark.parametrize("model", [RetinaNet, Fcos])
def test_a_class_whose_logits_are_nan_hides_no_other(model):
    stock, fused = twins(model)
    for detector in stock, fused:
        detector.model.head.classification_head.cls_logits.bias.data[2::5] = torch.nan
    expected = stock.detect()
    assert min(counts_of(expected)) > 0
    assert_same_results(fused.detect(), expected)


@every_model
@both_paths
@pytest.mark.parametrize("empty", [[], [0], [0, 1]], ids=["objects", "one_empty", "no_object"])
def test_losses_and_gradients_are_the_same(model, path, empty):
    stock, fused = twins(model)
    for detector in stock, fused:
        without_objects(detector, empty)
    expected = stock.train_step()
    assert (expected[0]["bbox_regression"] > 0) == (len(empty) < 2)
    with path():
        assert_same_training(fused.train_step(), expected)


@pytest.mark.parametrize("loss_type", ["smooth_l1", "diou", "ciou"])
def test_retinanet_s_other_box_losses_are_the_same(thorough, loss_type):
    stock, fused = twins()
    for detector in stock, fused:
        regressor = detector.model.head.regression_head
        regressor._loss_type, regressor.box_coder.weights = loss_type, (2, 3, 0.5, 1)
    assert_same_training(fused.train_step(), stock.train_step())


@every_kind
def test_objects_that_compete_for_anchors_are_matched_the_same(model):
    """Two are equal, two nearly so, one is tiny, and one is off the image."""
    boxes = [[40, 50, 120, 140]] * 2 + [[150, 20, 190, 60.01], [150, 20, 190, 60], [7, 7, 9, 9]]
    stock, fused = twins(model)
    for detector in stock, fused:
        first, second = detector.objects
        first.update(boxes=torch.tensor(boxes), labels=torch.tensor([1, 2, 3, 4, 0]))
        second["boxes"][1] += 5000
        for objects in detector.objects:
            del objects["masks"]
    assert_same_training(fused.train_step(), stock.train_step())


@pytest.mark.parametrize("ratio", [0.0, 0.7, 1e4])
def test_ssd_mines_as_many_negatives_and_then_counts_positives_twice(ratio):
    stock, fused = twins(Ssd, neg_to_pos_ratio=ratio)
    assert_same_training(fused.train_step(), stock.train_step())


def test_ssd_mines_as_many_of_equal_negatives():
    """torchvision leaves open which ones."""
    stock, fused = twins(Ssd)
    for detector in stock, fused:
        for layer in detector.model.head.classification_head.module_list:
            nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
    torch.testing.assert_close(fused.train_step()[0], stock.train_step()[0])


@pytest.mark.parametrize("model", [Ssd, SsdLite])
@pytest.mark.parametrize("canvas", [(300, 300), (131, 517)])
def test_default_boxes_have_torchvision_s_bits(model, canvas):
    generator = copy.deepcopy(small_detector(model, SIZES, "cpu").model.anchor_generator)
    images = image_list.ImageList(torch.empty(1, 3, *canvas), [canvas])
    maps = [torch.empty(1, 8, *grid) for grid in ((38, 37), (10, 19), (1, 3))]
    for _ in range(2):
        assert torch.equal(default_boxes_of(generator, images, maps)[0], generator(images, maps)[0])
        generator._wh_pairs[1] *= 1.3


@pytest.mark.parametrize(("model", "label"), [(RetinaNet, -2), (Fcos, -2), (Ssd, -100)])
def test_a_negative_label_that_torchvision_takes_means_the_same(model, label):
    stock, fused = twins(model)
    for detector in stock, fused:
        detector.objects[0]["labels"][:4] = label
    assert_same_training(fused.train_step(), stock.train_step())


@pytest.mark.parametrize(
    ("model", "label"), [(RetinaNet, 5), (RetinaNet, -6), (Fcos, 2**32 + 1), (Ssd, 5), (Ssd, -1)]
)
@both_paths
def test_a_label_that_is_no_class_raises_and_the_next_step_works(model, label, path):
    stock, fused = twins(model)
    fused.objects[1]["labels"][2] = label
    with path():
        with pytest.raises(IndexError, match=rf"targets\[1\]\['labels'\] holds {label}, but the c"):
            fused.train_step()
        fused.objects = stock.objects
        assert_same_training(fused.train_step(), stock.train_step())


@every_kind
def test_a_box_with_no_area_raises_torchvision_s_error(model):
    messages = []
    for detector in twins(model):
        detector.objects[1]["boxes"][3, 2] = detector.objects[1]["boxes"][3, 0]
        with pytest.raises(AssertionError, match="at index 1") as raised:
            detector.train_step()
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


def test_a_head_for_other_anchors_raises():
    _, fused = twins()
    fused.model.anchor_generator.cell_anchors[4] = torch.tensor([[-4.0, -4, 4, 4]])
    for step in fused.detect, fused.train_step:
        with pytest.raises(ValueError, match="for each anchor"):
            step()


@every_model
def test_a_pass_waits_once_and_its_ops_do_not_grow_with_the_batch(model):
    stock, fused = twins(model, (*SIZES, (230, 230), (190, 300)))
    counts = forward_counts(fused)
    for before, after in zip(forward_counts(stock), counts, strict=True):
        assert after.waits.total() == 1
        assert after.ops.total() <= before.ops.total() / 5
    for few, many in zip(forward_counts(twins(model)[1]), counts, strict=True):
        assert (few.ops, few.waits) == (many.ops, many.waits)


def shapes_in(item):
    if isinstance(item, dict):
        return [(key, shapes_in(value)) for key, value in item.items()]
    if isinstance(item, list | tuple):
        return [shapes_in(part) for part in item]
    return (item.shape, item.stride()) if isinstance(item, torch.Tensor) else type(item)


def assert_a_hook_sees_the_same(model, name):
    """The empty name stands for a hook on all modules."""

    def run(detector):
        seen = []
        register = detector.model.get_submodule(name).register_forward_hook
        register = register if name else nn.modules.module.register_module_forward_hook
        with register(lambda _, *given: seen.append(shapes_in(given))), padding.forced():
            return detector.detect(), detector.train_step(), seen

    expected, found = map(run, twins(model))
    assert_same_results(found[0], expected[0])
    assert_same_training(found[1], expected[1])
    assert found[2] == expected[2] != []


HOOKED = ["transform", "anchor_generator", "head", "head.classification_head", ""]


@pytest.mark.parametrize("name", [*HOOKED, "head.regression_head.conv.0"])
def test_a_hook_in_retinanet_sees_what_it_would_in_torchvision(name):
    assert_a_hook_sees_the_same(RetinaNet, name)


@pytest.mark.parametrize("model", [Fcos, Ssd])
@pytest.mark.parametrize("name", HOOKED)
def test_a_hook_in_the_others_sees_what_it_would_in_torchvision(thorough, model, name):
    assert_a_hook_sees_the_same(model, name)


def test_the_report_says_what_a_hook_costs_and_the_rest_stays_fused():
    _, fused = twins()
    fused.model.head.regression_head.register_forward_hook(lambda *_: None)
    fused.model.anchor_generator.register_forward_hook(lambda *_: None)
    limits = limits_of(fused, False)
    assert "its regression_head has a hook" in limits["head"] and "anchor_generator" in limits
    assert [counts.waits.total() for counts in forward_counts(fused)] == [1, 1]
    fused.model.transform.register_forward_hook(lambda *_: None)
    assert "its transform has a hook" in limits_of(fused, False)[""]
    inference, training = forward_counts(fused)
    assert inference.ops["retinanet_detections"] == training.ops["retinanet_losses"] == 1


class OwnHead(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, maps):
        return {name: 0.9 * rows for name, rows in self.inner(maps).items()}

    def compute_loss(self, *given):
        return {name: 2 * loss for name, loss in self.inner.compute_loss(*given).items()}


def test_a_head_of_the_user_s_own_runs_with_its_losses():
    stock, fused = twins()
    for detector in stock, fused:
        detector.model.head = OwnHead(detector.model.head)
    assert "has its own forward" in limits_of(fused, False)["head"]
    assert "its head has its own compute_loss" in limits_of(fused, True)[""]
    assert_same(fused, stock)


class FewDetections(retinanet.RetinaNet):
    def postprocess_detections(self, *given):
        found = super().postprocess_detections(*given)
        return [{name: rows[:3] for name, rows in image.items()} for image in found]


def test_a_subclass_s_method_runs_and_limits_only_its_own_mode():
    stock = copy.deepcopy(small_detector(RetinaNet, SIZES, "cpu"))
    stock.model.__class__ = FewDetections
    stock, fused = with_twin(stock)
    assert "overrides postprocess_detections" in limits_of(fused, False)[""]
    assert limits_of(fused, True) == {}
    assert_same(fused, stock)


@pytest.mark.parametrize(
    ("model", "home", "name"),
    [
        (RetinaNet, retinanet, "sigmoid_focal_loss"),
        (RetinaNet, retinanet, "_box_loss"),
        (RetinaNetV2, _utils, "generalized_box_iou_loss"),
        (Fcos, fcos, "sigmoid_focal_loss"),
        (Fcos, fcos, "generalized_box_iou_loss"),
        (Ssd, nn.functional, "cross_entropy"),
    ],
)
def test_a_loss_that_was_assigned_to_the_library_is_the_one_that_runs(
    monkeypatch, model, home, name
):
    stock, fused = twins(model)
    original = getattr(home, name)
    doubled = functools.wraps(original)(lambda *given, **named: 2 * original(*given, **named))
    monkeypatch.setattr(home, name, doubled)
    assert f"{name} has been replaced" in limits_of(fused, True)[""]
    assert_same_training(fused.train_step(), stock.train_step())


def test_other_defaults_of_the_focal_loss_are_the_ones_that_count(monkeypatch):
    stock, fused = twins()
    monkeypatch.setattr(retinanet.sigmoid_focal_loss, "__defaults__", (0.5, 1, "none"))
    assert "has other defaults" in limits_of(fused, True)[""]
    assert_same_training(fused.train_step(), stock.train_step())


@pytest.mark.parametrize("model", [RetinaNet, Ssd])
def test_a_matcher_of_the_user_s_own_runs(model):
    stock, fused = twins(model, proposal_matcher=lambda iou: (iou.amax(0) > 0.3).long() - 1)
    assert "its own matcher" in limits_of(fused, True)[""]
    assert_same_training(fused.train_step(), stock.train_step())


@every_kind
def test_a_model_can_be_pickled_and_restored(model):
    stock, fused = twins(model)
    torch.save(fused.model, file := io.BytesIO())
    fused.model = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert type(fused.model).__name__.startswith("Fused")
    assert_same_results(fused.detect(), stock.detect())
    restore(fused.model)
    torch.testing.assert_close(fused.detect(), stock.detect(), rtol=0, atol=0)


def assert_autocast_rounds_only_the_layers(model, device, dtype):
    """torchvision would also round its anchors, boxes and scores."""
    stock, fused = twins(model, device=device)

    def in_float32(_, __, maps):
        return {name: x.float() for name, x in maps.items()}

    for part in stock.model.backbone, stock.model.head:
        part.forward = torch.autocast(device[:4], dtype)(part.forward)
        part.register_forward_hook(in_float32)
    restore(fused.model.backbone), restore(fused.model.head)
    stock.model.transform = fused.model.transform  # A pixel's last bit could round another way.
    with torch.autocast(device[:4], dtype):
        found = fused.detect()
    with torch.autocast(device[:4], dtype):  # Anew, as its cached weights may have no gradient.
        torch.manual_seed(0)
        losses = fused.losses()
    sum(losses.values()).backward()
    expected, gradients = stock.train_step()
    torch.testing.assert_close(losses, expected, rtol=1e-5, atol=0)
    for name, parameter in fused.model.named_parameters():
        assert (parameter.grad - gradients[name]).norm() <= 0.05 * gradients[name].norm(), name
    # Half types give equal scores, whose order torchvision leaves open.
    for own, wanted in zip(found, stock.detect(), strict=True):
        torch.testing.assert_close(own["scores"][:10], wanted["scores"][:10])
        distances = (own["boxes"][:10, None] - wanted["boxes"]).abs().amax(2)
        assert distances.amin(1).max() < 2e-3


@both_paths
def test_under_autocast_ssd_rounds_only_its_layers(path):
    with path():
        assert_autocast_rounds_only_the_layers(Ssd, "cpu", torch.bfloat16)


@pytest.mark.parametrize("model", [RetinaNet, RetinaNetV2, Fcos])
@both_paths
def test_under_autocast_the_others_round_only_their_layers(thorough, model, path):
    with path():
        assert_autocast_rounds_only_the_layers(model, "cpu", torch.bfloat16)


@every_kind
@pytest.mark.parametrize("form", [torch.channels_last, torch.float64], ids=str)
def test_another_layout_or_type_gives_the_same(thorough, model, form):
    stock, fused = twins(model)
    for detector in stock, fused:
        if form is torch.channels_last:
            detector.model.to(memory_format=form)
            continue
        detector.model.to(form)
        detector.images = [image.to(form) for image in detector.images]
        for objects in detector.objects:
            objects["boxes"] = objects["boxes"].to(form)
    assert_same(fused, stock)


@every_kind
def test_detections_have_the_same_gradients(thorough, model):
    def gradients(detector):
        found = detector.model.eval()(detector.images)
        total = sum(image["scores"].sum() + image["boxes"].mean() for image in found)
        total.backward()
        return {"": total}, {name: x.grad for name, x in detector.model.named_parameters()}

    stock, fused = twins(model)
    assert_same_training(gradients(fused), gradients(stock))


@every_kind
@pytest.mark.skipif(not hasattr(torch.export.Dim, "DYNAMIC"), reason="needs PyTorch 2.6")
def test_an_exported_model_is_right_at_other_image_sizes(model):
    assert_exports_for_any_image_size(*twins(model))


@every_kind
def test_torch_compile_takes_all_before_the_wait_as_one_graph(thorough, model):
    stock, fused = twins(model)
    convolutions = []

    def backend(graph, _):
        convolutions.append(sum("conv2d" in str(node.target) for node in graph.graph.nodes))
        return graph

    torch._dynamo.reset()
    fused.model.compile(backend=backend)
    assert_same(fused, stock)
    assert sum(count > 0 for count in convolutions) == 2


@every_kind
@pytest.mark.parametrize("place", ["stand_in", "gpu"])
def test_one_graph_serves_other_photos_and_a_new_setting_is_never_missed(request, model, place):
    device = request.getfixturevalue("gpu") if place == "gpu" else "cpu"
    plain, replayed = (twins(model, device=device)[1] for _ in range(2))
    assert accelerate(replayed.model.eval(), graphs=True).limited == {}

    def assert_alike():
        torch.testing.assert_close(replayed.detect(), plain.detect(), rtol=0, atol=0)

    with real_graphs() if place == "gpu" else recorded_graphs() as log:
        assert_alike(), assert_alike()
        for detector in plain, replayed:
            wide, tall = detector.images
            detector.images = [tall[:, :255].flip(1), wide[:, :190, :300].flip(2)]
        assert_alike()
        assert (log.captures, log.replays) == (1, 1)
        plain.model.topk_candidates = replayed.model.topk_candidates = 3
        assert_alike()


@every_kind
def test_cuda_s_kernels_give_what_the_cpu_s_do(thorough, cuda, monkeypatch, model):
    calls, call = [], df.Fused.__call__

    def recorded(fused, *given):
        if ACTIVE.get() is None and ".one_stage." in fused.__module__:
            calls.append((fused, tree_map_only(torch.Tensor, torch.detach, given)))
        return call(fused, *given)

    _, detector = twins(model)
    with monkeypatch.context() as patch:
        patch.setattr(
            df.Fused, "__call__", lambda f, *x, **y: (call if y else recorded)(f, *x, **y)
        )
        detector.detect(), detector.losses()
    assert len(calls) >= 3
    for fused, given in calls:
        found = fused(*tree_map_only(torch.Tensor, lambda x: df.asarray(x, device=cuda), given))
        for own, wanted in zip(tree_leaves(found), tree_leaves(fused(*given)), strict=True):
            torch.testing.assert_close(torch.from_dlpack(df.asarray(own, device="cpu")), wanted)


@every_model
@pytest.mark.parametrize("empty", [[], [0, 1]], ids=["objects", "no_object"])
def test_on_a_gpu_detections_losses_and_gradients_are_the_same(exact_gpu, model, empty):
    stock, fused = twins(model, device=exact_gpu)
    for detector in stock, fused:
        without_objects(detector, empty)
    assert_same(fused, stock)


@every_kind
def test_on_a_gpu_autocast_rounds_only_the_layers(exact_gpu, model):
    assert_autocast_rounds_only_the_layers(model, exact_gpu, torch.float16)


@every_kind
def test_on_a_gpu_pytorch_sees_one_wait_in_a_pass(gpu, model):
    _, fused = twins(model, device=gpu)
    for step in fused.detect, fused.train_step:
        step()
        with pytest.warns(UserWarning) as seen:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                step()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        assert sum("called a synchronizing" in str(x.message) for x in seen) == 1
