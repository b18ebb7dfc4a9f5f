"""The ops in `torch.ops.detfuse`."""

import inspect
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves, tree_map_only

import detfuse as df
from support.op_samples import samples
from support.oracle import assert_matches, randn, run_python

SAMPLES = samples()


def overload(name):
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.detfuse, packet), variant or "default")


def function(name):
    """What users call, and so what must be recorded as the overload."""
    extra = {"return_inverse": True} if name == "dynamic_scatter.inverse" else {}
    return lambda arguments: getattr(df.ops, name.partition(".")[0])(**arguments, **extra)


def registered():
    schemas = torch._C._jit_get_all_schemas()
    return {str(schema) for schema in schemas if schema.name.startswith("detfuse::")}


def our_nodes(graph):
    return [n for n in graph.nodes if getattr(n.target, "namespace", None) == "detfuse"]


def test_the_schemas_are_those_that_saved_graphs_name():
    """Add a line for a new op. Never change or remove one."""
    pinned = (Path(__file__).parents[1] / "saved" / "schemas.txt").read_text().splitlines()
    assert registered() == set(pinned)


def test_each_op_has_a_name_and_the_defaults_of_its_function():
    functions = {name for name, value in vars(df.ops).items() if isinstance(value, df.Fused)}
    assert functions == {name.partition(".")[0] for name in SAMPLES}
    assert len(SAMPLES) + 2 == len(registered())
    for name in SAMPLES:
        parameters = inspect.signature(getattr(df.ops, name.partition(".")[0])).parameters
        for argument in overload(name)._schema.arguments:
            if argument.has_default_value():
                assert argument.default_value == parameters[argument.name].default


@pytest.mark.parametrize("name", SAMPLES)
def test_a_call_is_recorded_as_its_named_op(name):
    arguments = SAMPLES[name]
    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        fakes = tree_map_only(torch.Tensor, mode.from_tensor, arguments)
        tensors = [x for x in tree_leaves(fakes) if isinstance(x, torch.Tensor)]
        graph = make_fx(lambda *_: function(name)(fakes))(*tensors).graph
    assert [node.target for node in our_nodes(graph)] == [overload(name)]


@pytest.mark.parametrize("name", SAMPLES)
def test_opcheck_passes(name):
    arguments = tree_map_only(
        torch.Tensor, lambda x: x.clone().requires_grad_(x.is_floating_point()), SAMPLES[name]
    )
    assert set(torch.library.opcheck(overload(name), (), arguments).values()) == {"SUCCESS"}


def test_opcheck_passes_for_a_fused_function_and_its_backward_pass():
    fused = df.fuse(lambda x, rows, scale: ((x[x[:, 0] > 0] * scale).exp(), x[:rows].argmax(1)))

    def both_ways(x):
        return torch.autograd.grad(fused(x, 3, 0.5)[0].sum(), x)

    x = randn(6, 2).requires_grad_()
    forward, backward = our_nodes(make_fx(both_ways)(x).graph)
    assert (forward.target, backward.target) == (overload("fused"), overload("fused_backward"))
    arguments = forward.args[0], [x], [3], [0.5]
    assert set(torch.library.opcheck(forward.target, arguments).values()) == {"SUCCESS"}
    seeds = torch.ones_like(forward.target(*arguments)[0])
    arguments = forward.args[0], [x.detach()], [3], [0.5], [0], [seeds], [0]
    assert set(torch.library.opcheck(backward.target, arguments).values()) == {"SUCCESS"}
    assert_matches(backward.target(*arguments), (x / 2).exp() / 2 * (x[:, :1] > 0))


def test_an_op_has_first_and_second_gradients():
    arguments = tree_map_only(torch.Tensor, torch.Tensor.double, SAMPLES["decode_boxes"])
    deltas, boxes, *options = arguments.values()

    def decode(deltas, boxes):
        return torch.ops.detfuse.decode_boxes(deltas, boxes, *options)

    inputs = deltas.requires_grad_(), boxes.requires_grad_()
    assert torch.autograd.gradcheck(decode, inputs)
    assert torch.autograd.gradgradcheck(decode, inputs)


def test_meta_tensors_give_shapes():
    arguments = tree_map_only(torch.Tensor, lambda x: x.to("meta"), SAMPLES["roi_align"])
    result = df.ops.roi_align(**arguments)
    assert (result.shape, result.is_meta) == ((5, 2, 2, 3), True)


def test_a_subclass_sees_the_op_and_may_pass_itself_on():
    seen = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_dispatch__(function, types, args, kwargs or {})

    boxes, others = SAMPLES["box_iou"].values()
    result = df.ops.box_iou(torch.Tensor._make_subclass(Logged, boxes), others)
    assert seen == [overload("box_iou")]
    assert_matches(result, df.ops.box_iou(boxes, others))


def test_bad_arguments_raise_detfuse_s_errors():
    with pytest.raises(df.ShapeError, match="another overload"):
        overload("lane_nms")(**SAMPLES["lane_nms.batch"])
    with pytest.raises(df.BoundsError, match="inverse"):
        overload("voxel_to_point")(randn(3, 2), torch.tensor([3]))
    with FakeTensorMode(), pytest.raises(df.ShapeError, match="boxes1"):
        overload("box_iou")(torch.empty(3, 5), torch.empty(2, 4))
    with FakeTensorMode(), pytest.raises(df.ArgumentError, match="one device"):
        df.ops.box_iou(torch.empty(3, 4), torch.empty(2, 4, device="cuda"))


def test_the_ops_are_registered_when_pytorch_is_imported_and_no_sooner():
    script = """
        import importlib.util, sys
        import detfuse
        print(importlib.util.find_spec("torch") is not None, "torch" in sys.modules)
        import torch
        print(torch.ops.detfuse.nms.default, type(torch.__spec__.loader).__name__)
        print([name for name in ("sympy", "torch._dynamo", "torchvision") if name in sys.modules])
    """
    assert run_python(script).splitlines() == [
        "True False",
        "detfuse.nms.default SourceFileLoader",
        "[]",
    ]
