"""Pooling, products, losses, norms and the other composed ops, against PyTorch.

A case is an expression, in which each name is an op or one of the case's tensors.
"""

import base64
import inspect
import json
import math
import zlib

import pytest
import torch
import torch.nn.functional as F

import detfuse as df
from saved_graphs import FOLDER
from support.gradient_oracle import check_gradients
from support.oracle import assert_matches, check, put, randint, randn

PYTORCH = vars(torch.linalg) | vars(torch) | vars(F)


def body_of(cases, tensors):
    """A body for `check`, with a result for each line of `cases`."""

    def body(xp, *arguments):
        names = (vars(df) if xp is df else PYTORCH) | dict(zip(tensors, arguments, strict=True))
        names["inf"] = math.inf
        return {line.strip(): eval(line.strip(), names) for line in cases.strip().splitlines()}

    return body


def check_values(device, cases, tolerance=None, **tensors):
    check(device, body_of(cases, tensors), *tensors.values(), tolerance=tolerance)


def check_both(device, cases, **tensors):
    check_values(device, cases, 2e-5, **tensors)
    check_gradients(device, body_of(cases, tensors), *tensors.values())


def with_ties(*shape):
    return randint(-2, 3, *shape).float()


def test_pooling_with_ties():
    cases = """
        max_pool1d(x[0], 3, 2, 1, ceil_mode=True)
        max_pool2d(x, (3, 2), (2, 1), (1, 0), (1, 2), True)
        max_pool3d(x, 2)
        avg_pool1d(x[0], 4, 3, 2, True, False)
        avg_pool2d(x, 3, 2, 1, True)
        avg_pool3d(x, 2, divisor_override=3)
        adaptive_max_pool1d(x[0], 11)
        adaptive_max_pool2d(x, (3, None))
        adaptive_max_pool3d(x, 2)
        adaptive_avg_pool1d(x[0], 3)
        adaptive_avg_pool2d(x, 1)
        adaptive_avg_pool3d(x, (2, None, 5))
        interpolate(x, scale_factor=0.6, mode="area")
    """
    check_both("cpu", cases, x=with_ties(2, 3, 7, 8))


def test_a_maximum_is_the_first_of_equals_or_the_last_nan(device):
    x = with_ties(2, 6, 7)
    x[0, 1, 1:3] = x[0, 2, 0] = math.nan
    x[1, :3] = -math.inf
    check_values(device, "max_pool2d(x, 3, 2, 1, return_indices=True)", x=x)
    check_values("cpu", "adaptive_max_pool2d(x, (4, 3), True)", x=x)


def test_products():
    cases = """
        matmul(a[:, None], b)
        matmul(v, b)
        matmul(a, v)
        mm(a[0], b[0]) + bmm(a, b[:2])
        mv(a[0], v) * dot(v, v)
        outer(v, v[1:])
        linear(a, b[0].T, b[1, 0])
        cross(a, a[:1].flip(1), 1)
        einsum("...ij,...jk", a, b[:1])
        einsum("bij, cjk, j, cjl -> lb", [a, b, v, b])
        einsum("iij->ji", b[:, :3])
        einsum("bA...", a)
    """
    check_both("cpu", cases, a=randn(2, 3, 4), b=randn(3, 4, 5, seed=1), v=randn(4, seed=2))
    integers = "matmul(n, n.T), matmul(n.byte(), n.T.byte()), einsum('ij,ij', n, n)"
    check_values("cpu", integers, n=randint(0, 99, 3, 4))


def test_einsum_takes_no_outer_product_that_it_can_avoid():
    """In the order given, the first two operands would make 10^12 products."""
    a, v = randn(1000, 1000) / 30, randn(1000)
    result = df.einsum("ij,kl,jk,l->i", a, a, a, v)
    assert_matches(result, a @ (a @ (a @ v)), 1e-4)


def test_class_losses():
    cases = """
        cross_entropy(x, t)
        cross_entropy(x, t, w.detach(), reduction="none", label_smoothing=0.2)
        cross_entropy(x[0, :, 0], t[0, 0], ignore_index=7)
        cross_entropy(x, x.flip(0).softmax(1), w.detach(), label_smoothing=0.1)
        nll_loss(x, t, w.detach())
        nll_loss(x[..., 0], t[:, 0], ignore_index=1, reduction="sum")
    """
    target = randint(0, 4, 3, 5)
    target[1, 2:] = -100
    check_both("cpu", cases, x=randn(3, 4, 5), t=target, w=randn(4).abs())


