"""The library that registers `torch.ops.detfuse` from C++. tests/deploy/ has it in C++ programs."""

import json

import pytest
import torch
import torchvision
from torch.jit import _serialization as jit_files  # PyTorch 2.16 has no public name for these.
from torch.jit._trace import trace as jit_trace
from torch.utils._pytree import tree_leaves, tree_map_only

import detfuse as df
from saved_graphs import FOLDER, calls, record_of, tensors_of
from support import bare_torch
from support.lane_head import PlainLaneHead, frame
from support.op_samples import samples
from support.oracle import assert_matches, distinct, randn, run_python

pytestmark = [
    pytest.mark.skipif(torch.__version__ < "2.10", reason="needs PyTorch 2.10"),
    pytest.mark.filterwarnings("ignore:`torch.jit.*is deprecated"),
]

SAMPLES = samples()
BOXES = SAMPLES["nms"]["boxes"]


def fused_job(function, arguments):
    record, integers, reals = record_of(function, arguments)
    tensors = tensors_of(arguments)
    return "fused", {"record": record, "tensors": tensors, "integers": integers, "reals": reals}


def named_ops():
    """Each gives the bits that it does from Python, where other tests compare it with its peer."""
    for name, arguments in SAMPLES.items():
        extra = {"return_inverse": True} if name == "dynamic_scatter.inverse" else {}
        function = getattr(df.ops, name.partition(".")[0])
        yield name, (name, arguments), lambda f=function, a=arguments | extra: f(**a)


def released_records():
    records = json.loads((FOLDER / "records.json").read_text())
    for name in ("primitives", "detectors"):
        (function, arguments), (record, integers, reals) = calls()[name], records[name]
        job = {"record": record, "tensors": list(arguments), "integers": integers, "reals": reals}
        yield f"record {name}", ("fused", job), lambda f=function, a=arguments: df.fuse(f)(*a)


def awkward_tensors():
    def nms(boxes, scores):
        return "nms", {"boxes": boxes, "scores": scores, "iou_threshold": 0.2}

    def kept():
        return torchvision.ops.nms(BOXES, distinct(7), 0.2)

    yield "strided", nms(BOXES.T.contiguous().T, distinct(7).repeat_interleave(2)[::2]), kept
    yield "empty", nms(BOXES[:0], distinct(0)), lambda: torch.zeros(0, dtype=torch.int64)
    same = randn(3, 2)
    yield "twice", fused_job(lambda x: (x, x, x.sum()), [same]), lambda: (same, same, same.sum())
    types = [getattr(torch, dtype.value) for dtype in df.DType]
    rows = [torch.arange(3).to(dtype) for dtype in types]
    flipped = [torch.arange(3).flip(0).to(dtype) for dtype in types]
    yield "types", fused_job(lambda *xs: [x.flip(0) for x in xs], rows), lambda: flipped


def gradients():
    def both(x, unused, scale):
        return x.argmax(1), (x[x[:, 0] > 0] * scale).square(), x.sum(1)

    x, unused = randn(6, 2), randn(2)
    grads = [torch.full_like(x[x[:, 0] > 0], 3), torch.arange(6.0)]
    job = fused_job(both, [x, unused, 0.5])[1] | {"outputs": [1, 2], "grads": grads}
    slope = 1.5 * x * (x[:, :1] > 0) + grads[1][:, None]
    yield "backward", ("fused_backward", job | {"parameters": [1, 0]}), lambda: (0 * unused, slope)


def failures():
    """Each is followed by a part of its message."""
    _, exp = fused_job(df.exp, [randn(3)])
    backward = exp | {"outputs": [0], "grads": [randn(3)], "parameters": [0]}
    stray = {"features": randn(3, 2), "inverse": torch.tensor([3])}
    table = SAMPLES["box_iou"]
    return {
        "index": (("voxel_to_point", stray), "inverse[0] is 3"),
        "shape": (("box_iou", table | {"boxes1": randn(3, 5)}), "boxes1"),
        "text": (("box_iou", table | {"fmt": "xy\N{DEGREE SIGN}"}), "xy\N{DEGREE SIGN}"),
        "type": (("box_iou", table | {"boxes1": BOXES.cfloat()}), "must be bool, uint8"),
        "no items": (("roi_align.list", SAMPLES["roi_align"] | {"boxes": []}), "is empty"),
        "overload": (("lane_nms", SAMPLES["lane_nms.batch"]), "another overload"),
        "record": (("fused", exp | {"record": exp["record"][:-8]}), "is damaged"),
        "arguments": (("fused", exp | {"integers": [1]}), "takes 1 tensors, 0 integers"),
        "output": (("fused_backward", backward | {"outputs": [-1]}), "positions [-1]"),
        "parameter": (("fused_backward", backward | {"parameters": [1]}), "no tensors at [1]"),
        "gradients": (("fused_backward", backward | {"grads": []}), "needs a gradient"),
    }


