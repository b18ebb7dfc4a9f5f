"""torchvision's R-CNNs, accelerated as a whole, beside the models as they are."""

import functools

import pytest
import torch
from torch import nn
from torchvision import tv_tensors
from torchvision.models.detection import roi_heads
from torchvision.ops import poolers

import detfuse as df
from benchmarks.detectors import FasterRcnn, KeypointRcnn, Torchvision
from detfuse.torch import accelerate
from detfuse.torch._models.shared import masks, padding
from detfuse.torch._models.shared.sampling import Sampling, random_keys, sample
from support.detector_checks import (
    assert_cuda_agrees,
    assert_exports_for_any_image_size,
    assert_same_results,
    assert_same_training,
    both_paths,
    forward_counts,
    real_waits,
    small_detector,
    with_twin,
    without_objects,
)

SIZES = ((200, 310), (260, 190))
every_model = pytest.mark.parametrize("model", [FasterRcnn, Torchvision, KeypointRcnn])
with_heads = pytest.mark.parametrize("model", [Torchvision, KeypointRcnn])


def twins(model=Torchvision, sizes=SIZES, samples_all=True, device="cpu"):
    pair = with_twin(small_detector(model, sizes, device))
    for detector in pair if samples_all else ():
        detector.model.rpn.fg_bg_sampler.batch_size_per_image = 10**6
        detector.model.roi_heads.fg_bg_sampler.batch_size_per_image = 500
    return pair


@every_model
@both_paths
def test_detections_masks_and_keypoints_are_the_same(model, path):
    stock, fused = twins(model)
    expected = stock.detect()
    assert [len(image["boxes"]) for image in expected] == [40, 40]
    with path():
        assert_same_results(fused.detect(), expected)


@with_heads
@both_paths
@pytest.mark.parametrize("sizes", [SIZES, SIZES[:1] * 2, SIZES[:1]], ids=["mixed", "alike", "one"])
def test_images_with_few_proposals_and_detections_give_the_same(model, path, sizes):
    stock, fused = twins(model, sizes)
    for detector in stock, fused:
        detector.model.rpn._pre_nms_top_n["testing"] = 15
        detector.model.roi_heads.score_thresh = 0.55
    expected = stock.detect()
    counts = [len(image["boxes"]) for image in expected]
    assert 0 < sum(counts) < 40 * len(sizes)
    with path():
        assert_same_results(fused.detect(), expected)


def test_large_photos_of_different_sizes_are_pasted_one_by_one(monkeypatch):
    monkeypatch.setattr(masks, "_MOST_MIXED", 100)
    monkeypatch.delattr(masks.Pasting, "_paste_mixed")
    stock, fused = twins()
    with padding.forced():
        assert_same_results(fused.detect(), stock.detect())


@with_heads
@both_paths
@pytest.mark.parametrize("part", ["rpn", "roi_heads"])
def test_no_proposal_or_no_detection_gives_the_same_empty_results(model, path, part):
    stock, fused = twins(model)
    for detector in stock, fused:
        getattr(detector.model, part).score_thresh = 1.5
    expected = stock.detect()
    assert [len(image["boxes"]) for image in expected] == [0, 0]
    with path():
        assert_same_results(fused.detect(), expected)


@every_model
@both_paths
@pytest.mark.parametrize("empty", [[], [0], [0, 1]], ids=["objects", "one_empty", "no_object"])
def test_losses_and_gradients_are_the_same_where_the_sample_is_the_whole_set(model, path, empty):
    stock, fused = twins(model)
    for detector in stock, fused:
        without_objects(detector, empty)
    with path():
        assert_same_training(fused.train_step(), stock.train_step())


@both_paths
@pytest.mark.parametrize("empty", [[], [0, 1]], ids=["objects", "no_object"])
def test_training_with_no_proposal_is_the_same(path, empty):
    stock, fused = twins()
    for detector in stock, fused:
        detector.model.rpn.score_thresh = 1.5
        without_objects(detector, empty)
    with path():
        assert_same_training(fused.train_step(), stock.train_step())


@both_paths
def test_the_heads_alone_train_as_they_do_in_torchvision(path):
    """A hook keeps the model from running whole, so each part has lists at its ends."""
    stock, fused = twins()
    for detector in stock, fused:
        detector.model.rpn.register_forward_hook(lambda *_: None)
        for objects in detector.objects:
            objects["masks"] = objects["masks"] * 1.5
    with path():
        assert_same_training(fused.train_step(), stock.train_step())
        assert_same_results(fused.detect(), stock.detect())


