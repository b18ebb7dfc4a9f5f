"""What a fused function reads from outside, and what it does there, against eager mode."""

import dataclasses
import functools
import itertools
import math
import os
import random
import time
import types
import warnings

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torchvision import tv_tensors

import detfuse as df
from support.eager import X, agrees, leaf, line_of
from support.oracle import assert_matches, randn

SCALE = 2.0


def scaled(x):
    return x * SCALE


class Filter(nn.Module):
    limit = 9

    def __init__(self):
        super().__init__()
        self.thresh = 0.5
        self.inner = nn.Sequential(nn.Identity(), nn.Hardtanh(0, 0.7), nn.Dropout(1.0)).eval()
        self.norm = torchvision.ops.FrozenBatchNorm2d(1)
        self.options = {"offsets": [0, 0], "flip": False}
        self.step0 = types.SimpleNamespace(gain=1)

    @property
    def gain(self):
        return getattr(self, f"step{0}").gain

    def plain(self, x):
        x = self.inner(self.norm(x.view(1, 1, 1, -1)).flatten() + sum(self.options["offsets"]))
        x = x.flip(0) if self.options["flip"] else x
        x = scaled(x[x > self.thresh][: self.limit]) * self.gain
        return x + self.bonus if hasattr(self, "bonus") else x

    forward = df.fuse(plain)


def load_other_weights(module):
    module.norm.load_state_dict({k: v + 0.25 for k, v in module.norm.state_dict().items()})


CHANGES = {
    "attribute": lambda m, _: setattr(m, "thresh", 0.3),
    "new attribute": lambda m, _: setattr(m, "bonus", 4),
    "class attribute": lambda m, patch: patch.setattr(Filter, "limit", 1),
    "shadowed class attribute": lambda m, _: setattr(m, "limit", 1),
    "global of a callee": lambda m, patch: patch.setitem(globals(), "SCALE", 3.0),
    "callee": lambda m, patch: patch.setitem(globals(), "scaled", torch.neg),
    "item": lambda m, _: m.options.update(flip=True),
    "nested item": lambda m, _: m.options["offsets"].append(0.15),
    "computed name": lambda m, _: setattr(m.step0, "gain", 5),
    "submodule's setting": lambda m, _: setattr(m.inner[1], "max_val", 0.65),
    "submodule's mode": lambda m, _: m.inner[2].train(),
    "submodule": lambda m, _: m.inner.__setitem__(0, nn.Sigmoid()),
    "added submodule": lambda m, _: m.inner.append(nn.Sigmoid()),
    "hook": lambda m, _: m.inner.register_forward_hook(lambda _, __, y: y + 1),
    "checkpoint": lambda m, _: load_other_weights(m),
    "write that autograd cannot see": lambda m, _: m.norm.bias.data.fill_(0.15),
    "replaced buffer": lambda m, _: setattr(m.norm, "bias", torch.tensor([0.15])),
    "type of a buffer": lambda m, _: m.double(),
}


@pytest.mark.filterwarnings("ignore::detfuse.RecompileWarning")
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_what_a_method_reads_is_seen(change, monkeypatch):
    module = Filter()
    before = module(X)
    assert_matches(before, module.plain(X))
    CHANGES[change](module, monkeypatch)
    after = module.plain(X)
    assert_matches(module(X), after)
    assert (after.dtype, after.tolist()) != (before.dtype, before.tolist())


def test_new_weights_and_copies_of_a_module_need_no_new_trace():
    module = Filter()
    module(X)
    before = Filter.forward.trace_count
    load_other_weights(module)
    module.norm.bias = torch.tensor([0.1])
    for same in (module, Filter()):
        assert_matches(same(X), same.plain(X))
    assert Filter.forward.trace_count == before


def replica_of(module):
    """What `DataParallel` makes at each step, which needs GPUs."""
    replica = module._replicate_for_data_parallel()
    for name, child in module._modules.items():
        replica._modules[name] = replica_of(child)
    for name, parameter in module._parameters.items():
        setattr(replica, name, parameter * 1)
    return replica


def test_data_parallel_s_replicas_share_one_trace():
    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 2)

        @df.fuse
        def forward(self, x):
            return self.linear(x).exp()

    head = Head()
    for _ in range(4):
        result = replica_of(head)(X)
        expected = head.linear(X).exp()
        assert_matches(
            *([y, *torch.autograd.grad(y.sum(), head.parameters())] for y in (result, expected))
        )
        head.linear.weight.data += 0.1
    assert Head.forward.trace_count == 1


@dataclasses.dataclass(slots=True)
class Settings:
    gain: float = 1.0


def test_closures_defaults_slots_and_the_environment_are_followed(monkeypatch):
    number, array, tensor, settings, weights = 1, np.ones(4, np.float32), X, Settings(), [1.0]

    def f(x, weights=weights):
        extra = float(os.environ.get("DETFUSE_TEST_GAIN", 0)) + array[0] + tensor[0].item()
        return (x * number + torch.from_numpy(array * 2) + tensor) * settings.gain * weights[
            0
        ] + extra

    def check():
        assert_matches(fused(X), f(X))

    fused = df.fuse(f)
    check()
    number = 3
    check()
    array = np.arange(4, dtype=np.float32)
    check()
    array[0] = 7
    check()
    tensor = X * 2
    check()
    tensor[0] = 5
    check()
    settings.gain, weights[0] = 0.5, 4.0
    check()
    monkeypatch.setenv("DETFUSE_TEST_GAIN", "8")
    check()


