"""`accelerate(model, graphs=True)`: with CUDA's graphs on a GPU, and a stand-in on the CPU."""

import copy
import gc
import pickle
import threading
import warnings
import weakref

import pytest
import torch
from torch import nn

import detfuse as df
from benchmarks.detectors import KeypointRcnn, Torchvision
from detfuse.torch import accelerate, restore
from detfuse.torch._models.graphs import cache, rehearsal
from support.detector_checks import small_detector
from support.recorded_graphs import real_graphs, recorded_graphs

SIZES = ((200, 310), (260, 190))


@pytest.fixture(params=["stand_in", "gpu"])
def place(request, monkeypatch):
    """A device, and the log of its graphs."""
    # By default, cuDNN's transposed convolutions differ in their last bits from call to call.
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    on_gpu = request.param == "gpu"
    device = request.getfixturevalue("gpu") if on_gpu else "cpu"
    with real_graphs() if on_gpu else recorded_graphs() as log:
        yield device, log


def twins(device, model=Torchvision, prepare=lambda model: None):
    """Accelerated without graphs, and with them."""
    plain, replayed = (copy.deepcopy(small_detector(model, SIZES, device)) for _ in range(2))
    for detector in plain, replayed:
        prepare(detector.model)
        detector.model.to(device).eval()
        accelerate(detector.model, graphs=detector is replayed)
    return plain, replayed


def detect(detector):
    """Unlike `Detector.detect`, it leaves each module's mode alone."""
    with torch.no_grad():
        return detector.model(detector.images)


def assert_alike(plain, replayed, calls=1):
    for _ in range(calls):
        torch.testing.assert_close(detect(replayed), detect(plain), rtol=0, atol=0)


@pytest.mark.parametrize("model", [Torchvision, KeypointRcnn])
def test_one_graph_serves_other_photos_of_its_canvas_and_weights_written_in_place(place, model):
    device, log = place
    plain, replayed = twins(device, model)
    assert_alike(plain, replayed, calls=3)
    first = detect(replayed)
    kept = copy.deepcopy(first)
    for detector in plain, replayed:
        wide, tall = detector.images
        detector.images = [tall[:, :255].flip(1), wide[:, :190, :300].flip(2)]
        detector.model.backbone.body["0"].weight.data.mul_(1.1)
        detector.model.roi_heads.box_predictor.cls_score.bias.data[1] += 1
    assert_alike(plain, replayed)
    assert (log.captures, log.replays) == (1, 3)
    assert not torch.equal(detect(replayed)[0]["scores"], kept[0]["scores"])
    torch.testing.assert_close(first, kept, rtol=0, atol=0)


class Gain(nn.Module):
    """A user's own module, whose result depends on a global too."""

    def __init__(self):
        super().__init__()
        self.gain = 1.0

    def forward(self, x):
        return x * self.gain * SETTINGS["gain"]


SETTINGS = {"gain": 1.0}


def with_gain(model):
    model.backbone.body["0"] = nn.Sequential(model.backbone.body["0"], Gain())


def first_layer(model):
    return model.backbone.body["0"][0]


def new_weights(model, _):
    state = {name: x * 1.05 for name, x in model.state_dict().items()}
    model.load_state_dict(state, assign=True)


