"""`accelerate` on transformers' DETRs, against copies that it has not touched."""

import copy
import functools
import inspect
import json
import pickle
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import detfuse as df
from benchmarks.measure.counting import count
from detfuse.torch import accelerate, restore
from support.detector_checks import fused_calls
from support.oracle import put, to_torch

transformers = pytest.importorskip("transformers")

from benchmarks.detectors.detr import DeformableDetr, RtDetr  # noqa: E402

SIZES = [(96, 128), (70, 100)]


class RtDetrV2(RtDetr):
    family = "RTDetrV2"


class DFine(RtDetr):
    family = "DFine"


TWO_STAGES = {"two_stage": True, "with_box_refine": True, "two_stage_num_proposals": 20}
MODELS = {
    "rt_detr": (RtDetr, {}),
    "deformable_detr": (DeformableDetr, {}),
    "rt_detr_v2": (RtDetrV2, {"decoder_offset_scale": 0.4}),
    "d_fine": (
        DFine,
        {"decoder_n_points": [3, 6, 2], "encoder_hidden_dim": 64, "decoder_in_channels": [64] * 3},
    ),
    "two_stages": (DeformableDetr, TWO_STAGES),
    "refined": (DeformableDetr, {"with_box_refine": True, "position_embedding_type": "learned"}),
    "one_loss": (DeformableDetr, {"auxiliary_loss": False, "focal_alpha": -1.0}),
    "pre_norm": (RtDetr, {"normalize_before": True, "dropout": 0.1, "num_feature_levels": 4}),
    "softmax": (RtDetr, {"use_focal_loss": False, "auxiliary_loss": False}),
    "no_noise": (RtDetr, {"label_noise_ratio": 0.0, "box_noise_scale": 0.0}),
    "no_denoising": (RtDetr, {"num_denoising": 0, "anchor_image_size": [96, 128]}),
}
MAIN = ["rt_detr", "deformable_detr"]


@functools.cache
def built(name, device="cpu"):
    kind, settings = MODELS[name]
    return kind(SIZES, True, device, **settings)


def pair(name, device="cpu"):
    """A stock detector and an accelerated one."""
    stock, fused = copy.deepcopy(built(name, device)), copy.deepcopy(built(name, device))
    for part in (fused.model, fused.processor):
        report = accelerate(part)
        assert report.changed and not report.left and not report.limited, report
    return stock, fused


@pytest.fixture(params=MODELS)
def name(request):
    if request.param not in MAIN:
        request.getfixturevalue("thorough")
    return request.param


def assert_same_detections(stock, fused):
    expected = stock.detect()
    assert all(len(image["scores"].unique()) > 3 for image in expected)
    torch.testing.assert_close(fused.detect(), expected, rtol=1e-4, atol=2e-3)


def assert_same_step(stock, fused):
    (losses, gradients), (wanted_losses, wanted) = fused.train_step(), stock.train_step()
    assert list(losses) == list(wanted_losses) and list(gradients) == list(wanted)
    torch.testing.assert_close(losses, wanted_losses, rtol=1e-4, atol=1e-5)
    # Some gradients, such as that of a bias before a norm, are only rounding.
    floor = 1e-6 * max(gradient.abs().max() for gradient in wanted.values())
    for key, gradient in wanted.items():
        assert (gradients[key] - gradient).abs().max() <= 2e-3 * gradient.abs().max() + floor, key


def test_the_detections_are_the_same(name):
    assert_same_detections(*pair(name))


def test_the_losses_and_gradients_are_the_same(name):
    assert_same_step(*pair(name))


