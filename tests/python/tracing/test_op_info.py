"""PyTorch's own op samples, under `fuse` and in eager mode."""

import collections
import itertools
import logging
import pathlib

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode

import detfuse as df
from detfuse import _core
from detfuse._tracing.proxies import TracedList
from detfuse.torch._tracing import lowerings
from detfuse.torch._tracing.tree import leaves

pytest.importorskip("expecttest", reason="PyTorch's op samples need expecttest")

from support.op_info import cases, comparison, differences
from support.op_info.cases import LOWERED, OTHERS, case, dtypes_of, samples_of


@pytest.fixture(autouse=True)
def _plain_ops():
    with cases.plain_ops():
        yield


@pytest.fixture(scope="module")
def counts(pytestconfig):
    """By the kind of case, how many took each route. `-s` shows them."""
    found = collections.defaultdict(collections.Counter)
    yield found
    for kind, routes in found.items():
        print(f"\n{kind}: {routes.total()}, {dict(routes)}", end="")


def check(name, tried, counts):
    """Gives the routes that the cases took."""
    routes, faults = [], []
    for each in tried:
        route, fault = comparison.run(each, differences.tolerance_of(name, each))
        routes.append(route)
        if fault and not differences.is_deliberate(name, each, fault):
            faults.append(f"{each}: {fault.kind}: {fault.message}")
    counts.update(routes)
    assert not faults, "\n".join([f"{len(faults)} of {len(routes)} differ", *faults[:8]])
    return routes


@pytest.mark.parametrize("name", LOWERED)
def test_one_sample_that_fuses_and_the_errors(name, counts):
    info = LOWERED[name]
    check(name, cases.error_cases(info), counts["errors"])
    for sample in samples_of(info, dtypes_of(info)[0]):
        if check(name, [case("plain", info.op, sample)], counts["slice"]) == ["fused"]:
            forms = list(cases.other_forms(info, sample, len(name)))
            check(name, [forms[len(name) % len(forms)]], counts["slice"])
            assert name not in differences.NEVER_FUSED
            return
    assert name in differences.NEVER_FUSED


@pytest.mark.parametrize("name", LOWERED)
def test_every_sample_of_each_type(thorough, name, counts):
    info = LOWERED[name]
    for dtype in dtypes_of(info):
        check(name, [case("plain", info.op, x) for x in samples_of(info, dtype)], counts["samples"])


@pytest.mark.parametrize("name", LOWERED)
def test_every_way_to_call(thorough, name, counts):
    info = LOWERED[name]
    first, *others = dtypes_of(info)
    samples = samples_of(info, first)
    for dtype in others:
        samples += samples_of(info, dtype)[:1]
    forms = [cases.other_forms(info, sample, i) for i, sample in enumerate(samples)]
    check(name, itertools.chain(*forms), counts["other forms"])


REFUSALS = (
    "is not supported: use one of", "must be dense", "traced ones are dense", "cannot branch on",
    "needs the memory", "writes to its argument",
)  # fmt: skip


@pytest.mark.parametrize("name", OTHERS)
def test_pytorch_runs_an_op_with_no_lowering_or_it_is_refused(thorough, name, counts):
    info = OTHERS[name]
    op = info.op
    if info.inplace_variant and info.method_variant is None and hasattr(torch.Tensor, f"{name}_"):
        op = cases.on_a_clone(op)
    for sample in samples_of(info, dtypes_of(info)[0])[:2]:
        each = case("plain", op, sample)
        route, fault = comparison.run(each)
        counts["with no lowering"][route] += 1
        is_refused = fault and fault.kind == "raises" and any(x in fault.message for x in REFUSALS)
        assert not fault or is_refused or differences.is_deliberate(name, each, fault), str(each)


def _written(x):
    y = x.clone()
    y[0] = y[1]
    y[2].copy_(x[0])
    y[3].zero_()
    return y, x.detach().requires_grad_(False), torch.fill_(x.clone(), 2)