def test_another_class_may_be_impossible_and_all_targets_ignored():
    x = torch.tensor([[0.5, -math.inf, 1.0]])
    check_both("cpu", "cross_entropy(x, t)\ncross_entropy(x, t - 100)", x=x, t=torch.tensor([0]))


def test_losses_of_pairs_at_their_kinks():
    cases = """
        l1_loss(x, y, reduction="none")
        mse_loss(x, y)
        smooth_l1_loss(x, y, reduction="none")
        smooth_l1_loss(x, y, beta=0.0)
        huber_loss(x, y, "sum", 2.0)
        kl_div(x, y.softmax(1), reduction="batchmean")
        kl_div(x, y, reduction="none", log_target=True)
        binary_cross_entropy(x.sigmoid(), y.sigmoid(), y[0].detach())
        binary_cross_entropy_with_logits(x * 40, y.sigmoid(), pos_weight=y[0].detach().abs())
    """
    check_both("cpu", cases, x=with_ties(4, 6), y=with_ties(6, 4).T)
    limits = torch.tensor([0.0, 1.0, 0.5])
    certain = "binary_cross_entropy(p, q.detach(), reduction='none')"
    check_both("cpu", certain, p=limits.repeat(3), q=limits.repeat_interleave(3))


def test_a_confident_negative_keeps_its_small_gradient():
    x = torch.tensor([-30.0, -15.0], requires_grad=True)
    df.binary_cross_entropy_with_logits(x, torch.zeros(2), reduction="sum").backward()
    torch.testing.assert_close(x.grad, x.detach().sigmoid(), atol=0, rtol=1e-5)


def test_statistics_with_zeros_and_equal_elements():
    cases = """
        prod(x, 1)
        prod(x[3:])
        var(x, 0, False, True)
        std(x, 1)
        var_mean(x, correction=2)[0] + var_mean(x, False)[1]
        logsumexp(x * 100, 1)
        aminmax(x[3:], dim=1).max + norm(x[3:], dim=1)
        stack([vector_norm(x, p, 1) for p in (1, 2, 3, 0.5, inf, -inf)])
        stack([cdist(x, x[2:], p) for p in (1, 2, 3, inf)])
        normalize(x[1:], 1)
        cosine_similarity(x[1:], x[4:])
    """
    x = torch.tensor([[0, 0, 0], [0, 0, 3], [0, 2, -2], [0.1, 0.1, 0.1], [1.5, -2, 4]])
    check_both("cpu", cases, x=x)
    check_values("cpu", "count_nonzero(x, 1), prod(x.int(), 0, True), norm(x, 0)", x=x)


def test_prod_has_a_second_derivative_at_zeros():
    x = torch.tensor([[0.0, 0, 3], [0, 2, -2], [1.5, -2, 4]], requires_grad=True)

    def second(prod):
        (first,) = torch.autograd.grad(prod(x, 1).sum(), x, create_graph=True)
        return torch.autograd.grad(first, x, randn(3, 3))

    assert_matches(second(df.prod), second(lambda x, _: x[:, 0] * x[:, 1] * x[:, 2]))


def test_norm_layers():
    cases = """
        layer_norm(x, (4, 5), x[0], x[1])
        group_norm(x, 2, w, w.flip(0))
        batch_norm(x, w.detach(), w.detach().abs(), w)
        batch_norm(x, None, None, None, w, True)
    """
    check_both("cpu", cases, x=randn(3, 4, 5), w=randn(4, seed=1))


ELEMENTWISE = """
    stack([f(x) for f in (silu, gelu, softplus, leaky_relu, elu, mish, logsigmoid, hardsigmoid)])
    stack([gelu(x, approximate="tanh"), softplus(x, 2, 3), hardtanh(x), relu6(x)])
    stack([exp2(x / 10), frac(x), deg2rad(x), rad2deg(x / 100), log10(x * x + 1)])
    hardswish(x + 0.25)
    stack([asin(x / 100), acos(x / 100), logit(x / 4, 0.1), round(x / 7, decimals=1) + x])
    stack([hypot(x, y), copysign(x, y), lerp(x, y, 0.75), add(x, y, alpha=0.5), sub(x, y, alpha=3)])
    addcmul(x, x, y, value=2) + addcdiv(x, x, y, value=0.5)
"""
KINKS = torch.tensor([0, 1, -1, 3, -3, 6, 0.3, -0.7, 25, -25, 99, -99])