def test_targets_of_torchvision_s_tensor_classes_train_the_same():
    stock, fused = twins()
    for detector in stock, fused:
        detector.images = [tv_tensors.Image(image) for image in detector.images]
        for objects, size in zip(detector.objects, SIZES, strict=True):
            objects["masks"] = tv_tensors.Mask(objects["masks"].bool())
            objects["boxes"] = tv_tensors.BoundingBoxes(
                objects["boxes"], format="XYXY", canvas_size=size
            )
    assert_same_training(fused.train_step(), stock.train_step())


def test_a_sample_repeats_under_a_seed_and_changes_without_one():
    _, fused = twins(samples_all=False)
    first = fused.train_step()[0]
    torch.testing.assert_close(fused.train_step()[0], first, rtol=0, atol=0)
    assert fused._losses()["loss_classifier"] != first["loss_classifier"]


def test_a_sample_has_torchvision_s_counts_and_takes_each_box_of_a_kind_equally_often():
    draws, kinds = 4000, torch.tensor([1] * 10 + [0] * 30 + [-1] * 5)
    kinds = torch.stack([kinds, kinds.clamp(max=0) + (torch.arange(45) < 2), kinds | -1])
    kinds = kinds.repeat(draws, 1)
    torch.manual_seed(0)
    keys = random_keys(kinds, *kinds.shape)
    positions, positives, counts = df.fuse(sample)(kinds > 0, kinds == 0, keys, Sampling(16, 4))
    assert (positives.view(draws, 3) == torch.tensor([4, 2, 0])).all()
    assert (counts.view(draws, 3) == torch.tensor([16, 16, 0])).all()
    assert (positions[2::3] == -1).all() and (positions[::3, :4] < 10).all()
    shares = positions[::3].flatten().bincount(minlength=45) / draws
    expected = torch.tensor([4 / 10] * 10 + [12 / 30] * 30 + [0] * 5)
    torch.testing.assert_close(shares, expected, rtol=0, atol=0.035)  # 4.5 deviations.


@every_model
def test_a_pass_waits_once_and_its_ops_grow_with_neither_batch_nor_detections(model):
    stock, fused = twins(model, (*SIZES, (230, 230), (190, 300)), samples_all=False)
    counts = forward_counts(fused)
    for before, after in zip(forward_counts(stock), counts, strict=True):
        assert after.waits.total() == 1
        if model is Torchvision:
            assert after.ops.total() <= before.ops.total() / 10
    _, smaller = twins(model, samples_all=False)
    smaller.model.roi_heads.score_thresh = 0.55
    for few, many in zip(forward_counts(smaller), counts, strict=True):
        assert (few.ops, few.waits) == (many.ops, many.waits)


def test_a_norm_in_training_mode_gets_exact_rows_and_the_report_says_why():
    stock, fused = twins()
    for detector in stock, fused:
        detector.model.roi_heads.mask_head.append(nn.BatchNorm2d(8))
    reason = accelerate(fused.model.train()).limited["roi_heads.mask_head"]
    assert "statistics of its BatchNorm2d" in reason
    with padding.forced():
        assert_same_training(fused.train_step(), stock.train_step())
    torch.testing.assert_close(fused.model.state_dict(), stock.model.state_dict())
    assert accelerate(fused.model.eval()).limited == {}


class MixesRows(nn.Module):
    def forward(self, x):
        return x + x.mean(0)


def test_a_layer_of_the_user_s_own_gets_exact_rows():
    stock, fused = twins()
    for detector in stock, fused:
        detector.model.roi_heads.mask_head.append(MixesRows())
        detector.model.roi_heads.score_thresh = 0.55
    assert "MixesRows may mix rows" in accelerate(fused.model).limited["roi_heads.mask_head"]
    with padding.forced():
        assert_same_results(fused.detect(), stock.detect())


@pytest.mark.parametrize(
    "name",
    [
        "transform", "rpn", "rpn.anchor_generator", "roi_heads", "roi_heads.box_roi_pool",
        "roi_heads.box_head.fc6", "roi_heads.mask_predictor", "",
    ],
)  # fmt: skip
def test_a_hook_sees_the_shapes_that_it_would_in_torchvision(name):
    """The empty name stands for a hook on all modules."""

    def shapes(item):
        if isinstance(item, dict):
            return {key: shapes(value) for key, value in item.items()}
        if isinstance(item, list | tuple):
            return [shapes(part) for part in item]
        return item.shape if isinstance(item, torch.Tensor) else type(item)

    def seen_by_hook(detector):
        seen, model = [], detector.model
        model.rpn._pre_nms_top_n["testing"], model.roi_heads.score_thresh = 15, 0.55
        register = model.get_submodule(name).register_forward_hook
        register = register if name else nn.modules.module.register_module_forward_hook
        with register(lambda _, *given: seen.append(shapes(given))), padding.forced():
            detector.detect()
        return seen

    stock, fused = twins()
    assert seen_by_hook(fused) == seen_by_hook(stock) != []


