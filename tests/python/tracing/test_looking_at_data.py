"""PyTorch code that branches on data, or takes Python's numbers from it, against eager mode."""

import io
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from torchvision.transforms import v2

import detfuse as df
from support.oracle import assert_matches, put, randn

BOXES = randn(40, 4).abs().cumsum(1) * 9
SCORES = [randn(40, seed=1), -randn(40).abs(), randn(40, seed=2) - 1, -randn(40, seed=3).abs()]


def detections(boxes, scores):
    boxes, scores = boxes[scores > 0], scores[scores > 0]
    if len(boxes) == 0:
        return boxes.new_zeros(0, 5)
    scores, best = scores.topk(min(12, scores.numel()))
    kept = torchvision.ops.nms(boxes[best], scores, 0.5)
    return torch.cat([boxes[best][kept], scores[kept, None] / scores.max()], 1)


def test_each_way_of_a_branch_is_traced_once(device):
    fused = df.fuse(detections)
    for scores in SCORES * 2:
        assert_matches(fused(*put(device, (BOXES, scores))), detections(BOXES, scores))
    assert fused.trace_count == 3


def test_a_plan_shows_the_branches():
    calls = df.fuse(detections).explain(BOXES, SCORES[0]).library_calls
    assert [call.op for call in calls] == ["branch", "branch"]
    first = detections.__code__.co_firstlineno
    assert [call.lines[0].line - first for call in calls] == [2, 4]


def test_gradients_pass_the_branch_that_was_taken():
    def loss(x):
        y = x.exp()
        return y[x > 0].mean() / y.sum() if (x > 0).any() else y.square().sum()

    fused = df.fuse(loss)
    for scores in SCORES:
        x = scores.clone().requires_grad_()
        assert_matches(*(torch.autograd.grad(f(x), x) for f in (fused, loss)), 1e-5)


def test_the_way_that_is_not_taken_raises_nothing_and_has_no_effect():
    log = io.StringIO()

    @df.fuse
    def pick(x, index):
        if index.min() < 0:
            raise LookupError("negative")
        if index.max() >= len(x):
            print("clamped", file=log)
            return x[-1:]
        return x[index]

    x = torch.arange(3.0)
    for index, picked in [([1, 0], [1, 0]), ([1, 7], [2]), ([2, 2], [2, 2]), ([9, 0], [2])]:
        assert pick(x, torch.tensor(index)).tolist() == picked
    with pytest.raises(LookupError, match="negative"):
        pick(x, torch.tensor([0, -9]))
    assert log.getvalue() == "clamped\n" * 2


def test_a_branch_on_a_random_number_draws_what_eager_mode_does():
    flips = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()])

    def augment(image):
        return F.dropout(flips(F.dropout(image)))

    def draws(function):
        torch.manual_seed(0)
        return [function(randn(1, 3, 4)) for _ in range(20)], torch.rand(1)

    fused = df.fuse(augment)
    assert_matches(draws(fused), draws(augment))
    assert fused.trace_count == 4


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x / max((x > 0).sum().item(), 1), lambda x: x * float(x.std()),
        lambda x: torch.arange(int(x.max().abs() * 3)),
        lambda x: [x[x.sign() == c].sum() for c in x.sign().unique()], lambda x: x[x > 1].tolist(),
        lambda x: x + torch.equal(x, x.abs().neg()), lambda x: x * len(range(len(x[x > 0]))),
    ],
)  # fmt: skip
def test_python_reads_the_data_of_each_call(use):
    fused = df.fuse(use)
    for scores in SCORES[:3]:
        assert_matches(fused(scores), use(scores), 1e-5)


def test_item_is_traced_once_for_each_way_of_its_branches():
    def loss(x):
        positives = (x > 0).sum()
        y = x.clone()
        y[:positives] *= 2
        return y.square().sum() / max(1, positives.item()) + x.detach().max().item()

    fused = df.fuse(loss)
    for scores in SCORES * 2:
        x = scores.clone().requires_grad_()
        assert_matches(*((f(x), torch.autograd.grad(f(x), x)) for f in (fused, loss)), 1e-5)
    assert fused.trace_count == 2