def test_elementwise_ops_at_their_kinks():
    check_both("cpu", ELEMENTWISE, x=KINKS, y=randn(12))


def test_elementwise_ops_at_the_ends_of_the_range():
    x = torch.tensor([math.nan, math.inf, -math.inf, 1e30, 1e-30, -0.0, 1, -1])
    cases = """
        nan_to_num(x), nan_to_num(x.half(), 2, 3), nan_to_num(x.double(), neginf=4)
        hypot(x[:, None], x), hypot(x.double() ** 9, x.double() ** 9), copysign(x[6:7], x[1:])
        softplus(x), logsigmoid(x), logit(x), asin(x), acos(x), log10(x), logsumexp(x[2:3], 0)
    """
    check_values("cpu", cases, x=x)
    powers = torch.tensor([float(10**n) for n in range(11)], dtype=torch.float64)
    assert df.log10(powers).tolist() == df.log10(powers.float()).tolist() == list(range(11))


def test_rearranging():
    cases = """
        roll(x, (1, -7), (0, 2)) + roll(x, 5)
        tril(x, -1) + triu(x, 2)
        diff(x, 2, 1, x[:, :1])
        repeat_interleave(x, 2, 1)
        pixel_shuffle(x, 2)
        embedding(i[None], x[0], -1)
        index_fill(x, 2, i - 3, 1.5)
        index_copy(x, 2, i[:2], x[..., :2] * 2)
        affine_grid(x[:, :2, :3], (4, 1, 2, 5), False)
        affine_grid(x[:, :, :4], (4, 1, 2, 3, 2), True)
    """
    check_both("cpu", cases, x=randn(4, 3, 5), i=torch.tensor([2, 0, 2]))


def test_searches_and_classes(device):
    cases = """
        searchsorted(rows, x, right=True)
        bucketize(x, rows[0], out_int32=True)
        one_hot(i, 6)
        one_hot(i)
    """
    rows = torch.tensor([[-1, 0, 0, 2, math.inf], [-2, 1, 1, math.nan, math.nan]])
    x = torch.cat([with_ties(2, 9), rows], 1)
    check_values(device, cases, rows=rows, x=x, i=randint(0, 4, 2, 3))


def test_pytorchs_other_spellings():
    cases = """
        max(x, other=x.T), min(x, other=x.T), any(x > 0, ()), all(x, [], True)
        softmax(x.half(), 1, dtype=x.dtype), log_softmax(x.int(), 0, dtype=x.dtype)
        add(x.half(), x.abs().byte() * 99, alpha=2.5), add(x > 0, x < 0, alpha=False)
        searchsorted(x[0], 1, side="right", sorter=x[0].argsort())
    """
    check_values("cpu", cases, x=with_ties(3, 3))


def test_empty_and_0d_input():
    cases = """
        prod(x, 0), logsumexp(x, 0), matmul(x.T, x), cdist(x.T, x.T), roll(x, 1, 0), diff(x, 1, 0)
        cross_entropy(x, i), mse_loss(x, x), one_hot(i, 3), avg_pool1d(x[:, None], 2)
        prod(s, 0), std(s, correction=0), norm(s), roll(s, 1), einsum(",", s, s), one_hot(s.long())
    """
    check_values("cpu", cases, x=randn(0, 3), i=randint(0, 3, 0), s=torch.tensor(2.5))


def test_a_few_of_each_family_on_cuda(cuda):
    cases = """
        max_pool2d(x, 3, 2, 1) + adaptive_avg_pool2d(x, (2, 3))
        gelu(matmul(x[0], x[1].T)) + cdist(x[0], x[1])
        cross_entropy(x[0], t, reduction="none") + prod(x[1], 1)
    """
    check_both(cuda, cases, x=with_ties(2, 4, 5), t=randint(0, 5, 4))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_are_rounded_once(dtype):
    cases = """
        matmul(x, x.T), avg_pool1d(x, 7), std(x, 1), layer_norm(x, [40]), cdist(x, x), mish(x)
        cross_entropy(x, x.argmin(1)), mse_loss(x, x.flip(0)), prod(x[:, :5], 1)
    """
    body = body_of(cases, ["x"])
    fused, x = df.fuse(lambda x: body(df, x)), randn(3, 40, dtype=dtype)
    expected = {case: [y.to(dtype) for y in wide] for case, wide in fused(x.float()).items()}
    assert_matches({case: list(results) for case, results in fused(x).items()}, expected, 0)


