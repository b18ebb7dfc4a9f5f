"""What `torch.onnx.export` writes for detfuse's ops. ONNX Runtime runs it, on the CPU."""

import math

import pytest
import torch
import torchvision
from torch.utils._pytree import tree_leaves, tree_map_only

import detfuse as df
from support.onnx_graphs import Calls, export, free_sizes, onnx, our_nodes, run, session_of
from support.op_samples import samples
from support.oracle import assert_matches, distinct, randn


def declared(value):
    """The type and shape that a graph states for a value, with None for each free size."""
    tensor = value.type.tensor_type
    shape = [size.dim_value if size.HasField("dim_value") else None for size in tensor.shape.dim]
    return onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), shape


def test_each_named_op_is_one_node_that_gives_the_same_bits():
    calls = samples()

    def call_all(*tensors):
        remaining, results = iter(tensors), []
        for name, arguments in calls.items():
            arguments = tree_map_only(torch.Tensor, lambda _: next(remaining), arguments)
            extra = {"return_inverse": True} if name == "dynamic_scatter.inverse" else {}
            results.append(getattr(df.ops, name.partition(".")[0])(**arguments, **extra))
        return tree_leaves(results)

    tensors = [x.clone() for x in tree_leaves(calls) if isinstance(x, torch.Tensor)]
    model, expected = export(call_all, *tensors), call_all(*tensors)
    onnx.checker.check_model(model, full_check=True)
    assert {(x.domain, x.version) for x in model.opset_import if x.domain} == {("detfuse", 1)}
    assert [node.op_type for node in model.graph.node] == ["Fused"] * len(calls)
    assert_matches(run(session_of(model), *tensors), expected, 0)
    for output, result in zip(model.graph.output, expected, strict=True):
        dtype, shape = declared(output)
        assert dtype == result.numpy().dtype
        assert all(a in (None, b) for a, b in zip(shape, result.shape, strict=True))


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = torch.nn.Parameter(randn(4).abs().cumsum(0))

    def select(self, boxes, scores):
        likely = scores > 0.3
        return boxes[likely] + self.shift, scores[likely]

    def forward(self, *tensors):
        boxes, scores = self.select(*tensors)
        return boxes[self.nms(boxes, scores, 0.4)].sin(), scores.sum()

    nms = staticmethod(torchvision.ops.nms)


class FusedHead(Head):
    select = df.fuse(Head.select)
    nms = staticmethod(df.ops.nms)


def scene(count):
    corners = distinct(count, 2) * 12
    return torch.cat([corners, corners + 6], 1), distinct(count, seed=1)


@pytest.mark.parametrize("source", ["module", "program", "strict program"])
def test_sizes_are_free_and_come_from_data(source):
    module, example = FusedHead().eval(), scene(9)
    sizes = free_sizes(example)
    if source != "module":
        strict = source == "strict program"
        module = torch.export.export(module, example, dynamic_shapes=sizes, strict=strict)
    model = torch.onnx.export(module, example, dynamo=True, dynamic_shapes=sizes).model_proto
    assert len(our_nodes(model)) == 2
    session = session_of(model)
    for count in 9, 0, 1, 3000:
        assert_matches(run(session, *scene(count)), Head()(*scene(count)))


def test_each_element_type_passes_both_ways():
    names = "bool uint8 int8 int16 int32 int64 float16 float32 float64"
    tensors = [(distinct(2, 3) * 6).int().to(getattr(torch, name)) for name in names.split()]

    def body(tensors, rare):
        return [x.flip(1) for x in tensors], rare[0].flip(0).float(), rare[1].int() + 1

    def with_rare_types(body):
        def function(*tensors):
            rare = tensors[-1].bfloat16(), tensors[-1].to(torch.uint16)
            return tree_leaves(body(tensors, rare))

        return function

    session = session_of(export(with_rare_types(df.fuse(body)), *tensors))
    assert_matches(run(session, *tensors), with_rare_types(body)(*tensors), 0)


def test_integers_that_follow_from_sizes_are_pythons():
    table = df.fuse(lambda x, numbers: df.tensor(numbers))

    def numbers(size):
        return [
            torch.sym_int(size * torch.sym_min(800 / size, 1333 / (size + 100))),
            math.floor(size * -0.7) + math.ceil(size / 0.3),
            (5 - size) // 3,
            (5 - size) % 3,
            torch.sym_max(-size, -7),
            2**40,
        ]

    session = session_of(export(lambda x: table(x, numbers(x.shape[0])), torch.zeros(5)))
    for size in range(1, 700):
        assert run(session, torch.zeros(size))[0].tolist() == numbers(size)


def mix(x, factor):
    return x.double() * factor, x + 1 if factor > 0 else x


class Scaled(torch.nn.Module):
    mix, nms = staticmethod(mix), staticmethod(torchvision.ops.nms)

    def forward(self, *tensors):
        boxes, scores = tensors
        share = 1 / scores.shape[0]
        return *self.mix(scores, share * 3), self.nms(boxes, scores, share)


class FusedScaled(Scaled):
    mix, nms = staticmethod(df.fuse(mix)), staticmethod(df.ops.nms)


@pytest.mark.parametrize("source", ["module", "program", "strict program"])
def test_a_float_that_follows_from_sizes_stays_free(source):
    module, example = FusedScaled().eval(), scene(5)
    sizes = free_sizes(example)
    if source != "module":
        strict = source == "strict program"
        module = torch.export.export(module, example, dynamic_shapes=sizes, strict=strict)
        assert_matches(module.module()(*scene(7)), Scaled()(*scene(7)), 0)
    model = torch.onnx.export(module, example, dynamo=True, dynamic_shapes=sizes).model_proto
    session = session_of(model)
    for count in 5, 1, 7, 300:
        assert_matches(run(session, *scene(count)), list(Scaled()(*scene(count))), 0)


def test_a_branch_on_a_size_stays_a_condition():
    fused = df.fuse(lambda x: x + 1 if x.shape[0] > 4 else x * 2)
    session = session_of(export(fused, randn(5)))
    assert_matches(run(session, randn(6)), randn(6) + 1)
    with pytest.raises(Exception, match="INVALID_ARGUMENT"):
        run(session, randn(3))


def test_a_node_of_constants_and_one_in_a_branch_run():
    table, fused = randn(3), df.fuse(lambda x, shift: (x.cumsum(0) + shift, x.argmax()))

    def function(x):
        either = torch.cond(x.sum() > 0, lambda x: x.exp(), lambda x: x.sin(), (x,))
        return fused(table, 1)[0].sum() + fused(either, x.shape[0] * 2)[0]

    session = session_of(torch.onnx.export(Calls(function), (randn(4),), dynamo=True).model_proto)
    for x in randn(4).abs(), -randn(4).abs():
        either = x.exp() if x.sum() > 0 else x.sin()
        assert_matches(run(session, x), (table.cumsum(0) + 1).sum() + either.cumsum(0) + 8)