def test_a_loss_that_was_assigned_to_the_library_is_the_one_that_runs(monkeypatch):
    stock, fused = twins()
    original = roi_heads.fastrcnn_loss
    doubled = functools.wraps(original)(lambda *given: [2 * x for x in original(*given)])
    monkeypatch.setattr(roi_heads, "fastrcnn_loss", doubled)
    assert "fastrcnn_loss has been replaced" in accelerate(fused.model).limited["roi_heads"]
    assert_same_training(fused.train_step(), stock.train_step())


@both_paths
def test_a_box_with_no_area_raises_torchvision_s_error(path):
    messages = []
    for detector in twins():
        detector.objects[1]["boxes"][3, 2] = detector.objects[1]["boxes"][3, 0]
        with path(), pytest.raises(AssertionError, match="at index 1") as raised:
            detector.train_step()
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


@both_paths
def test_a_label_past_the_classes_raises_and_the_next_step_works(path):
    stock, fused = twins()
    label, fused.objects[1]["labels"][2] = int(fused.objects[1]["labels"][2]), 5
    with path():
        with pytest.raises(IndexError, match=r"targets\[1\]\['labels'\] holds 5, but the box pre"):
            fused.train_step()
        fused.objects[1]["labels"][2] = label
        assert_same_training(fused.train_step(), stock.train_step())


@with_heads
@both_paths
def test_under_autocast_a_step_is_near_the_float32_one(model, path):
    stock, fused = twins(model)
    with path(), torch.autocast("cpu", torch.bfloat16):
        losses, gradients = fused.train_step()
        assert all(x.dtype in (torch.float32, torch.int64) for x in fused.detect()[0].values())
    torch.testing.assert_close(losses, stock.train_step()[0], rtol=0.1, atol=0.02)
    assert all(x.isfinite().all() for x in gradients.values())


@with_heads
def test_an_exported_model_is_right_at_other_image_sizes(model):
    assert_exports_for_any_image_size(*twins(model))


@with_heads
@pytest.mark.parametrize("step", ["detect", "losses"])
def test_each_fused_step_gives_the_same_on_cuda(model, step, cuda, thorough):
    _, fused = twins(model, samples_all=False)
    assert_cuda_agrees(getattr(fused, step), cuda)


@every_model
def test_on_a_gpu_results_and_gradients_are_torchvision_s_with_one_wait(model, gpu):
    stock, fused = twins(model, device=gpu)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_same_results(fused.detect(), stock.detect())
        assert_same_training(fused.train_step(), stock.train_step())
    assert (real_waits(fused.detect), real_waits(fused.train_step)) == (1, 1)


def test_a_model_that_has_never_run_exports_with_free_sizes():
    stock, fused = twins(FasterRcnn)
    fused.model.roi_heads.box_roi_pool.scales = None
    free = {1: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}
    wide, tall = stock.images
    program = torch.export.export(fused.model.eval(), ([wide],), dynamic_shapes=([free],))
    with torch.no_grad():
        assert_same_results(program.module()([tall]), stock.model.eval()([tall]))


def test_targets_may_be_written_before_the_backward_pass():
    _, fused = twins(KeypointRcnn)
    expected = {name: x.clone() for name, x in fused.train_step()[1].items()}
    torch.manual_seed(0)
    fused.model.zero_grad()
    losses = fused.losses()
    for tensor in (x for objects in fused.objects for x in objects.values()):
        tensor.zero_()
    sum(losses.values()).backward()
    torch.testing.assert_close({n: p.grad for n, p in fused.model.named_parameters()}, expected)


def test_a_box_that_holds_nan_spoils_the_loss_as_in_torchvision():
    for detector in twins(FasterRcnn):
        detector.objects[0]["boxes"][0, 2] = torch.nan
        assert sum(detector.losses().values()).isnan()


def test_a_roi_align_that_was_assigned_to_the_library_is_the_one_that_runs(monkeypatch):
    stock, fused = twins(FasterRcnn)
    monkeypatch.setattr(poolers, "roi_align", functools.partial(poolers.roi_align, aligned=True))
    assert_same_results(fused.detect(), stock.detect())


def test_a_result_may_be_written_in_place_and_keeps_its_gradient():
    def gradient(detector):
        images = [image.clone().requires_grad_() for image in detector.images]
        first, second = detector.model.eval()(images)
        first["scores"].mul_(3)
        second["masks"].mul_(2)
        total = first["scores"].sum() + second["scores"].square().sum() + first["masks"].mean()
        return torch.cat([x.flatten() for x in torch.autograd.grad(total, images)])

    stock, fused = twins(sizes=SIZES[:1] * 2)
    expected = gradient(stock)
    with padding.forced():
        torch.testing.assert_close(gradient(fused), expected, rtol=0, atol=1e-3 * expected.max())