def test_an_array_that_the_function_makes_is_read_as_it_was_at_each_use():
    def f(x):
        local = np.zeros(4, np.float32)
        first = x + local
        local[0] = 1
        return first, x + local

    np.testing.assert_equal(df.fuse(f)(X.numpy()), f(X.numpy()))


def test_gradients_stop_where_the_function_turns_them_off():
    @torch.no_grad()
    def weight(x):
        return x.cumprod(0)

    def f(x):
        with torch.no_grad():
            w = x * x
            with torch.enable_grad():
                v = x.sin()
        with torch.inference_mode():
            u = x + 1
        return w * x, v, weight(x) + x, u + x, x * (2 if torch.is_grad_enabled() else 3)

    agrees(f, leaf(X))


def test_a_trace_from_under_no_grad_does_not_serve_training():
    def f(x):
        with torch.no_grad():
            w = x * x
        return w * x * (2 if x.requires_grad else 3)

    fused = df.fuse(f)
    with torch.no_grad():
        agrees(f, leaf(X), fused=fused)
    for x in (leaf(X), X):
        agrees(f, x, fused=fused)


class RoundThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        return (x * scale).round()

    @staticmethod
    def backward(ctx, grad):
        return grad, None


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.view_as(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return -grad


class ThroughNumPy(Reverse):
    @staticmethod
    def forward(x):
        return torch.from_numpy(np.sqrt(x.detach().numpy()))


def test_an_autograd_function_keeps_its_backward_pass():
    reverse = Reverse.apply

    def f(x):
        return RoundThrough.apply(x * 2, x.shape[0]) * x, reverse(x + 1) * 3, ThroughNumPy.apply(x)

    fused = agrees(f, leaf(X))
    agrees(f, leaf(randn(7).abs()), fused=fused)
    assert fused.trace_count == 1


def test_pytorch_s_settings_are_followed():
    def f(n):
        kind = torch.get_default_dtype() == torch.float64
        return (
            n / 3,
            n * 0.1,
            torch.ones(2),
            torch.tensor([0.1]),
            n + kind + torch.are_deterministic_algorithms_enabled(),
        )

    fused = agrees(f, torch.arange(3))
    torch.set_default_dtype(torch.float64)
    torch.use_deterministic_algorithms(True)
    try:
        agrees(f, torch.arange(3), fused=fused, tolerance=0)
    finally:
        torch.set_default_dtype(torch.float32)
        torch.use_deterministic_algorithms(False)
    agrees(f, torch.arange(3), fused=fused)


def test_autocast_is_followed_outside_and_inside():
    def f(x, w):
        with torch.autocast("cpu", enabled=False):
            exact = x @ w
        return exact, x @ w, torch.conv1d(x[None], w[:2, :3, None])

    fused = df.fuse(f)
    for enabled in (False, True, False):
        with torch.autocast("cpu", enabled=enabled):
            agrees(f, randn(3, 4), randn(4, 5), fused=fused, tolerance=0.02)


def seed_all():
    torch.manual_seed(1)
    random.seed(1)
    np.random.seed(1)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x + torch.rand(4),
        lambda x: x[torch.randperm(x.shape[0])] * torch.randn_like(x) + torch.empty(4).uniform_(),
        lambda x: torch.nn.functional.dropout(x, 0.5),
        lambda x: x.flip(0) if random.random() < 0.5 else x,
        lambda x: x * np.random.uniform(1, 2),
        lambda x: x + torch.rand(4, generator=torch.Generator().manual_seed(random.randrange(99))),
    ],
)
def test_random_draws_are_those_of_eager_mode(f):
    runs = []
    for call in (df.fuse(f), f):
        seed_all()
        runs.append([call(X) for _ in range(6)])
    assert_matches(*runs)
    assert len({tuple(y.tolist()) for y in runs[0]}) > 1


def test_python_s_own_effects_happen_at_each_call(capsys):
    log, state, ticks, rng = (
        [],
        types.SimpleNamespace(step=0),
        itertools.count(),
        np.random.default_rng(0),
    )
    functions = [
        lambda x: log.append(x.shape[0]) or x,
        lambda x: setattr(state, "step", state.step + 1) or x * state.step,
        lambda x: x * next(ticks),
        lambda x: x * rng.random(),
        lambda x: x.double() * time.perf_counter(),
        lambda x: print("called") or x,
    ]
    results = [[fused(X)[0].item() for _ in range(3)] for fused in map(df.fuse, functions)]
    assert (log, state.step, capsys.readouterr().out) == ([4] * 3, 3, "called\n" * 3)
    assert [len(set(values)) for values in results] == [1, 3, 3, 3, 3, 1]


def test_a_trace_that_starts_again_has_its_effects_once():
    calls = []
    df.fuse(lambda xs: calls.append(1) or xs[0])([X, X])
    assert calls == [1]


