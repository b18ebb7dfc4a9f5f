"""How `torch.compile(backend="detfuse")` splits a graph, and what its regions promise."""

import copy
import subprocess
import sys

import pytest
import torch
import torchvision
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import detfuse as df
from detfuse.torch.backend import FusionLog
from detfuse.torch.backend._partition import MAX_REGION_NODES, Partition
from detfuse.torch.backend._rewrite import rewrite
from support.compiled import assert_agree, check, compile_logged, left_ops, reals, regions


def ops_of(log):
    return [region.ops for region in regions(log)]


def test_pytorch_finds_the_backend_without_an_import():
    code = """if True:
        import sys, torch
        assert "detfuse" not in sys.modules
        assert torch.compile(lambda x: x * 2 + 1, backend="detfuse")(torch.ones(2)).sum() == 6
        assert sys.modules["detfuse"].stats().calls == 1
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("options", [{"mode": "max-autotune"}, {"options": {"log": []}}])
def test_unknown_options_are_refused(options):
    with pytest.raises(Exception, match="the detfuse backend"):
        torch.compile(lambda x: x + 1, backend="detfuse", **options)(reals(2))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_conv_net_trains_as_in_eager(layout):
    eager = nn.Sequential(
        nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 1), nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 9),
    ).to(memory_format=layout)  # fmt: skip
    ours = copy.deepcopy(eager)
    compiled, log = compile_logged(ours)
    x = reals(5, 3, 10, 10).to(memory_format=layout)
    for model in (eager, compiled):
        model(x).square().sum().backward()
    torch.testing.assert_close(ours.state_dict(), eager.state_dict())
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (ours, eager)))
    assert [graph.kind for graph in log.graphs if graph.regions] == ["forward", "backward"]
    assert {"convolution", "convolution_backward", "addmm"} <= set(left_ops(log))
    assert any({"var_mean", "relu"} <= set(ops) for ops in ops_of(log))
    assert not any(region.fallback for region in regions(log))


@pytest.mark.parametrize(
    ("layout", "schedule"),
    [(torch.contiguous_format, "rows"), (torch.channels_last, "elementwise")],
)
def test_a_sum_for_each_channel_runs_along_memory_in_many_blocks(layout, schedule):
    log = check(lambda x: (x * x).mean((0, 2, 3)), reals(4, 32, 40, 40).to(memory_format=layout))
    first = regions(log)[0].plan.kernels[0]
    assert first.schedule.startswith(schedule)
    assert first.blocks > 1


def test_box_utilities_agree_and_compile_once_for_all_sizes():
    def match(a, b):
        a = torchvision.ops.box_convert(a.abs(), "xywh", "xyxy")
        b = torchvision.ops.clip_boxes_to_image(torch.cat([b[:, :2], b[:, :2] + 1], 1), (2, 3))
        return torchvision.ops.generalized_box_iou(a, b).amax(1).flatten()[1:]

    compiled, log = compile_logged(match, dynamic=True)
    assert_agree(compiled, match, reals(9, 4, grad=True), reals(5, 4).abs() / 4)
    before = df.stats().compilations
    assert_agree(compiled, match, reals(33, 4, grad=True), reals(7, 4).abs() / 4)
    assert df.stats().compilations == before
    assert [len(graph.regions) for graph in log.graphs] == [1, 1]
    assert not any(region.fallback for region in regions(log))


def test_sizes_and_numbers_that_change_stay_in_one_region():
    def shift(x, n, scale):
        y = torch.cat([x[1:], x]) * scale
        return y.flatten() / y.numel() + torch.arange(y.numel()) % n

    compiled, log = compile_logged(shift, dynamic=True)
    for rows, n, scale in ((3, 7, 0.5), (6, 4, 0.75)):
        assert_agree(compiled, shift, reals(rows, 5), n, scale)
    assert [region.fallback for region in regions(log)] == [None]


def test_sizes_from_data_pass_between_regions():
    def positive(x):
        return (x[x * 2 > 0].cumprod(0) + 1).sqrt()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled, log = compile_logged(positive)
        for x in ([1.0, -2, 3], [-1.0, -2, -3], [-1.0, 2, -3]):
            assert_agree(compiled, positive, torch.tensor(x))
    assert ops_of(log) == [["mul", "gt", "index"], ["add", "sqrt"]]
    assert not any(region.fallback for region in regions(log))


def test_views_alias_as_in_eager_and_copies_do_not():
    def parts(x):
        y = x.t() * 2 + 1
        return x[1:], y, y[0], y.t().view(-1), y.clone(), y.clone()

    x = reals(3, 4)
    check(parts, x)
    tail, y, row, flat, first, second = compile_logged(parts)[0](x)
    storages = [t.untyped_storage().data_ptr() for t in (x, tail, y, row, flat, first, second)]
    assert [storages.index(storage) for storage in storages] == [0, 0, 2, 2, 2, 5, 6]


@pytest.mark.parametrize("shape", [(2, 5, 3, 4), (2, 5, 1, 1), (0, 5, 3, 4)])
def test_results_keep_the_memory_format_and_may_be_written(shape):
    def scale(x):
        return (x * 2 + 1).relu() * 3

    x = reals(*shape).to(memory_format=torch.channels_last).requires_grad_()
    compiled, log = compile_logged(scale)
    assert_agree(compiled, scale, x)
    assert_agree(lambda x: compiled(x).mul_(2), lambda x: scale(x) * 2, x)
    assert not any(region.fallback for region in regions(log))


def test_a_copy_of_an_input_has_its_own_memory():
    x = reals(3)
    compiled, log = compile_logged(lambda x: x.clone().to(x.dtype, copy=True))
    assert compiled(x).data_ptr() != x.data_ptr()
    assert len(regions(log)) == 1


def test_an_input_is_read_before_it_is_changed():
    def update(x, y):
        before = x * 2 + y
        x[0].add_(y[0] * 3)
        return before, x + 1

    x, y = reals(2, 3), reals(2, 3)
    ours = x.clone()
    torch.testing.assert_close(compile_logged(update)[0](ours, y), update(x, y))
    torch.testing.assert_close(ours, x)


def test_random_ops_draw_the_same_numbers():
    def noisy(x):
        return (x * 2 + torch.rand_like(x)) * torch.randn(5) + 1

    x = reals(5)
    compiled, log = compile_logged(noisy)
    results = [torch.manual_seed(1) and f(x) for f in (compiled, noisy)]
    torch.testing.assert_close(*results)
    assert ops_of(log) == [["mul", "add", "mul", "add"]]


def test_a_path_through_pytorch_splits_a_region_rather_than_making_a_cycle():
    def residual(x, w):
        y = x * 2 + 1
        return (y @ w).relu() + y

    assert ops_of(check(residual, reals(6, 6), reals(6, 6))) == [["mul", "add"], ["relu", "add"]]


def test_a_region_may_have_no_tensor_argument():
    log = check(lambda x: x @ (torch.arange(40.0) * 2 + 1), reals(2, 40))
    assert ops_of(log) == [["mul", "add"]]


def test_the_log_says_what_is_left_and_why():
    def mixed(x, wave):
        return x.cumprod(0).neg(), wave * 2 + 1, (x * 2 + 1).double().erf()

    assert str(
        check(mixed, reals(128, 128), torch.ones(3, dtype=torch.complex64))
    ).splitlines() == [
        "forward graph",
        "  fused: mul, add, _to_copy",
        "  left to PyTorch, since detfuse has no lowering for it: cumprod",
        "  left to PyTorch, since there is nothing to fuse it with: neg",
        "  left to PyTorch, since torch.complex64 is not supported: mul, add",
        "  left to PyTorch, since PyTorch's kernel is faster: erf",
    ]


def test_integers_become_reals_of_the_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        check(lambda n: (n + 1) / 3 * 2 - 1, torch.tensor([2**40]), rtol=0, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_detfuse_ops_pass_through_between_regions():
    def pool(x, boxes):
        return df.ops.roi_align(x.relu() * 2, boxes, 2).sigmoid() + 1

    log = check(pool, reals(1, 2, 6, 6, grad=True), torch.tensor([[0.0, 1, 1, 4, 5]]))
    assert ops_of(log)[:2] == [["relu", "mul", "le"], ["sigmoid", "add"]]
    assert [op.partition(".")[0] for op in left_ops(log)] == ["detfuse", "detfuse"]


def test_half_types_follow_autocast():
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.ReLU(), nn.Linear(4, 2))
    with torch.autocast("cpu"):
        check(model, reals(3, 4), leaves=list(model.parameters()), rtol=0.05, atol=0.05)


def test_a_bad_index_raises_and_the_next_call_works():
    compiled, _ = compile_logged(lambda x, i: x[i])
    with pytest.raises(df.BoundsError, match=r"index\[1\] is 3"):
        compiled(torch.arange(3.0), torch.tensor([0, 3]))
    assert compiled(torch.arange(3.0), torch.tensor([-1, 1])).tolist() == [2, 1]


def test_a_region_that_cannot_be_traced_falls_back(caplog):
    def wraps(x):
        return torch.full_like(x, -1) + x * 2

    compiled, log = compile_logged(wraps)
    for _ in range(2):
        assert_agree(compiled, wraps, torch.tensor([1, 200], dtype=torch.uint8))
    assert "does not fit in uint8" in regions(log)[0].fallback
    assert caplog.text.count("falls back to PyTorch") == 1


def test_a_pairwise_table_is_recomputed_rather_than_saved():
    def closeness(a, b):
        offsets = a[:, None] - b
        near = (-offsets.square().sum(2)).exp()
        weights = a @ a[0]
        return (near * weights[:, None] * offsets[..., 0]).tanh().sum(1)

    a, b = reals(300, 2, grad=True), reals(200, 2, grad=True)
    compiled, _ = compile_logged(closeness)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        compiled(a, b)
    assert sum(x.numel() for x in saved) <= 4 * (a.numel() + b.numel())
    assert_agree(compiled, closeness, a, b, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "score",
    [lambda a, b: a.erf(), lambda a, b: (a[:, None] * b).sum(2).abs()],
    ids=["by another kernel", "in another order"],
)
def test_the_gradient_of_a_maximum_finds_values_that_would_round_otherwise_if_recomputed(score):
    check(lambda a, b: score(a, b).amax(1) * 2, reals(60, 40, grad=True), reals(30, 40))


def test_a_long_graph_is_cut_into_regions_of_bounded_size():
    module = make_fx(lambda x: x + 1, tracing_mode="fake")(reals(3))
    _, step, output = module.graph.nodes
    with module.graph.inserting_before(output):
        for _ in range(10 * MAX_REGION_NODES - 1):
            output.args = (module.graph.node_copy(step, lambda _: output.args[0]),)
    steps = Partition(module.graph).steps
    assert [len(s) for s in steps if isinstance(s, list)] == [MAX_REGION_NODES] * 10


def test_a_number_on_the_host_joins_a_cuda_region_but_other_host_tensors_do_not():
    def scale(x, factor, host):
        return x * factor + 1, torch.ops.aten._to_copy(host * 2 + 1, device=x.device)

    with FakeTensorMode():
        arguments = torch.empty(4, device="cuda"), torch.empty(()), torch.empty(4)
        module = make_fx(scale)(*arguments)
    log = FusionLog()
    rewrite("forward", log, module, arguments)
    assert ops_of(log) == [["mul", "add"], ["mul", "add"]]
    assert log.graphs[0].left == [("_to_copy", "it moves data between devices")]
