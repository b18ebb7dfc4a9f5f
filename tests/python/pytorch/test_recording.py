"""Calls under `torch.compile`, `torch.export` and `torch.jit.trace`."""

import collections
import io
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch._dynamo.testing import CompileCounterWithBackend
from torch.export import Dim
from torch.jit import _serialization as jit_files  # PyTorch 2.16 has no public name for these.
from torch.jit._trace import trace as jit_trace

import detfuse as df
from support.lane_head import FusedLaneHead, LaneHead, PlainLaneHead, frame
from support.op_samples import samples
from support.oracle import TORCH, assert_matches, randn

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*(deprecated|not supported)")


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def reloaded(library, graph):
    file = io.BytesIO()
    library.save(graph, file)
    file.seek(0)
    return library.load(file)


def traced(function, *example):
    module = function if isinstance(function, torch.nn.Module) else Call(function)
    return reloaded(jit_files, jit_trace(module, example, check_trace=False))


def exported(function, *example, strict=False):
    """A plain function's sizes are all free, as far as it lets them be."""
    if isinstance(function, torch.nn.Module):
        program = torch.export.export(function, example, strict=strict)
    else:
        free = (tuple([Dim.AUTO] * x.ndim for x in example),)
        program = torch.export.export(Call(function), example, dynamic_shapes=free, strict=strict)
    return reloaded(torch.export, program).module()


def strictly_exported(function, *example):
    return exported(function, *example, strict=True)


def compiled(function, *example):
    result = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    result(*example)
    return result


RECORDERS = [traced, exported, strictly_exported, compiled]


@pytest.mark.parametrize("head", [LaneHead, FusedLaneHead])
@pytest.mark.parametrize(
    ("record", "brightness"),
    [(traced, -9), (traced, 0), (exported, -9), (exported, 0), (compiled, -9)],
)
def test_a_lane_head_is_right_for_frames_with_other_counts_of_lanes(record, head, brightness):
    plain, graph = PlainLaneHead(), record(head(), frame(brightness))
    counts = []
    for features in (frame(-9), frame(-0.7), frame(2, seed=1)):
        expected = plain(features)
        assert_matches(graph(features), expected, 1e-4)
        counts.append(len(expected[0]))
    assert counts == [0, 3, 6]


@df.fuse
def halved(images):
    small = df.interpolate(images, scale_factor=0.5, mode="bilinear")
    return df.pad(small, (0, -small.shape[3] % 4))[:, :, 1::2]


@pytest.mark.parametrize("record", RECORDERS)
def test_sizes_stay_free(record):
    graph = record(lambda x: halved(x).flatten(1), randn(2, 3, 12, 14))
    for x in (randn(3, 2, 21, 18), randn(4, 5, 17, 30)):
        small = F.interpolate(x, scale_factor=0.5, mode="bilinear")
        assert_matches(graph(x), F.pad(small, (0, -small.shape[3] % 4))[:, :, 1::2].flatten(1))