UNLISTED = {
    "affine_grid": lambda x: F.affine_grid(x.view(4, 2, 3), [4, 1, 3, 2], align_corners=False),
    "as_tensor asarray": lambda x: [torch.as_tensor(x, dtype=torch.int8), torch.asarray([1.5, 2])],
    "tensor new_tensor": lambda x: [torch.tensor([[1, 2]]), x.new_tensor([1, 2])],
    "copy_ fill_ requires_grad_": _written,
    "cpu detach type type_as": lambda x: [x.cpu().detach().type(torch.int8), x.type_as(x > 0)],
    "dropout1d upsample": lambda x: F.upsample(F.dropout1d(x[None], training=False), 4),
    "dim ndimension nelement numel size stride": lambda x: x.new_tensor(
        [x.dim(), x.ndimension(), x.nelement(), x.numel(), x.size(1), x.stride(0)]
    ),
    "is_contiguous is_floating_point": lambda x: x * x.T.is_contiguous() + x.is_floating_point(),
    "item numpy tolist": lambda x: x.new_tensor(
        [torch.ones(1).item(), *torch.arange(2).tolist(), *torch.arange(2).numpy().tolist()]
    ),
    "adaptive_max_pool1d": lambda x: torch.adaptive_max_pool1d(x, 4),
    "max_pool1d max_pool2d": lambda x: [torch.max_pool1d(x, 2), torch.max_pool2d(x[None], 2)],
    "add div mul": lambda x: [
        torch.div(x.shape[1], 4, rounding_mode="floor"),
        torch.add(2, 0.1),
        torch.mul(True, True),
    ],
    "huber_loss": lambda x: F.huber_loss(x.detach().half(), x.detach() * 2),
    "new": lambda x: [x.new([1, 2]), x.new(2, 3).zero_(), x.new(x.shape).fill_(1), x.new()],
    "expand permute repeat reshape squeeze": lambda x: [
        x.expand(size=(2, 4, 6)).permute(dims=(1, 0, 2)),
        x.repeat(repeats=(2, 1)).reshape(shape=(1, -1, 1)).squeeze(0, 2),
    ],
    "cat stack": lambda x: [torch.cat([torch.empty(0).double(), x], 1), torch.stack(list(x))],
}
"""By the names that they cover: calls of lowered functions that no `OpInfo` makes."""


@pytest.mark.parametrize("names", UNLISTED)
def test_a_function_that_has_no_samples(names):
    x = torch.randn(4, 6, generator=torch.Generator().manual_seed(0)).requires_grad_()
    assert comparison.run(cases.Case(names, None, UNLISTED[names], (x,))) == ("fused", None)


@pytest.mark.parametrize("join", [torch.cat, torch.stack, torch.hstack, lambda x: torch.cat(x, 1)])
@pytest.mark.parametrize("has_hook", [True, False])
def test_pytorch_s_functions_take_a_list_argument(join, has_hook, monkeypatch):
    if not has_hook:  # Older versions of PyTorch do not look for it on a list.
        monkeypatch.delattr(TracedList, "__torch_function__")
    fused = df.fuse(lambda tensors: join(tensors))
    for count in (2, 3):
        tensors = list(torch.arange(count * 6.0).view(count, 2, 3))
        assert torch.equal(fused(tensors), join(tensors))


def test_a_list_of_lists_is_the_subscript_that_pytorch_takes_it_for():
    def pick(x, i):
        y = x.clone()
        y[[i[0], i[1]]] = -1
        return x[[[0, 1], [1, 2]]], y

    arguments = torch.arange(12.0).view(3, 4), torch.tensor([2, 1])
    assert comparison.run(cases.Case("plain", None, pick, arguments)).fault is None


def test_a_part_that_only_makes_checks_is_exported():
    class Product(torch.nn.Module):
        @df.fuse
        def forward(self, x, index):
            return x.clone().scatter_reduce_(0, index, x, "prod")

    arguments = torch.tensor([2.0, 3.0]), torch.tensor([1, 1])
    assert torch.export.export(Product(), arguments).module()(*arguments).tolist() == [2, 18]