class Decoder:
    grid = shape = None

    @functools.cached_property
    def bins(self):
        return torch.arange(4.0)

    @df.fuse
    def decode(self, x):
        if self.shape != x.shape:
            self.grid, self.shape = torch.arange(x.shape[0]) + 0.5, x.shape
        return x + self.grid + self.bins.sum() + offsets(3).sum()


@functools.cache
def offsets(count):
    return torch.arange(count)


def test_a_cache_that_the_function_fills_gets_real_tensors():
    decoder = Decoder()
    for size in (4, 4, 4, 6, 6):
        assert_matches(decoder.decode(torch.zeros(size)), torch.arange(size) + 9.5)
    assert_matches([decoder.grid, offsets(3)], [torch.arange(6) + 0.5, torch.arange(3)])
    assert type(decoder.shape) is torch.Size
    assert Decoder.decode.trace_count == 4


def test_keeping_a_result_outside_is_undone_and_raises():
    state = types.SimpleNamespace(total=0)

    def f(x):
        state.total = state.total + x.sum()

    with pytest.raises(df.ArgumentError, match=rf"state\.total.*{line_of(f, 1)}"):
        df.fuse(f)(X)
    assert state.total == 0


def test_a_change_to_a_list_or_dict_argument_is_not_dropped():
    def f(target):
        target["boxes"] = target["boxes"] * 2

    with pytest.raises(df.ArgumentError, match=rf"its argument target.*{line_of(f, 1)}"):
        df.fuse(f)({"boxes": X})


def test_a_number_that_changes_at_each_step_compiles_once():
    state = types.SimpleNamespace(step=0)
    by_argument = df.fuse(lambda x, step: x.tan() * math.exp(-step / 1000))
    by_attribute = df.fuse(lambda x: x.erf() * math.exp(-state.step / 1000))
    before = df.stats().compilations
    for state.step in range(100):
        decay = math.exp(-state.step / 1000)
        assert_matches(
            [by_argument(X, state.step), by_attribute(X)], [X.tan() * decay, X.erf() * decay]
        )
    assert df.stats().compilations - before <= 2


def test_a_function_that_keeps_compiling_says_why_once():
    def f(x, n):
        return x[: int(n)]

    fused = df.fuse(f)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in range(14):
            fused.explain(X, n)
    (warning,) = caught
    assert (warning.category, warning.filename) == (df.RecompileWarning, __file__)
    assert "f keeps compiling" in str(warning.message)
    assert f"line {f.__code__.co_firstlineno + 1}" in str(warning.message)


def test_a_function_that_is_traced_at_each_call_says_why(monkeypatch):
    monkeypatch.setattr("detfuse._calls.trace_cache.WARN_AT_TRACES", 3)
    fused = df.fuse(lambda x: x * random.random())
    with pytest.warns(df.RecompileWarning, match=r"keeps being traced.*random\(\)"):
        for _ in range(3):
            fused(X)


def test_torch_compile_sees_a_change_too():
    torch.compiler.reset()
    module = Filter()
    compiled = torch.compile(lambda x: module(x), backend="eager", fullgraph=True)
    for change in (lambda *_: None, CHANGES["attribute"], CHANGES["replaced buffer"]):
        change(module, None)
        assert_matches(compiled(X), module.plain(X))


def test_a_profiler_keeps_running():
    import cProfile

    with cProfile.Profile() as profiler:
        df.fuse(lambda x: x + 1)(X)
        math.isqrt(4)
    assert any("isqrt" in str(entry.code) for entry in profiler.getstats())


@dataclasses.dataclass
class Batch:
    boxes: torch.Tensor
    size: tuple


def test_objects_go_in_and_come_out():
    def f(module, batch):
        return Batch(module(batch.boxes).clamp(max=batch.size[0]), batch.size)

    fused, module = df.fuse(f), nn.Linear(4, 2)
    for batch in (Batch(randn(3, 4), (1,)), Batch(randn(5, 4), (1,)), Batch(randn(5, 4), (0,))):
        got, wanted = fused(module, batch), f(module, batch)
        assert (type(got), got.size) == (Batch, wanted.size)
        assert_matches(
            *([y.boxes, *torch.autograd.grad(y.boxes.sum(), module.weight)] for y in (got, wanted))
        )
    assert fused.trace_count == 2
    with pytest.raises(TypeError, match="got Batch"):
        df.fuse(lambda batch: batch)(batch)


def test_a_subclass_of_tensor_is_not_taken_for_a_plain_one():
    def f(x):
        return x * (x.canvas_size[0] if isinstance(x, tv_tensors.BoundingBoxes) else 1)

    fused = df.fuse(f)
    for size in (None, 5, 7):
        x = tv_tensors.BoundingBoxes(X, format="XYXY", canvas_size=(size, 9)) if size else X[None]
        assert_matches(fused(x), X[None] * (size or 1))

    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return super().__torch_function__(function, types, args, kwargs)

    with pytest.raises(df.ArgumentError, match="__torch_function__"):
        fused(X.as_subclass(Doubling))