CHANGES = {
    "assigned weights": new_weights,
    "new data": lambda m, _: setattr(first_layer(m).weight, "data", first_layer(m).weight * 1.1),
    "a threshold": lambda m, _: setattr(m.roi_heads, "score_thresh", 0.6),
    "a limit in a dict": lambda m, _: m.rpn._post_nms_top_n.update(testing=9),
    "the coder": lambda m, _: setattr(m.roi_heads.box_coder, "weights", (8, 8, 4, 4)),
    "the pooler": lambda m, _: setattr(m.roi_heads.box_roi_pool, "sampling_ratio", 1),
    "the anchors": lambda m, _: m.rpn.anchor_generator.cell_anchors.reverse(),
    "a layer": lambda m, _: m.rpn.head.conv[0].__setitem__(1, nn.Tanh().eval()),
    "a padding mode": lambda m, _: setattr(m.rpn.head.conv[0][0], "padding_mode", "reflect"),
    "no masks": lambda m, _: setattr(m.roi_heads, "mask_head", None),
    "a user's attribute": lambda m, _: setattr(m.backbone.body["0"][1], "gain", 1.2),
    "a user's global": lambda _, patch: patch.setitem(SETTINGS, "gain", 1.2),
    "a class's forward": lambda _, patch: patch.setattr(nn.ReLU, "forward", lambda _, x: x.abs()),
    "a function": lambda _, patch: patch.setattr(nn.functional, "linear", lambda x, w, b: x @ w.T),
    "a hook": lambda m, _: first_layer(m).register_forward_hook(lambda _, __, y: y * 1.1),
    "a hook on a fused layer": lambda m, _: m.backbone.fpn.inner_blocks[0][0].register_forward_hook(
        lambda _, __, y: y * 1.1
    ),
}  # fmt: skip


@pytest.mark.parametrize("change", CHANGES)
def test_a_replay_is_never_stale(place, change, monkeypatch):
    device, log = place
    plain, replayed = twins(device, prepare=with_gain)
    assert_alike(plain, replayed, calls=3)
    before = detect(replayed)
    assert log.replays == 2
    for detector in plain, replayed:
        CHANGES[change](detector.model, monkeypatch)
    assert_alike(plain, replayed)
    with pytest.raises(AssertionError):
        torch.testing.assert_close(detect(replayed), before, rtol=0, atol=0)


def test_a_changed_model_is_captured_anew(place):
    device, log = place
    plain, replayed = twins(device)
    for threshold in 0.05, 0.6:
        plain.model.roi_heads.score_thresh = replayed.model.roi_heads.score_thresh = threshold
        assert_alike(plain, replayed, calls=4)
    assert (log.captures, log.replays) == (2, 4)  # One replay was found stale, and not used.


def test_autocast_another_type_and_training_each_get_their_own_way(place):
    device, log = place
    plain, replayed = twins(device)
    assert_alike(plain, replayed, calls=3)
    with torch.autocast(device.partition(":")[0], torch.bfloat16):
        assert_alike(plain, replayed, calls=3)
    assert (log.captures, log.replays) == (2, 2)
    torch.testing.assert_close(replayed.train_step()[0], plain.train_step()[0])
    assert replayed.model.eval()(replayed.images)[0]["scores"].requires_grad
    assert log.replays == 2
    for detector in plain, replayed:
        detector.model.double().eval()
        detector.images = [image.double() for image in detector.images]
    assert_alike(plain, replayed)


def test_a_module_in_training_mode_gets_the_plain_path(place):
    device, log = place
    plain, replayed = twins(device, prepare=lambda m: m.rpn.head.conv.append(nn.BatchNorm2d(8)))
    assert_alike(plain, replayed, calls=3)
    for detector in plain, replayed:
        detector.model.rpn.head.conv[1].train()
    assert_alike(plain, replayed, calls=4)
    torch.testing.assert_close(replayed.model.state_dict(), plain.model.state_dict())
    assert log.captures == 1
    assert "rpn.head.conv.1 is in training mode" in accelerate(replayed.model).limited[""]


