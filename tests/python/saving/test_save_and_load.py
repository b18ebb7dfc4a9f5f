"""A function that is saved and loaded gives what the function itself does, or raises."""

import dataclasses
import enum
import io
import json
import pickle
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

import detfuse as df
import saved_files
from saved_files import nested, nested_arguments
from support.oracle import assert_matches, distinct, put, randn, run_python, to_torch


def reloaded(function, *args, **kwargs):
    file = io.BytesIO()
    df.fuse(function).save(file, *args, **kwargs)
    return df.load(io.BytesIO(file.getvalue()))


def boxes_of(count):
    corners = distinct(count, 2) * 8
    return torch.cat([corners, corners + 3], 1)


@pytest.mark.parametrize("name", saved_files.calls())
def test_a_kept_file_gives_what_its_function_does_today(name):
    function, args, kwargs = saved_files.calls()[name]
    results = df.load(saved_files.FOLDER / f"{name}.df")(*args, **kwargs)
    flat = [tree_leaves(x) for x in (results, df.fuse(function)(*args, **kwargs))]
    assert_matches(*([x for x in leaves if not isinstance(x, str)] for leaves in flat), 0)


def test_an_op_serves_other_sizes_and_numbers_on_each_device(device, tmp_path):
    df.ops.nms.save(tmp_path / "nms é.df", boxes_of(5), distinct(5), iou_threshold=0.5)
    nms = df.load(tmp_path / "nms é.df")
    for count, threshold in (40, 0.3), (1, 0.5), (0, 0.5), (9, 1):
        boxes, scores = boxes_of(count), distinct(count)
        expected = torchvision.ops.nms(boxes, scores, float(threshold))
        assert_matches(nms(*put(device, (boxes, scores)), threshold), expected)
        assert_matches(nms(iou_threshold=threshold, scores=scores, boxes=boxes), expected)


def test_nested_arguments_and_results_keep_their_form(device):
    args, kwargs = nested_arguments()
    loaded = reloaded(nested, *args, **kwargs)
    (frame, levels, _), _ = nested_arguments(30)
    results = loaded(put(device, frame), tuple(put(device, levels * 2)), 2, mode="scaled")

    scores = frame["scores"][0] * 4
    boxes = (frame["boxes"] + torch.tensor([1, 3, 5, 7]))[scores > 2]
    assert list(results) == ["kept", "rest"]
    assert repr(results["kept"]).startswith("Kept(boxes=")
    assert (results["kept"].count, results["rest"][1:]) == (len(boxes), [None, "text"])
    assert_matches([results["kept"].boxes, results["rest"][0]], [boxes[:3], scores])


def test_objects_sizes_and_pytorch_s_own_tuples_come_back():
    @dataclasses.dataclass
    class Found:
        best: object
        shape: object

    loaded = reloaded(
        lambda x, size: Found(x.max(size[0] - 3), x.shape), randn(2, 3), randn(4).shape
    )
    x = randn(4, 5)
    found = loaded(x, torch.Size([4]))
    assert found.shape == (4, 5)
    assert_matches([found.best.values, found.best.indices], list(x.max(1)))


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(randn(3, 4).T)
        self.register_buffer("shift", randn(1, dtype=torch.bfloat16).expand(3))

    def plain(self, x):
        return F.relu(x[:, None] * self.weight + self.shift).sum(1)

    forward = df.fuse(plain)


def test_a_method_is_saved_with_its_module_s_tensors_as_they_were(device, tmp_path):
    head, x = Head(), randn(7, 3)
    head.forward.save(tmp_path / "head.df", randn(2, 3))
    expected = head.plain(x).detach()
    head.weight.data.zero_()
    assert_matches(df.load(tmp_path / "head.df")(put(device, x)), expected)


def test_a_file_from_pytorch_runs_on_numpy_in_a_process_without_it(tmp_path):
    head = Head()
    head.forward.save(tmp_path / "head.df", randn(2, 3))
    script = """
        import sys
        sys.modules["torch"] = None
        import numpy as np, detfuse as df
        print(df.load(sys.argv[1])(np.ones((3, 1), np.float32).T).tolist())
    """
    result = torch.tensor(json.loads(run_python(script, tmp_path / "head.df")))
    assert_matches(result, head.plain(torch.ones(1, 3)).detach())