@pytest.mark.parametrize("training", [False, True])
def test_every_output_is_the_same(name, training):
    def outputs(detector):
        torch.manual_seed(0)
        options = {"output_attentions": True, "output_hidden_states": True}
        detector.model.set_attn_implementation("eager")
        with torch.no_grad():
            return detector.model.train(training)(
                **detector.inputs, labels=detector.objects, **options
            )

    expected, found = map(outputs, pair(name))
    assert type(found) is type(expected) and len(expected.cross_attentions) == 2
    torch.testing.assert_close(dict(found), dict(expected), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("counts", [(0, 3), (0, 0)], ids=str)
@pytest.mark.parametrize("name", MAIN)
def test_images_may_have_no_objects(name, counts):
    stock, fused = pair(name)
    stock.objects = fused.objects = [
        {key: value[:kept] for key, value in objects.items()}
        for objects, kept in zip(stock.objects, counts, strict=True)
    ]
    assert_same_step(stock, fused)


@pytest.mark.parametrize(
    ("key", "value", "error"), [("boxes", -0.5, ValueError), ("class_labels", 9, IndexError)]
)
@pytest.mark.parametrize("name", MAIN)
def test_a_bad_object_raises_the_library_s_error(name, key, value, error):
    for detector in pair(name):
        detector.objects[1][key][2] = value
        with pytest.raises(error), torch.no_grad():
            detector.model.eval()(**detector.inputs, labels=detector.objects)


def test_training_calls_no_grid_sample(name):
    def calls_of(detector):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            detector.train_step()
        return {event.key for event in profile.key_averages() if "grid_sampler" in event.key}

    stock, fused = pair(name)
    assert "aten::grid_sampler_2d_backward" in calls_of(stock)
    assert not calls_of(fused)


@pytest.mark.parametrize("name", [*MAIN, "two_stages"])
def test_inference_and_a_training_step_s_forward_pass_wait_once(name):
    def counts(detector):
        model = functools.partial(detector.model, **detector.inputs, labels=detector.objects)
        return count(detector.detect), count(lambda: (detector.model.train(), model()))

    for before, after in zip(*map(counts, pair(name)), strict=True):
        assert after.waits.total() == 1 < before.waits.total()
        assert after.launches.total() < before.launches.total()


def test_autocast_gives_the_same_types_and_is_as_near_to_float32(thorough, name):
    stock, fused = pair(name)
    exact = stock.train_step()[0]["total"]
    with torch.autocast("cpu", torch.bfloat16):
        (expected, _), (found, gradients) = stock.train_step(), fused.train_step()
        types = [{key: x.dtype for key, x in each.detect()[0].items()} for each in (stock, fused)]
    assert types[0] == types[1]
    assert {k: x.dtype for k, x in found.items()} == {k: x.dtype for k, x in expected.items()}
    assert abs(found["total"] - exact) <= abs(expected["total"] - exact) + 0.05 * exact
    assert all(gradient.isfinite().all() for gradient in gradients.values())


@pytest.mark.parametrize("name", MAIN)
def test_it_exports_for_free_sizes(thorough, name):
    stock, fused = pair(name)
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    example, other = stock.inputs["pixel_values"], torch.randn(3, 3, 160, 192)
    program = torch.export.export(fused.model.eval(), (example,), dynamic_shapes=(free,))
    assert "detfuse" in str(program.graph) and "grid_sampler" not in str(program.graph)
    with torch.no_grad():
        found, expected = program.module()(other), stock.model.eval()(other)
    for key in ("logits", "pred_boxes"):
        torch.testing.assert_close(found[key], expected[key], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", MAIN)
def test_it_compiles_as_one_graph(thorough, name):
    stock, fused = pair(name)
    fused.model.compile(backend="aot_eager", fullgraph=True)
    assert_same_detections(stock, fused)


@pytest.mark.parametrize("name", MAIN)
def test_it_is_saved_copied_and_restored_as_the_library_s_own(name, tmp_path):
    stock, fused = pair(name)
    assert inspect.signature(fused.model.forward) == inspect.signature(stock.model.forward)
    for detector, folder in ((stock, "stock"), (fused, "fused")):
        detector.model.save_pretrained(tmp_path / folder)
    for file in ("config.json", "model.safetensors"):
        assert (tmp_path / "fused" / file).read_bytes() == (tmp_path / "stock" / file).read_bytes()
    config = json.loads((tmp_path / "fused/config.json").read_text())
    assert config["architectures"] == [type(stock.model).__name__]

    loaded = pickle.loads(pickle.dumps(fused))
    assert fused_calls(loaded.detect) == fused_calls(fused.detect) > 0
    restore(loaded.model)
    restore(loaded.processor)
    assert fused_calls(loaded.detect) == 0
    assert type(loaded.model) is type(stock.model)


@pytest.mark.parametrize("name", MAIN)
def test_results_may_be_tuples(name):
    with torch.no_grad():
        expected, found = (
            [part(**each.inputs, return_dict=False) for part in (each.model, each.model.model)]
            for each in pair(name)
        )
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_a_loss_of_the_user_s_own_runs_and_is_reported():
    _, fused = pair("rt_detr")
    fused.model.loss_function = lambda logits, *args, **kwargs: (logits.sum(), {}, None)
    assert list(fused.train_step()[0]) == ["total"]
    assert list(accelerate(fused.model).limited) == ["loss_function"]


def test_other_code_is_left_and_reported():
    stock, fused = pair("rt_detr")
    library = inspect.getmodule(type(stock.model))
    sampler = library.MultiScaleDeformableAttention
    original = sampler.forward

    @functools.wraps(original)
    def doubled(*args):
        return 2 * original(*args)

    with (
        mock.patch.object(sampler, "forward", doubled),
        mock.patch.object(library, "inverse_sigmoid", lambda x: 4 * x - 2),
    ):
        left = accelerate(copy.deepcopy(stock.model)).left
        assert "inverse_sigmoid is not code that detfuse knows" in left["model.decoder"]
        assert "other code" in left["model.decoder.layers.0.encoder_attn"]
        assert_same_detections(stock, fused)


def test_an_overflow_in_training_is_clamped_as_in_the_library():
    def hidden_states(detector):
        layer = detector.model.model.encoder.aifi[0].layers[0].train()
        layer.final_layer_norm.bias.data[:2] = torch.tensor([torch.inf, -torch.inf])
        return layer(torch.linspace(-1, 1, 2 * 5 * 16).view(2, 5, 16), None)

    expected, found = map(hidden_states, pair("rt_detr"))
    assert expected.isfinite().all()
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("model", "prefix", "coordinates"),
    [("lw_detr", "LwDetr", 2), ("rf_detr", "RfDetr", 4), ("deimv2", "Deimv2", 4)],
)
def test_the_attention_of_kindred_models_is_the_same(thorough, model, prefix, coordinates):
    library = pytest.importorskip(f"transformers.models.{model}.modeling_{model}")
    config = mock.Mock(d_model=16, num_feature_levels=2, decoder_attention_heads=2)
    config.configure_mock(
        decoder_n_points=[3, 1], decoder_offset_scale=0.5, decoder_method="default"
    )
    options = () if model == "deimv2" else (2, 3)
    stock = getattr(library, f"{prefix}MultiscaleDeformableAttention")(config, *options)
    stock.disable_custom_kernels = True
    fused = copy.deepcopy(stock)
    assert accelerate(fused).changed
    sizes = [(4, 5), (2, 3)]
    inputs = {
        "hidden_states": torch.randn(2, 7, 16),
        "attention_mask": None if model == "deimv2" else torch.rand(2, 26) < 0.8,
        "encoder_hidden_states": torch.randn(2, 26, 16),
        "reference_points": torch.rand(2, 7, 1, coordinates),
        "spatial_shapes": torch.tensor(sizes),
        "spatial_shapes_list": sizes,
    }
    assert fused_calls(lambda: torch.testing.assert_close(fused(**inputs), stock(**inputs))) == 1


@pytest.mark.parametrize("name", ["rt_detr", "d_fine", "two_stages"])
def test_each_fused_call_gives_the_same_on_cuda(thorough, cuda, name):
    calls, run = {}, df.Fused.__call__

    def record(function, *args, **kwargs):
        if function.__module__.startswith("detfuse.torch._models.transformers"):
            calls[function] = args
        return run(function, *args, **kwargs)

    _, fused = pair(name)
    fused.detect(), fused.train_step()  # From here on, no call is traced inside another.
    with mock.patch.object(df.Fused, "__call__", record):
        fused.detect(), fused.train_step()
    assert len(calls) >= 4
    for function, args in calls.items():
        args = tree_map_only(torch.Tensor, torch.detach, args)
        found = function(*tree_map_only(torch.Tensor, lambda x: put(cuda, x), args))
        found = [to_torch(x) for x in tree_leaves(found)]
        torch.testing.assert_close(found, tree_leaves(function(*args)), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", MAIN)
def test_float64_agrees_closely(thorough, name):
    detectors = pair(name)
    for each in detectors:
        each.model.double().eval()
        each.inputs["pixel_values"] = each.inputs["pixel_values"].double()
        each.objects = [{**x, "boxes": x["boxes"].double()} for x in each.objects]
    expected, found = (dict(x.model(**x.inputs, labels=x.objects)) for x in detectors)
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)


def test_gradient_checkpointing_gives_the_same_step(thorough):
    stock, fused = pair("deformable_detr")
    for detector in (stock, fused):
        detector.model.gradient_checkpointing_enable()
    assert_same_step(stock, fused)


@pytest.mark.parametrize("name", [*MAIN, "two_stages"])
def test_on_a_gpu_the_results_are_the_same(exact_gpu, name):
    assert_same_detections(*pair(name, exact_gpu))
    assert_same_step(*pair(name, exact_gpu))


@pytest.mark.parametrize("name", MAIN)
def test_on_a_gpu_inference_can_be_captured(exact_gpu, name):
    stock, fused = pair(name, exact_gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        fused.model(**fused.inputs)
        with torch.cuda.graph(graph):
            found = fused.model(**fused.inputs)
        fused.inputs["pixel_values"].neg_()
        graph.replay()
        expected = stock.model(**fused.inputs)
    torch.testing.assert_close(found.pred_boxes, expected.pred_boxes, rtol=1e-3, atol=1e-3)


def test_on_a_gpu_rt_detr_trains_in_deterministic_mode(gpu, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    _, fused = pair("rt_detr", gpu)
    torch.use_deterministic_algorithms(True)
    try:
        with torch.autocast("cuda", torch.bfloat16):
            first, second = fused.train_step(), fused.train_step()
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_rt_detr_trains_after_a_call_under_inference_mode():
    """The library caches its anchors by size, so this size is the test's own."""
    detector = RtDetr([(160, 96)], small=True)
    accelerate(detector.model)
    with torch.inference_mode():
        detector.model.eval()(**detector.inputs)
    assert all(gradient.isfinite().all() for gradient in detector.train_step()[1].values())