def test_sizes_stay_free_and_may_come_from_data():
    cases = """
        max_pool1d(x, 3, 2, 1), avg_pool1d(x, x.shape[1]), matmul(x, x.T), var(x, 1), roll(x, 2, 1)
        cdist(x[x[:, 0] > 0], x), one_hot(x.argmax(1), x.shape[1]), prod(x[x[:, 0] > 0], 0)
        cross_entropy(x[x[:, 0] > 0], x[x[:, 0] > 0].argmin(1), reduction="sum")
    """
    # An eval inside the function would trace it at each call.
    body = f"lambda x: [{', '.join(cases.strip().splitlines())}]"
    fused, eager = df.fuse(eval(body, dict(vars(df)))), eval(body, dict(PYTORCH))
    for x in (randn(5, 6), randn(9, 3), -randn(2, 4).abs()):
        assert_matches(fused(x), eager(x), 1e-5)
    assert fused.trace_count == 1


def test_classes_that_are_known_to_be_in_range_are_not_checked():
    def body(x):
        return df.one_hot(x.argmax(1), x.shape[1]), df.cross_entropy(x, x.argmin(1))

    assert "no run-time bounds check" in str(df.explain(body, randn(3, 4)))


def test_bad_data_raises(device):
    x, classes = put(device, (randn(2, 3), torch.tensor([1, 3])))
    with pytest.raises(df.BoundsError, match=r"one_hot: input\[1\] is 3, but .* has 3 classes"):
        df.one_hot(classes, 3)
    with pytest.raises(df.BoundsError, match=r"nll_loss: target\[1\] is 3, but input has 3"):
        df.nll_loss(x, classes)
    with pytest.raises(df.BoundsError, match=r"input\[0, 0\] is 1.54.*\(valid: 0..1\)"):
        df.binary_cross_entropy(x, x)


REFUSED = {
    "mse_loss(x, x, size_average=False)": df.ArgumentError,
    "l1_loss(x, x, reduction='max')": df.ArgumentError,
    "batch_norm(x, x[0], x[0], training=True)": df.ArgumentError,
    "embedding(x.long(), x, max_norm=1.0)": df.ArgumentError,
    "norm(x, 'nuc')": df.ArgumentError,
    "repeat_interleave(x, x[0].long(), 1)": df.ArgumentError,
    "einsum('ij->k', x)": df.ArgumentError,
    "einsum('i', x)": df.ShapeError,
    "matmul(x, x)": df.ShapeError,
    "matmul(x[:, :1], x)": df.ShapeError,
    "max_pool1d(x, 4)": df.ShapeError,
    "max_pool1d(x, 2, padding=2)": df.ShapeError,
    "group_norm(x, 2)": df.ShapeError,
    "matmul(x, x.T.double())": df.DTypeError,
    "add(x.int(), 1, alpha=0.5)": df.DTypeError,
    "silu(x.int())": df.DTypeError,
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_wrong_or_not_implemented_is_refused(case):
    body = body_of(case, ["x"])
    with pytest.raises(REFUSED[case]):
        df.fuse(lambda x: body(df, x))(randn(2, 3))


def test_signatures_are_those_of_torch_nn_functional():
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(p.name, p.default) for p in found if p.name not in ("inplace", "out")]

    names = [name for name in vars(F) if isinstance(getattr(df, name, None), df.Fused)]
    names = [name for name in names if inspect.isfunction(getattr(F, name))]
    assert {"cross_entropy", "layer_norm", "max_pool2d"} <= set(names)
    for name in set(names) - {"softmax", "log_softmax"}:  # These two always need their axis.
        theirs = parameters(getattr(F, f"{name}_with_indices", getattr(F, name)))
        # Older versions of PyTorch lack the weights of some losses.
        assert parameters(getattr(df, name))[: len(theirs)] == theirs, name


def test_every_op_of_the_table_is_in_a_saved_record():
    records = json.loads((FOLDER / "records.json").read_text()).values()
    text = b"".join(zlib.decompress(base64.b64decode(r[0].split(":")[2])) for r in records)
    assert [name for name in df._core.op_names() if f'"apply","{name}"'.encode() not in text] == []