def test_numpy_s_code_and_arrays_as_users_have_them():
    table = np.linspace(0, 1, 6)[::-2]
    loaded = reloaded(lambda x: (x * table).sum(-1), np.ones((2, 3)))
    x = np.arange(24.0).reshape(6, 4).T[::-1, ::2]
    x.flags.writeable = False
    np.testing.assert_allclose(loaded(x), (x * table).sum(-1))
    assert type(reloaded(lambda n: df.arange(n)[:, None] * table, 2)(4)) is np.ndarray


def test_broadcasts_and_integers_that_shape_the_graph_are_decided_anew():
    loaded = reloaded(lambda x, y, dim: (x + y).sum(dim), randn(2, 3), randn(2, 3), 0)
    for x, y, dim in (randn(4, 1), randn(1, 5), 0), (randn(4, 5), randn(4, 5), 1):
        assert_matches(loaded(x, y, dim), (x + y).sum(dim))


class Mode(enum.Enum):
    FAST, EXACT = range(2)


def picky(x, parts, settings, mode=Mode.FAST, gain=2):
    df.require(x.shape[0] < 100, "x is too long")
    y = x.float() * gain if x.shape[0] > 2 else -x
    return y + sum(parts) * settings["scale"] * (settings["sign"] == "+") + mode.value


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": randn(2)}, df.ShapeError, "was True when the graph was recorded, but is False"),
        ({"x": randn(100)}, df.ShapeError, "x is too long"),
        ({"x": randn(3).half()}, df.DTypeError, "x must be float32, as when it was saved"),
        ({"x": randn(3, 1)}, df.ShapeError, "x had 1 axes"),
        ({"x": 1.0}, df.ArgumentError, "x must be an array"),
        ({"x": [randn(3)]}, df.ArgumentError, "x must be an array"),
        ({"parts": [randn(1)] * 3}, df.ArgumentError, "parts must be 2 items"),
        ({"settings": {"scale": 2, "sign": "-"}}, df.ArgumentError, r"\['sign'\] must be '\+'"),
        ({"settings": {"scale": 0.5, "sign": "+"}}, df.ArgumentError, "must be an integer"),
        ({"settings": {"scale": 2}}, df.ArgumentError, "settings must be a dict of"),
        ({"settings": {"sign": "+", "scale": 2}}, df.ArgumentError, "in that order"),
        ({"parts": (randn(1), randn(1))}, df.ArgumentError, "parts must be a list"),
        ({"mode": Mode.EXACT}, df.ArgumentError, "mode must be <Mode.FAST"),
        ({"gain": 3}, TypeError, r"saved with the arguments \(x, parts, settings, mode\)"),
    ],
)
def test_a_call_that_the_trace_does_not_allow_raises(change, error, message):
    arguments = {"x": randn(3), "parts": [randn(1), randn(1, seed=1)]}
    arguments |= {"settings": {"scale": 2, "sign": "+"}, "mode": Mode.FAST}
    loaded = reloaded(picky, **arguments)
    assert_matches(loaded(**arguments), picky(**arguments))
    for call in loaded, df.fuse(lambda **given: loaded(**given)):
        with pytest.raises(error, match=message):
            call(**arguments | change)


def test_a_bad_index_raises_or_shows_in_a_padded_call_s_status():
    def pick(x, rows):
        return x[rows][x[rows] > 0]

    x, good, bad = torch.tensor([1.0, -1, 2]), torch.tensor([2, 1, 0]), torch.tensor([3])
    with pytest.raises(df.BoundsError):
        reloaded(pick, x, good)(x, bad)
    for padded in (
        reloaded(df.fuse(pick, padded=True), x, good),
        df.fuse(reloaded(pick, x, good), padded=True),
    ):
        outputs, length, status = padded(x, good)
        assert (outputs.tolist(), length, status) == ([2, 1, 0], 2, 0)
        assert padded(x, bad).status != 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y: F.conv1d(x[None], y[None, None]), "PyTorch runs .*conv1d"),
        (lambda x, y: x if y.sum() > 0 else -x, "looks at a tensor's data"),
        (lambda x, y: print(end="") or x, "must run at each call"),
        (lambda x, y: x * (2 if x is y else 3), "same array as another"),
        (lambda x, y: (x, x.dtype), r"result\[1\] is torch.float32, which a file cannot hold"),
    ],
)
def test_what_a_file_cannot_hold_is_refused(function, message, tmp_path):
    x = randn(3)
    with pytest.raises(df.ArgumentError, match=f"cannot be saved: .*{message}"):
        df.fuse(function).save(tmp_path / "f.df", x, x)
    assert list(tmp_path.iterdir()) == []


