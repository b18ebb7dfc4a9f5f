"""Fused functions in which PyTorch runs some of the ops."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision

import detfuse as df
from support.eager import X, agrees, leaf
from support.oracle import assert_matches, distinct, put, randn
from support.random_functions.props import Doubled


def block(x, weight):
    y = x.relu() * 2
    z = F.conv2d(y, weight, padding=1)
    return (z.sigmoid() + y).flatten(1)[:, : z.shape[-1]]


def test_fused_parts_surround_a_convolution_at_any_size():
    weight, fused = leaf(randn(3, 3, 3, 3)), df.fuse(block)
    for size in (5, 8, 11):
        agrees(block, leaf(randn(2, 3, size, size + 1)), weight, fused=fused, tolerance=1e-4)
    assert fused.trace_count == 1


def test_the_plan_shows_what_pytorch_runs():
    plan = df.explain(block, randn(1, 3, 5, 5), randn(3, 3, 3, 3), target="sm_90")
    (call,) = plan.library_calls
    line = block.__code__.co_firstlineno + 2
    assert (call.op, call.position, len(plan.kernels), call.lines[0].line) == ("conv2d", 1, 2, line)
    words = f"PyTorch runs conv2d (test_library_calls.py:{line}), since detfuse has no lowering"
    assert all(words in text for text in (str(plan), plan.to_html(), plan.to_dot()))
    names = [buffer.name for buffer in plan.buffers]
    assert len(set(names)) == len(names)


def test_other_arrays_go_to_pytorch_and_back(device):
    def f(x):
        return torch.linalg.inv(x + 4 * torch.eye(3, dtype=x.dtype, device=x.device)) * 2

    x = randn(3, 3)
    assert_matches(df.fuse(f)(put(device, x)), f(x))
    assert type(df.fuse(f)(x.numpy())) is np.ndarray


def test_small_products_fuse_and_large_ones_do_not():
    def f(a, b):
        return a @ b, torch.einsum("ik,kj->ji", a, b), F.linear(a, b.t())

    fused = df.fuse(f)
    for (n, k, m), calls in (((50, 3, 40), 0), ((50, 70, 1), 0), ((50, 70, 40), 3)):
        arguments = randn(n, k), randn(k, m, seed=1)
        agrees(f, *arguments, fused=fused, tolerance=1e-4)
        assert len(fused.explain(*arguments).library_calls) == calls


def test_a_large_product_s_operand_is_stored_once():
    def f(x, weight):
        return (weight @ x.exp().view(40, -1)).relu()

    x, weight = randn(8, 5, 50), randn(30, 40)
    assert [kernel.output_bytes for kernel in df.explain(f, x, weight).kernels] == [8000, 6000]
    agrees(f, leaf(x), leaf(weight), tolerance=1e-4)


def test_sizes_from_data_cross_a_library_call():
    def f(x, labels):
        kept = x[x[:, 0] > 0]
        counts = torch.bincount(labels)
        return (
            kept.cumprod(0) + kept,
            torch.ones(kept.shape[0]),
            counts * 2,
            x.repeat_interleave(labels, 0),
        )

    fused = df.fuse(f)
    for seed, labels in enumerate(([0, 2, 1, 2], [5, 0, 0, 1], [0, 0, 0, 0])):
        agrees(f, randn(4, 2, seed=seed), torch.tensor(labels), fused=fused)
    assert fused.trace_count == 1


def test_a_branch_on_the_size_of_pytorch_s_result_is_guarded():
    def f(x):
        y = F.conv1d(x[None, None], torch.rand(1, 1, 3))[0, 0]
        return y * 2 if y.shape[0] > 4 else y.sum()

    fused = df.fuse(f)
    for size in (8, 9, 5, 8, 4, 5):
        results = [torch.manual_seed(size) and call(randn(size)) for call in (fused, f)]
        assert_matches(*results)
    assert fused.trace_count == 2


def test_results_are_new_and_row_major():
    x = randn(3, 3)
    inverse, again, diagonal = df.fuse(lambda x: (y := torch.linalg.inv(x), y, x.diagonal()))(x)
    assert inverse.is_contiguous()
    assert len({t.untyped_storage().data_ptr() for t in (x, inverse, again, diagonal)}) == 4


def test_a_bad_index_raises_in_any_part():
    f = df.fuse(lambda x, i: (x.cumprod(0)[i], x.cummax(0).values)[1])
    with pytest.raises(df.BoundsError):
        f(X, torch.tensor([4]))


def test_grad_does_not_take_a_library_call_for_a_constant():
    with pytest.raises(df.GradientError, match="cumprod"):
        df.fuse(lambda x: df.grad(x.cumprod(0).sum(), x))(X)

    def f(x):
        y = x.exp()
        return y.cumprod(0), df.grad((y * y).sum(), x)[0]

    assert_matches(df.fuse(f)(X), (X.exp().cumprod(0), 2 * (2 * X).exp()))


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x.as_strided((2,), (2,)), lambda x: x.data_ptr(), lambda x: x.sum().backward(),
        lambda x: x.register_hook(print), lambda x: x.grad,
        lambda x: x.view(2, 2).diagonal().zero_(), lambda x: NORM(x.view(2, 2)),
    ],
)  # fmt: skip
def test_what_needs_the_real_tensor_is_refused(use):
    with pytest.raises(df.ArgumentError, match=r"test_library_calls\.py, line"):
        df.fuse(use)(X)


NORM = torch.nn.BatchNorm1d(2)


def test_a_padded_call_cannot_wait_for_pytorch():
    with pytest.raises(df.ArgumentError, match="cannot be padded"):
        df.fuse(lambda x: x.cumprod(0), padded=True)(X)


def test_torchvision_s_ops_are_fused():
    ops = torchvision.ops

    def f(maps, boxes, scores):
        boxes = ops.clip_boxes_to_image(ops.box_convert(boxes, "xywh", "xyxy"), maps.shape[2:])
        large = ops.remove_small_boxes(boxes, 1.0)
        boxes, scores = boxes[large], scores[large]
        kept = boxes[ops.batched_nms(boxes, scores, (scores > 0.5).long(), 0.3)]
        loss = ops.generalized_box_iou_loss(kept, kept.flip(0)) + ops.sigmoid_focal_loss(
            scores, scores, reduction="sum"
        )
        return (
            ops.roi_align(maps, [kept], 2),
            ops.RoIPool(2, 0.5)(maps, [kept]),
            ops.box_iou(kept, boxes),
            loss,
        )

    arguments = leaf(randn(1, 2, 12, 14)), distinct(20, 4) * 9, distinct(20)
    fused = agrees(f, *arguments, tolerance=1e-4)
    assert fused.explain(*arguments).library_calls == []


def test_a_whole_model_runs():
    model = torchvision.models.resnet.BasicBlock(4, 4).eval()
    fused = df.fuse(model)
    x = leaf(randn(1, 4, 6, 6))
    agrees(model, x, fused=fused, tolerance=1e-4)
    assert [call.op for call in fused.explain(x).library_calls] == ["conv2d"] * 2


@pytest.mark.parametrize("record", ["export", "compile"])
def test_pytorch_s_tracers_see_the_parts_and_the_calls(record):
    class Block(torch.nn.Module):
        def forward(self, x, weight):
            return fused(x, weight)

    fused, weight = df.fuse(block), randn(3, 3, 3, 3)
    example = randn(2, 3, 6, 7), weight
    if record == "export":
        free = {2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO}, None
        graph = torch.export.export(Block(), example, dynamic_shapes=free, strict=False).module()
    else:
        graph = torch.compile(Block(), backend="eager")
    for x in (example[0], randn(2, 3, 9, 5)):
        assert_matches(graph(x, weight), block(x, weight), 1e-4)


def draws_as_eager_mode(function, *argument_lists):
    fused = df.fuse(function)
    for arguments in argument_lists:
        results = []
        for f in (fused, function):
            torch.manual_seed(0)
            results.append(f(*arguments))
        assert_matches(*results, 1e-4)


@pytest.mark.parametrize(
    "draw", [torch.randn_like, F.dropout, lambda y: y[..., ::2].normal_(), lambda y: y.uniform_()]
)
def test_random_numbers_land_where_eager_modes_strides_put_them(draw):
    draws_as_eager_mode(lambda x: draw(x * 2), [randn(6, 8)], [randn(8, 6).t()])


def test_dropout_follows_the_format_of_a_convolution():
    def f(x, weight):
        return F.dropout(F.max_pool2d(F.conv2d(x * 2, weight).relu(), 2))

    x, weight = randn(2, 3, 6, 6), randn(4, 3, 1, 1)
    last = [t.to(memory_format=torch.channels_last) for t in (x, weight)]
    draws_as_eager_mode(f, [x, weight], [last[0], weight], [x, last[1]])


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_transformer_layer_trains_with_eager_modes_dropout(batch_first):
    layer = torch.nn.TransformerEncoderLayer(32, 2, 32, batch_first=batch_first)
    draws_as_eager_mode(lambda x: layer(x), [randn(5, 3, 32)])


def test_a_draw_raises_if_the_strides_are_not_known():
    with pytest.raises(df.ArgumentError, match=r"Call contiguous\(\)"):
        df.fuse(lambda x: F.dropout(x.t().sort().values))(randn(3, 4))
    draws_as_eager_mode(lambda x: F.dropout(x.t().sort().values.contiguous()), [randn(3, 4)])


def test_a_write_through_a_reshape_reaches_pytorchs_result():
    def f(x, weight):
        y = F.conv2d(x, weight)
        y.flatten(1)[:, 0] = 7
        return y

    x, weight = randn(2, 3, 4, 4), randn(2, 3, 3, 3)
    fused = agrees(f, x, weight, tolerance=1e-4)
    agrees(f, x.to(memory_format=torch.channels_last), weight, fused=fused, tolerance=1e-4)


def test_a_rank_that_data_changes_raises_though_only_python_used_it():
    def f(x):
        return x * x[x > 0.7].squeeze().ndim

    agrees(f, X)
    with pytest.raises(df.ShapeError, match="rank of its result depends on data"):
        df.fuse(lambda x: x * torch.ops.aten.squeeze(x[x > 0.7]).ndim)(X)


@pytest.mark.parametrize("op", [lambda x, weight: x.cumprod(0), lambda x, weight: weight * 2])
def test_gradients_cannot_be_turned_on_for_pytorchs_ops_or_for_parameters(op):
    weight = leaf(X)

    def f(x):
        with torch.enable_grad():
            return op(x, weight)

    with torch.no_grad(), pytest.raises(df.GradientError, match="cannot turn them on"):
        df.fuse(f)(leaf(X))


def test_a_function_that_writes_its_argument_keeps_its_gradient():
    agrees(lambda x: Doubled.apply(x + 1), leaf(X))


def test_a_generator_is_seeded_from_an_argument():
    def f(x, seed):
        return x.cumprod(0) + torch.rand(x.shape, generator=torch.Generator().manual_seed(seed))

    agrees(f, X, 2, fused=agrees(f, X, 1))


@pytest.mark.parametrize("inplace", [False, True])
def test_a_trace_in_which_dropout_had_nothing_to_do_does_not_serve_other_calls(inplace):
    draws_as_eager_mode(lambda x: F.dropout(x + 1, inplace=inplace), [X[:0]], [X], [X[:0]])


def test_a_call_that_returned_its_argument_is_made_for_other_sizes_and_numbers():
    def f(x, y):
        return x.sum_to_size(y.shape) * 1

    x = randn(2, 3)
    agrees(f, x, x[:1], fused=agrees(f, x, x))
    draws_as_eager_mode(lambda x, p: F.alpha_dropout(x, p, True), [X, 0.0], [X, 0.5])


def test_a_call_has_the_default_dtype_of_its_line():
    def f(x):
        torch.set_default_dtype(torch.float64)
        try:
            return torch.rand(3), torch.lgamma(x.long() + 3)
        finally:
            torch.set_default_dtype(torch.float32)

    draws_as_eager_mode(f, [X])
    assert torch.get_default_dtype() == torch.float32


def test_the_default_device_is_followed():
    fused = df.fuse(lambda x: (x + 1, torch.zeros(3).device.type))
    assert fused(X)[1] == "cpu"
    with torch.device("meta"):
        assert fused(X)[1] == "meta"


def test_a_size_from_data_is_not_taken_for_its_upper_limit():
    def f(x):
        return x * float(len(torch.linalg.svdvals(x[x > 0.5][:, None].expand(-1, 4))))

    assert_matches(df.fuse(f)(X), f(X))
    with pytest.raises(df.ArgumentError, match="size that comes from data"):
        df.fuse(f, padded=True)(X)


def test_a_call_that_needs_one_value_of_a_size_from_data_says_so():
    with pytest.raises(df.ShapeError, match="must take any size that comes from data"):
        df.fuse(lambda x: F.conv1d(x[x > 0, None], torch.ones(1, 4, 1)))(X)


def test_to_may_leave_a_layout_as_it_is_so_a_draw_raises():
    with pytest.raises(df.ArgumentError, match=r"Call contiguous\(\)"):
        df.fuse(lambda x: F.dropout(x.t().to(memory_format=torch.contiguous_format)))(randn(3, 4))


def test_a_tensor_that_a_trace_made_in_inference_mode_stays_out_of_training():
    table = np.float32([1, 2, 3, 4])

    def f(x):
        return x * torch.from_numpy(table)

    with torch.inference_mode():
        fused = agrees(f, X)
    agrees(f, leaf(X), fused=fused)