class Odd(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.calls = kind, 0
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        if self.kind == "changes model.backbone.body.0.1.calls":
            self.calls += 1
        if self.kind == "writes to a tensor":
            self.total += 1
        if self.kind == "reads a value" and x.max() > 0:
            return x * 1.01
        if self.kind == "takes a size from a mask":
            return x + x[x > 0].mean()
        if self.kind == "copies from the host":
            return x * torch.tensor([1.01], device=x.device)
        if self.kind == "a fused function":
            return doubled(x)
        return x + 0.01 * (self.calls + self.total)


@df.fuse
def doubled(x):
    return x * 2


@pytest.mark.parametrize(
    "kind",
    [
        "changes model.backbone.body.0.1.calls", "writes to a tensor", "reads a value",
        "takes a size from a mask", "copies from the host", "a fused function",
    ],
)  # fmt: skip
def test_code_that_a_graph_cannot_hold_runs_plainly_with_one_warning(place, kind):
    def prepare(model):
        model.backbone.body["0"] = nn.Sequential(model.backbone.body["0"], Odd(kind))

    device, log = place
    plain, replayed = twins(device, prepare=prepare)
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        assert_alike(plain, replayed, calls=10)
    assert log.captures == 0
    (message,) = [str(x.message) for x in given if "CUDA graph" in str(x.message)]
    assert kind.rpartition(".")[2] in message
    assert message.endswith(accelerate(replayed.model).limited[""].partition(": ")[2])


@pytest.mark.parametrize("kind", [None, "reads a value"])
def test_inference_mode_replays_and_refuses_the_same(place, kind):
    def prepare(model):
        model.backbone.body["0"] = nn.Sequential(model.backbone.body["0"], Odd(kind))

    device, log = place
    plain, replayed = twins(device, prepare=prepare)
    with torch.inference_mode():
        assert_alike(plain, replayed, calls=3)
    assert log.replays == (kind is None)


def test_a_capture_that_fails_leaves_the_stream_and_the_generator_working(gpu, monkeypatch):
    monkeypatch.setattr(rehearsal, "why_it_waits", lambda *_: None)
    plain, replayed = twins(gpu, prepare=lambda m: m.rpn.head.conv.append(Odd("reads a value")))
    with pytest.warns(UserWarning, match="the capture failed"):
        assert_alike(plain, replayed, calls=4)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert torch.rand(9, device=gpu).std() > 0


def test_the_number_of_graphs_is_capped(place, monkeypatch):
    device, log = place
    monkeypatch.setattr(cache, "MOST_GRAPHS", 2)
    plain, replayed = twins(device)
    image = plain.images[0]
    for width in 200, 250, 300, 250, 200:
        plain.images = replayed.images = [image[:, :, :width]]
        assert_alike(plain, replayed, calls=2)
    assert (log.captures, log.replays) == (3, 2)
    assert len(vars(replayed.model)["_detfuse_graphs"].graphs) == 2


def test_copies_use_graphs_of_their_own_and_restore_or_deletion_frees_them(place):
    device, log = place
    plain, replayed = twins(device)
    assert_alike(plain, replayed, calls=2)
    for twin in copy.deepcopy(replayed), pickle.loads(pickle.dumps(replayed)):
        assert_alike(plain, twin, calls=2)
    assert log.captures == 3
    held = [weakref.ref(vars(x.model)["_detfuse_graphs"]) for x in (twin, replayed)]
    gc.collect()
    gc.disable()
    try:
        del twin
        restore(replayed.model)
        assert [graphs() for graphs in held] == [None, None]
    finally:
        gc.enable()


def test_threads_on_their_own_streams_get_their_own_results(gpu):
    plain, replayed = twins(gpu)
    assert_alike(plain, replayed, calls=3)
    batches = [[image * gain for image in plain.images] for gain in (1, 0.8, 0.6)]
    with torch.no_grad():
        expected, found = [plain.model(batch) for batch in batches], {}
    torch.cuda.synchronize()

    def work(number):
        with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
            found[number] = [replayed.model(batches[number]) for _ in range(20)]
            torch.cuda.current_stream().synchronize()

    threads = [threading.Thread(target=work, args=(n,)) for n in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.testing.assert_close(found, {n: [x] * 20 for n, x in enumerate(expected)}, rtol=0, atol=0)


def test_on_the_cpu_the_option_does_nothing():
    plain, replayed = twins("cpu")
    assert_alike(plain, replayed, calls=3)
    assert vars(replayed.model)["_detfuse_graphs"] is True


def test_a_model_that_is_no_whole_detector_says_that_it_gets_no_graph():
    assert "no CUDA graph" in accelerate(nn.Linear(1, 1), graphs=True).limited[""]