def test_an_argument_that_is_an_object_is_refused():
    with pytest.raises(df.ArgumentError, match="head is a Head, which a file cannot describe"):
        reloaded(lambda head, x: head(x), Head(), randn(2, 3))


def test_gradients_pass_through_tensors_and_lists():
    def pool(levels, boxes):
        return df.ops.multiscale_roi_align(levels, [boxes], 2, [1.0, 0.5], canonical_scale=4)

    loaded = reloaded(pool, [randn(1, 2, 9, 9), randn(1, 2, 5, 5)], boxes_of(2))
    levels = [randn(1, 2, 12, 12).requires_grad_(), randn(1, 2, 6, 6).requires_grad_()]
    grads = [
        torch.autograd.grad(f(levels, boxes_of(3)).sum(), levels) for f in (loaded, df.fuse(pool))
    ]
    assert_matches(*grads)

    head, x = Head(), randn(5, 3).requires_grad_()
    loaded = reloaded(head.forward, randn(2, 3))
    assert_matches(*(torch.autograd.grad(f(x).sum(), x) for f in (loaded, head.plain)))


def test_it_works_within_other_traces_and_is_saved_again_with_them():
    def rows(x):
        total = df.compute(x.shape[:1], lambda i: df.fold(0, 2, 0, lambda j, s: s + x[i, j]))
        return total + torch.tensor(1.0), x.shape[0]

    loaded = reloaded(rows, randn(2, 3))

    def outer(x):
        total, count = loaded(x * 2)
        return total / count

    def with_a_library_call(x):
        return torch.special.i0(outer(x))

    x = randn(5, 4)
    expected = (x[:, :2].sum(1) * 2 + 1) / 5
    assert_matches(df.fuse(with_a_library_call)(x), torch.special.i0(expected))
    compiled = torch.compile(outer, backend="eager", fullgraph=True)
    recorded = make_fx(lambda x: df.fuse(outer)(x))(x)
    for function in df.fuse(outer), reloaded(outer, randn(3, 3)), recorded, compiled:
        assert_matches(function(x), expected)


def test_a_function_that_calls_a_loaded_one_sees_it_replaced():
    held = {"step": reloaded(lambda x: x + 1, randn(2))}
    outer = df.fuse(lambda x: held["step"](x))
    assert outer(torch.zeros(1)) == 1
    held["step"] = reloaded(lambda x: x + 2, randn(2))
    assert outer(torch.zeros(1)) == 2


def test_it_pickles_explains_and_saves_the_same_bytes(tmp_path):
    path = saved_files.FOLDER / "nested.df"
    loaded = pickle.loads(pickle.dumps(df.load(path)))
    loaded.save(tmp_path / "again.df")
    assert (tmp_path / "again.df").read_bytes() == path.read_bytes()
    args, kwargs = nested_arguments()
    plans = [f.explain(*args, **kwargs, target="sm_90") for f in (loaded, df.fuse(nested))]
    assert [len(plan.kernels) for plan in plans] == [len(plans[1].kernels)] * 2
    assert repr(loaded) == "<loaded function nested(frame, levels, threshold, mode)>"


def test_threads_call_it_at_once(device):
    head = Head()
    loaded, results = reloaded(head.forward, randn(2, 3)), {}

    def work(count):
        results[count] = to_torch(loaded(put(device, randn(count, 3 if count % 2 else 1))))

    threads = [threading.Thread(target=work, args=(count,)) for count in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    expected = {n: head.plain(randn(n, 3 if n % 2 else 1)).detach() for n in range(6)}
    assert_matches(results, expected)
