"""A fused function under `torch.compile` sees what the compiled code did before the call."""

import types

import pytest
import torch
from torch._dynamo.testing import CompileCounter

import detfuse as df

X = torch.arange(1.0, 4.0)
GAIN = 1.0


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


def attribute(fuse):
    class Scale(torch.nn.Module):
        gain = 1.0

        @fuse
        def scaled(self, x):
            return x * self.gain

        def forward(self, x, gain):
            self.gain = gain
            return self.scaled(x)

    return Scale()


def training_mode(fuse):
    class Scale(torch.nn.Module):
        @fuse
        def scaled(self, x):
            return x * (2 if self.training else 3)

        def forward(self, x, gain):
            self.train(gain > 2)
            return self.scaled(x)

    return Scale()


def restored_attribute(fuse):
    state = types.SimpleNamespace(gain=1.0)
    scaled = fuse(lambda x: x * state.gain)

    def run(x, gain):
        before = scaled(x)
        state.gain = gain
        after = scaled(x)
        state.gain = 1.0
        return before + after

    return run


def item(fuse):
    state = {"gain": 1.0}
    scaled = fuse(lambda x: x * state["gain"])

    def run(x, gain):
        state["gain"] = gain
        return scaled(x)

    return run


def closure(fuse):
    kept = 1.0
    scaled = fuse(lambda x: x * kept)

    def run(x, gain):
        nonlocal kept
        kept = gain
        return scaled(x)

    return run


def global_variable(fuse):
    scaled = fuse(lambda x: x * GAIN)

    def run(x, gain):
        global GAIN
        GAIN = gain
        return scaled(x)

    return run


def inlined_global_variable(fuse):
    run = global_variable(fuse)
    return lambda x, gain: run(x, gain) + 1


def elements(fuse):
    kept = torch.tensor(1.0)
    scaled = fuse(lambda x: x * float(kept))

    def run(x, gain):
        kept.fill_(gain)
        return scaled(x)

    return run


def counter(fuse):
    state = types.SimpleNamespace(calls=0)

    @fuse
    def counted(x):
        state.calls += 1
        return x * state.calls

    return lambda x, gain: counted(x + gain)


def iterator(fuse):
    steps = iter(range(1, 99))
    stepped = fuse(lambda x: x * next(steps))
    return lambda x, gain: stepped(x + gain)


@pytest.mark.parametrize(
    "make",
    [
        attribute, training_mode, restored_attribute, item, closure, global_variable,
        inlined_global_variable, elements, counter, iterator,
    ],
)  # fmt: skip
def test_state_is_read_and_changed_as_in_eager_mode(make):
    eager, compiled = make(lambda f: f), torch.compile(make(df.fuse), backend="eager")
    expected = [eager(X, gain) for gain in (2.0, 3.0, 5.0)]
    torch.testing.assert_close([compiled(X, gain) for gain in (2.0, 3.0, 5.0)], expected)


def test_a_write_that_the_function_does_not_read_leaves_the_graph_whole():
    class Scale(torch.nn.Module):
        gain = 2.0

        @df.fuse
        def scaled(self, x):
            return x * self.gain

        def forward(self, x):
            self.latest = x
            rows = [x]
            rows.append(self.scaled(x))
            return rows[1]

    assert torch.equal(torch.compile(Scale(), backend="eager", fullgraph=True)(X), X * 2)


@pytest.mark.parametrize("block", [torch.no_grad, lambda: torch.autocast("cpu")])
def test_a_mode_block_around_the_call_compiles_once(block):
    def product(x):
        return x[:, None] @ x[None] * (2 if torch.is_grad_enabled() else 3)

    def both(function, x):
        with block():
            inside = function(x)
        return inside, function(x)

    fused, counter = df.fuse(product), CompileCounter()
    compiled = torch.compile(lambda x: both(fused, x), backend=counter, fullgraph=True)
    for _ in range(2):
        torch.testing.assert_close(compiled(X), both(product, X))
    assert counter.frame_count == 1
    with torch.autocast("cpu", torch.float16):
        torch.testing.assert_close(compiled(X), both(product, X))