class Halves(torch.nn.Module):
    """`torch.jit.trace` passes the size as a tensor, which stays on the CPU."""

    def forward(self, x):
        return df.fuse(lambda x, count: x[:count] * 2)(x, x.shape[0] // 2)


def modules(folder):
    """Each was traced for other data or sizes."""
    jit_files.save(jit_trace(Halves(), randn(4)), folder / "halves.pt")
    yield "sizes", (str(folder / "halves.pt"), [randn(9)]), lambda: randn(9)[:4] * 2
    for name in ("lane_head.pt", "fused_lane_head.pt"):
        yield name, (str(FOLDER / name), [frame(0)]), lambda: PlainLaneHead()(frame(0))


def assert_every_job_is_right(folder, device):
    """They share a process, which is slow to start. Failures come first, and spoil nothing."""
    exact = [*named_ops(), *released_records()]
    close = [*awkward_tensors(), *gradients(), *modules(folder)]
    jobs = {name: job for name, (job, _) in failures().items()}
    jobs |= {name: job for name, job, _ in exact + close}
    found = bare_torch.outcomes(df.libtorch_library(), folder, jobs, device)
    for name, (_, message) in failures().items():
        assert isinstance(found[name], str) and message in found[name], (name, found[name])
    # The back ends sum in different orders.
    for cases, tolerance in (exact, 0 if device == "cpu" else 1e-4), (close, 1e-4):
        for name, _, expect in cases:
            assert not isinstance(found[name], str), (name, found[name])
            expected = tree_map_only(torch.Tensor, torch.Tensor.detach, expect())
            assert_matches(
                {name: tree_leaves(found[name])}, {name: tree_leaves(expected)}, tolerance
            )
            assert all(x.is_contiguous() for x in tree_leaves(found[name])), name


def test_every_op_runs_in_a_process_that_never_imports_detfuse(tmp_path):
    assert_every_job_is_right(tmp_path, "cpu")


def test_on_a_gpu_they_run_on_the_current_stream(tmp_path, gpu):
    assert_every_job_is_right(tmp_path, gpu)


BOTH = """
    import os, sys, tempfile
    import torch

    log = tempfile.TemporaryFile()
    stderr = os.dup(2)
    os.dup2(log.fileno(), 2)
    try:
        if sys.argv[2] == "library":
            torch.ops.load_library(sys.argv[1])
            torch.ops.detfuse.box_iou.default(torch.rand(2, 4), torch.rand(3, 4))
        import detfuse as df
        torch.ops.load_library(sys.argv[1])
    finally:
        os.dup2(stderr, 2)
    log.seek(0)
    assert not (logged := log.read()), logged

    import pytest

    op = torch.ops.detfuse.box_iou.default
    assert {torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe} <= set(op.tags)
    with pytest.raises(df.BoundsError):
        torch.ops.detfuse.voxel_to_point(torch.ones(3, 2), torch.tensor([3]))
    boxes = [torch.tensor([row], requires_grad=True) for row in ([0.0, 0, 4, 4], [1.0, 2, 5, 7])]
    assert set(torch.library.opcheck(op, boxes).values()) == {"SUCCESS"}

    best = df.fuse(lambda a, b: df.ops.box_iou(a, b).amax(1))

    class Head(torch.nn.Module):
        def forward(self, a, b):
            return best(a, b) + df.ops.box_iou(a, b).sum()

    compiled = torch.compile(Head(), backend="aot_eager", fullgraph=True)
    exported = torch.export.export(Head(), tuple(boxes)).module()
    heads = Head(), compiled, exported
    eager, *others = (torch.autograd.grad(head(*boxes).sum(), boxes) for head in heads)
    assert eager[0].abs().sum() > 0
    torch.testing.assert_close(others, [eager] * 2)
    for schema in torch._C._jit_get_all_schemas():
        if schema.name.startswith("detfuse::"):
            print(schema)
"""


@pytest.mark.parametrize("first", ["library", "package"])
def test_the_library_and_the_package_share_a_process_quietly(first):
    schemas = run_python(BOTH, df.libtorch_library(), first)
    assert sorted(schemas.splitlines()) == sorted((FOLDER / "schemas.txt").read_text().splitlines())