def test_a_call_that_starts_again_repeats_no_draw_and_no_custom_op():
    log = []

    @torch.library.custom_op("looking_at_data::logged", mutates_args=())
    def logged(x: torch.Tensor) -> torch.Tensor:
        log.append(1)
        return x + len(log)

    logged.register_fake(lambda x: torch.empty_like(x))

    def noisy(x):
        y = F.dropout(x.exp()) * logged(x.detach())
        if x.max() < 0:
            raise KeyError
        return y.sum() if x.mean() > -0.5 else y.square().sum()

    def story(function):
        torch.manual_seed(0)
        log.clear()
        for scores in SCORES * 2:
            x = scores.clone().requires_grad_()
            try:
                yield torch.autograd.grad(function(x), x)
            except KeyError:
                yield torch.rand(1)

    assert_matches(list(story(df.fuse(noisy))), list(story(noisy)), 1e-4)


def test_a_rank_and_a_division_that_depend_on_data():
    def inverse_count(x):
        return x * (1 / len(x[x > 0]))

    fused = df.fuse(lambda x: (x > 0).nonzero().squeeze())
    for x in map(torch.tensor, ([1, 2, 0], [0, 3, 0], [0, 0, 0])):
        assert_matches(fused(x), fused.__wrapped__(x))
    fused = df.fuse(inverse_count)
    assert_matches(fused(SCORES[0]), inverse_count(SCORES[0]))
    with pytest.raises(ZeroDivisionError):
        fused(SCORES[1])


def test_a_write_that_numpy_would_see_is_refused():
    def stale(x):
        y = x * 2
        view = y.numpy()
        y[0] = 7
        return y * float(view[0])

    with pytest.raises(df.ArgumentError, match="has a NumPy view"):
        df.fuse(stale)(SCORES[0])


def test_text_has_the_data_of_each_call():
    def describe(x):
        return x + 1, f"{x.sum():.2f} {x[:2] * 2} {[(x > 0).sum(), x[x > 0].shape]}"

    fused = df.fuse(describe)
    assert [fused(x)[1] for x in SCORES] == [describe(x)[1] for x in SCORES]


def test_data_goes_to_numpy_and_back_on_any_device(device):
    def ordered(x):
        return x[torch.as_tensor(np.argsort((x * 2).cpu().numpy()), device=x.device)]

    assert_matches(df.fuse(ordered)(*put(device, SCORES[:1])), ordered(SCORES[0]))


def test_a_loop_that_data_steers_is_refused_at_its_limit(monkeypatch):
    def halved(x):
        while x.max() > 1:
            x = x / 2
        return x

    monkeypatch.setattr("detfuse._calls.data_reads.MAX_DATA_READS", 4)
    assert df.fuse(halved)(torch.tensor([6.0])).tolist() == [0.75]
    with pytest.raises(df.ArgumentError, match=r"over 4 times.*test_looking_at_data\.py, line"):
        df.fuse(halved)(torch.tensor([99.0]))


def test_torch_compile_runs_a_branch_outside_its_graph():
    fused = df.fuse(detections)
    compiled = torch.compile(lambda boxes, scores: fused(boxes, scores) * 2, backend="eager")
    for scores in SCORES[:2]:
        assert_matches(compiled(BOXES, scores), detections(BOXES, scores) * 2)


def test_a_call_that_may_not_wait_refuses_a_branch():
    class Head(torch.nn.Module):
        forward = df.fuse(lambda self, boxes, scores: detections(boxes, scores))

    with pytest.raises(df.ArgumentError, match="cannot branch"):
        df.fuse(detections, padded=True)(BOXES, SCORES[0])
    with pytest.raises(df.ArgumentError, match="cannot branch"):
        torch.export.export(Head(), (BOXES, SCORES[0]), strict=False)


def test_code_for_jax_s_arrays_needs_no_pytorch():
    pytest.importorskip("jax", reason="JAX is not installed")
    script = """
import sys, jax.numpy, detfuse
assert detfuse.fuse(lambda x: x * 2)(jax.numpy.ones(2)).tolist() == [2, 2]
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