@pytest.mark.parametrize("record", RECORDERS)
def test_a_size_that_is_passed_as_a_number_stays_free(record):
    def clipped(clip, boxes, image):
        return clip(boxes, (image.shape[0] // 2, image.shape[1]))

    boxes = samples()["nms"]["boxes"]
    graph = record(lambda *args: clipped(df.ops.clip_boxes_to_image, *args), boxes, randn(10, 9))
    arguments = boxes[:3], randn(25, 6)
    assert_matches(graph(*arguments), clipped(torchvision.ops.clip_boxes_to_image, *arguments))


def test_a_traced_graph_keeps_apart_overloads_that_take_the_same_types():
    points, lanes = samples()["dynamic_scatter"], samples()["lane_nms.batch"]

    def both(feats, coors, proposals, scores):
        scattered = df.ops.dynamic_scatter(feats, coors, return_inverse=True)
        return *scattered, *df.ops.lane_nms(proposals, scores, 30.0, 4)

    arguments = points["feats"], points["coors"], lanes["proposals"], lanes["scores"]
    assert_matches(traced(both, *arguments)(*arguments), both(*arguments), 0)


def resized(xp, x, n):
    return [
        x[:5], x[-3:], x[1:-1:2], x[n:], x[:, : n - 4], x.reshape(-1, 2), x.repeat(n, 2),
        xp.pad(x, (n, -1)), xp.cat([x, x[:n]]), x.chunk(2)[0], x.topk(2, 0)[0], x[:1] * x,
        xp.interpolate(x[None], scale_factor=1.7), xp.arange(1, x.shape[0] * n, 3),
        xp.arange(0, x.shape[0], 0.3), x[: math.ceil(x.shape[0] / n)], x[: round(x.shape[0] / 2)],
    ]  # fmt: skip


def test_symbolic_shapes_are_right_for_every_size_that_their_guards_admit():
    fused = df.fuse(lambda x, n: resized(df, x, n))

    def shapes(x, n):
        return [y.shape for y in fused(x, n)]

    graph = compiled(shapes, randn(9, 4), 3)
    for rows, columns, n in ((9, 4, 3), (22, 6, 2), (3, 2, 5)):
        x = randn(rows, columns)
        assert graph(x, n) == [y.shape for y in resized(TORCH, x, n)]


def test_export_needs_no_upper_bound_on_a_size():
    boxes, scores, _ = samples()["nms"].values()
    count = Dim("count")
    module = Call(lambda boxes, scores: df.ops.nms(boxes, scores, 0.2))
    program = torch.export.export(module, (boxes, scores), dynamic_shapes=(({0: count},) * 2,))
    for n in (0, 1, 5):
        expected = torchvision.ops.nms(boxes[:n], scores[:n], 0.2)
        assert_matches(program.module()(boxes[:n], scores[:n]), expected)


@df.fuse
def branching(x):
    return x * 2 if x.shape[0] > 4 else x * 3


@pytest.mark.parametrize("record", [traced, exported])
def test_a_saved_graph_raises_where_python_would_have_gone_another_way(record):
    graph = record(branching, randn(6))
    assert_matches(graph(randn(9)), randn(9) * 2)
    with pytest.raises(
        (RuntimeError, AssertionError, df.ShapeError), match=r"recorded|> 4|>= 5|4 <"
    ):
        graph(randn(3))


@pytest.mark.parametrize(
    ("body", "example", "other"),
    [
        (lambda x, y: x + int(x.shape[0]), (3, 3), (4, 4)),
        (lambda x, y: df.stack(x.unbind()), (3, 3), (4, 4)),
        (lambda x, y: (x + y) * x.shape[0], (1, 3), (3, 3)),
        (lambda x, y: x.squeeze(), (1, 3), (3, 3)),
    ],
    ids=["int", "unbind", "a size that broadcast", "squeeze"],
)
def test_a_trace_never_bakes_a_size_in_silence(body, example, other):
    graph = traced(df.fuse(body), *map(randn, example))
    with pytest.raises(RuntimeError, match="recorded"):
        graph(*map(randn, other))


def test_a_trace_broadcasts_anew_and_takes_other_types_unless_python_looked():
    graph = traced(df.fuse(lambda x, y: x + y), randn(1), randn(3))
    assert_matches(graph(randn(3).double(), randn(1)), randn(3).double() + randn(1))
    graph = traced(df.fuse(lambda x: x + x.new_ones(1)), randn(3))
    with pytest.raises(RuntimeError, match="a type that was float32"):
        graph(randn(3).double())


@pytest.mark.parametrize(
    "body",
    [
        lambda x, y: x.float() * 300,
        lambda x, y: x.to(y) * 300,
        lambda x, y: x.clone().add_(y),
        lambda x, y: x.clone().gt_(0),
        lambda x, y: torch.mul(x, 300, out=y.clone()),
    ],
    ids=["float", "to", "add_", "gt_", "out"],
)
def test_a_trace_that_relies_on_a_type_for_a_cast_refuses_another(body):
    x, y = randn(3), randn(3) + 1
    graph = traced(df.fuse(body), x, y)
    assert_matches(graph(y, x), body(y, x))
    with pytest.raises(RuntimeError, match="a type that was float32"):
        graph(x.half(), y)


def test_a_write_that_needs_no_cast_takes_other_types():
    def body(x):
        y = x.clone().clamp_(max=0.5)
        y[y < 0] = 0
        return y

    x = randn(9).double()
    assert_matches(traced(df.fuse(body), randn(3))(x), body(x))


@df.fuse
def own_ops(x, starts):
    def largest_sum(s):
        sums = df.reduce(starts[s], starts[s + 1], lambda i: x[..., i])
        return df.fold(0, s, 0, lambda i, best: df.maximum(best, x[i])) + sums

    df.require(starts.shape[0] > 0, "there must be a 'start'\n\"here\"")
    kept = df.suppress(x.shape[0], lambda i, j: (x[i] - x[j]).abs() < 0.5)
    return df.compute((starts.shape[0] - 1,), largest_sum), x[kept].clamp(max=math.inf)


@pytest.mark.parametrize("record", RECORDERS)
def test_loop_bodies_are_recorded(record):
    graph = record(own_ops, randn(5), torch.tensor([0, 2, 5]))
    sums, kept = graph(torch.tensor([1.0, 1.25, 4, 3, 4.25, 9]), torch.tensor([0, 1, 3, 6]))
    assert (sums.tolist(), kept.tolist()) == ([1, 6.25, 17.5], [1, 4, 3, 9])


@pytest.mark.parametrize("record", RECORDERS)
def test_nested_arguments_and_results_and_captured_arrays_are_recorded(record):
    Pair = collections.namedtuple("Pair", "joined rest")
    table, offset = np.float32([10, 20]), torch.tensor(0.5)

    @df.fuse
    def nested(named, mode, *, scale):
        joined = df.cat(named["parts"]) * scale + df.asarray(table)[int(mode == "high")] + offset
        return {"pair": Pair(joined, None), "rows": joined.shape[0]}

    def caller(x, y):
        result = nested({"parts": [x, y]}, "high", scale=2.0)
        return result["pair"].joined + result["rows"]

    x, y = randn(4), randn(5)
    assert_matches(record(caller, randn(2), randn(3))(x, y), torch.cat([x, y]) * 2 + 20.5 + 9)


class Pooler(torch.nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        self.gain = torch.nn.Parameter(randn(2, 1, 1, seed=seed))

    def plain(self, features, rois, roi_align=torchvision.ops.roi_align):
        pooled = roi_align(features, rois, (2, 3), 0.5)
        return pooled * self.gain if self.training else pooled

    @df.fuse
    def forward(self, features, rois):
        return self.plain(features, rois, df.ops.roi_align)


def results_and_gradients(call, module, rows=5):
    features, rois = randn(2, 2, 9, 11).requires_grad_(), samples()["roi_align"]["boxes"][:rows]
    result = call(features, rois)
    return result, torch.autograd.grad(result.square().sum(), [features, *module.parameters()])


@pytest.mark.parametrize("record", RECORDERS)
def test_a_recorded_method_trains_the_parameters_of_the_graph(record):
    module = Pooler()
    graph = record(module, randn(2, 2, 9, 11), samples()["roi_align"]["boxes"])
    assert_matches(results_and_gradients(graph, graph), results_and_gradients(module.plain, module))


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_other_backends_compile_one_graph_for_all_sizes(backend):
    module, counter = Pooler(), CompileCounterWithBackend(backend)
    graph = torch.compile(
        lambda *args: module(*args), backend=counter, fullgraph=True, dynamic=True
    )
    for rows in (3, 4):
        expected = results_and_gradients(module.plain, module, rows)
        assert_matches(results_and_gradients(graph, module, rows), expected)
    assert counter.frame_count == 1
    assert torch.ops.detfuse.fused.default in [n.target for n in counter.graphs[0].graph.nodes]


def test_a_compiled_backward_pass_does_not_keep_the_feature_maps():
    features, rois = randn(2, 2, 9, 11).requires_grad_(), samples()["roi_align"]["boxes"]
    graph, saved = compiled(lambda *args: df.ops.roi_align(*args, 2), features, rois), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        graph(features, rois)
    assert [x.shape for x in saved if x.numel() > 1] == [rois.shape]


def test_compiled_code_tells_instances_modes_functions_and_branches_apart():
    arguments = randn(2, 2, 9, 11), samples()["roi_align"]["boxes"]
    graph = torch.compile(lambda module: module(*arguments), backend="eager", fullgraph=True)
    first, second = Pooler(), Pooler(seed=1)
    for module, training in ((first, True), (second, True), (second, False)):
        assert_matches(graph(module.train(training)), module.plain(*arguments))

    graph = compiled(lambda f, x: f(x), branching, randn(6))
    assert_matches([graph(branching, randn(n)) for n in (3, 7)], [randn(3) * 3, randn(7) * 2])
    assert_matches(graph(df.neg, randn(7)), -randn(7))

    applied = df.fuse(lambda f, x: f(x))
    graph = torch.compile(lambda f, x: applied(f, x), backend="eager", fullgraph=True)
    for factor in (2, 3):
        assert_matches(graph((lambda k: lambda x: x * k)(factor), randn(3)), randn(3) * factor)


def test_a_missing_gradient_is_no_error_while_compiling():
    fused = df.fuse(lambda x: df.fold(0, x.shape[0], 1.0, lambda i, total: total * x[i]))
    x = randn(3).requires_grad_()
    result = compiled(fused, x)(x)
    assert_matches(result, x.prod())
    with pytest.raises(df.GradientError, match="fold"):
        result.backward()


def test_what_cannot_be_recorded_breaks_the_graph_and_still_works():
    weight, padded = torch.nn.Parameter(randn(3)), df.fuse(lambda x: x[x > 0], padded=True)
    uses_torch = df.fuse(lambda x: x * weight.exp())

    def awkward(x):
        direct = df.compute(x.shape, lambda i: df.asarray(x)[i] * 2)
        return df.masked_select(x + 1, x > 0), padded(x).lengths, direct, uses_torch(x)

    x = randn(3)
    expected = x[x > 0] + 1, (x > 0).sum(), x * 2, x * weight.exp()
    assert_matches(torch.compile(awkward, backend="eager")(x), expected)
    boxes, scores, _ = samples()["nms"].values()
    kept = torch.compile(lambda x: torch.ops.detfuse.nms(x + 1, scores, 0.2), backend="eager")(
        boxes
    )
    assert_matches(kept, torchvision.ops.nms(boxes + 1, scores, 0.2))
    with pytest.raises(df.ShapeError, match="boxes1"):
        torch.compile(lambda x: df.ops.box_iou(x + 1, x), backend="eager")(x)
    with pytest.raises(torch._dynamo.exc.Unsupported, match="is padded"):
        compiled(lambda x: padded(x).outputs, x)


@pytest.mark.parametrize("record", [traced, exported])
def test_what_a_saved_graph_could_not_hold_is_refused(record):
    with pytest.raises(df.ArgumentError, match="is padded"):
        record(df.fuse(lambda x: x[x > 0], padded=True), randn(3))
    with pytest.raises(df.ArgumentError, match="PyTorch is tracing"):
        record(lambda x: torch.from_dlpack(df.asarray(x)), randn(3))
    with pytest.raises(df.ArgumentError, match="returns no tensor"):
        record(lambda x: x * df.fuse(lambda x: x.ndim)(x), randn(3))
    with pytest.raises(df.ArgumentError, match="takes no tensor"):
        record(lambda x: torch.from_numpy(df.arange(x.shape[0])), randn(3))