def test_a_custom_op_keeps_its_own_argument_names():
    @torch.library.custom_op("op_info::total", mutates_args=())
    def total(x: torch.Tensor, axis: int, inplace: bool) -> torch.Tensor:
        return x.sum(axis) + inplace

    def call(x):
        return torch.ops.op_info.total(x, axis=1, inplace=True)

    assert torch.equal(df.fuse(call)(torch.ones(2, 3)), torch.full((2,), 4.0))


def test_no_op_that_pytorch_has_is_left_out():
    def plain(name):
        """Operators, in-place forms and poolings with indices are ways to call an op."""
        return name.removesuffix("_").removesuffix("_with_indices")

    homes = torch, F, torch.Tensor, torch.linalg, torch.special
    ours = {name for name in _core.op_names() if any(hasattr(home, name) for home in homes)}
    ours |= {x.name for x in map(lowerings.lowering_of, lowerings._NAMES) if x}
    functions = [x for info in LOWERED.values() for x in cases.functions_of(info)]
    covered = {x.name for x in map(lowerings.lowering_of, functions) if x}
    covered |= {*" ".join(UNLISTED).split(), *differences.WITHOUT_SAMPLES}
    left = {plain(name) for name in ours if not name.startswith("__")} - set(map(plain, covered))
    assert not left


def test_each_difference_is_in_the_manual():
    docs = pathlib.Path(__file__).parents[3] / "docs"
    texts = [
        (docs / f"{page}.md").read_text() for page in ("reference/differences", "guide/tracing")
    ]
    texts += [op.__doc__ for op in vars(df).values() if isinstance(op, df.Fused)]
    text = " ".join(" ".join(texts).split())
    assert [x.documented for x in differences.DIFFERENCES if x.documented not in text] == []


def _types(function, arguments, device):
    # Without a GPU, `torch.autocast("cuda")` would turn itself off.
    torch.set_autocast_enabled(device, True)
    try:
        return [x.dtype for x in leaves(function(*arguments)) if isinstance(x, torch.Tensor)]
    except Exception as error:
        return error
    finally:
        torch.set_autocast_enabled(device, False)


def _has_autocast_rule(info, device):
    op = "aten::" + info.name.removeprefix("nn.functional.").replace(".", "_")
    key = f"Autocast{device.upper()}"
    return torch._C._dispatch_has_kernel(op) and torch._C._dispatch_has_kernel_for_dispatch_key(
        op, key
    )


@pytest.mark.parametrize("device_type", ["cpu", "cuda"])
def test_each_op_has_the_types_of_autocast(pytestconfig, device_type, caplog):
    """Without --thorough it tries one sample, and only of the ops that autocast has a rule for."""
    if device_type == "cuda" and torch.version.cuda is None:
        pytest.skip("needs a CUDA build of PyTorch")
    caplog.set_level(logging.CRITICAL, "torch._subclasses.fake_tensor")
    is_thorough, faults, seen = pytestconfig.getoption("thorough"), [], set()
    mode = FakeTensorMode() if device_type == "cuda" else torch.no_grad()
    for name, info in LOWERED.items():
        if torch.float32 not in dtypes_of(info) or name in differences.NEVER_FUSED:
            continue
        if not (is_thorough or _has_autocast_rule(info, device_type)):
            continue
        for sample in samples_of(info, torch.float32)[: 4 if is_thorough else 1]:
            each = case("plain", info.op, sample)
            with mode:
                for arguments in cases.in_mixed_types(each.arguments, device_type):
                    theirs = _types(each.function, arguments, device_type)
                    # A fake `linalg.cross` takes mixed types, which the real one refuses.
                    is_mixed = len({x.dtype for x in arguments}) > 1
                    if isinstance(theirs, Exception) or (name == "linalg.cross" and is_mixed):
                        continue
                    seen.add(name)
                    ours = _types(df.fuse(each.function), arguments, device_type)
                    fault = comparison.Fault("raises", repr(ours))
                    if ours != theirs and not differences.is_deliberate(name, each, fault):
                        faults.append(f"{name} {each} {[x.dtype for x in arguments]}: {ours}")
    assert not faults, "\n".join(faults)
    assert {"matmul", "nn.functional.mse_loss", "prod"} <= seen
