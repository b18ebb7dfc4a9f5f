"""ATen ops through `torch.compile(backend="detfuse")`, against eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F

import detfuse as df
from support.compiled import assert_agree, check, compile_logged, left_ops, reals, regions


def pointwise(x, y):
    z = torch.add(x, y, alpha=2) - torch.sub(y, x, alpha=0.5) + (1 - x) / (y.abs() + 1)
    z = z + x.square() + (x.abs() + 1).pow(-0.5) + (y.abs() + 1).log10() + x.sigmoid() * y.tanh()
    z = z + torch.where(x > y, x.exp(), y.cos()) + x.clamp(-0.5, 0.5) + torch.maximum(x, y)
    return z + x.masked_fill(y < 0, 3) + x.remainder(0.7) + torch.lerp(x, y, 0.3) + x.floor()


def activations(x, y):
    z = F.silu(x) + F.hardswish(x) + F.leaky_relu(y, 0.1) + F.relu6(x * 4) + F.hardsigmoid(y)
    return z + F.prelu(x, y[0, :1]) + torch.nan_to_num(x) + F.glu(torch.cat([x, x], 1), 1)


def smooth_activations(x, y):
    z = F.gelu(x) + F.elu(y) + F.softplus(x * 9) + F.mish(x) + F.logsigmoid(y)
    return z + F.binary_cross_entropy_with_logits(x, y.sigmoid().expand(4, 6), reduction="none")


def reductions(x, y):
    z = x * y
    values, indices = z.max(1)
    parts = z.sum(0).mean(), z.amin((0, 1)), z.var(1), z.std(0, correction=0), z.logsumexp(1)
    return values, indices, z.argmin(), (z > 0).any(1), (z > 0).all(), z.norm(dim=1), *parts


def ordering(x, y):
    z = (x + y) * 2
    return z.softmax(1) * y, z.log_softmax(0) + x, z.cumsum(1) - 1, z.sort(0)[0] + 1, z.topk(2)[0]


def rearranging(x, y):
    a, b = (x * 2).split([2, 4], 1)
    z = torch.stack([b[:, ::2], a.flip(0)], 2).permute(2, 0, 1).reshape(2, -1)
    padded = F.pad(x * y, (1, -2), value=3.0) + F.pad(x.detach(), (1, -2), mode="reflect")
    return z.repeat(2, 1) + 1, padded, (x + 1).roll(2, 1).tril(), torch.cat([x.new_zeros(0), x]) * 2


def writing(x, y):
    z = torch.zeros_like(x)
    z[:, 0::2] = x[:, 1::2] * 2
    z[1] = y[0]
    z[:, 3] += 1
    z[x > 1] = -1
    return z


def indexing(x, y):
    rows = (y[0].abs() * 7).long() % 4
    picked = x[rows] + x.index_select(0, rows) * x.gather(0, rows.expand(6, 6))
    summed = x.index_add(0, rows, picked).scatter_reduce(0, rows[None], y, "amax")
    return summed.index_put((rows,), picked, accumulate=True), F.embedding(rows.view(2, 3), x * 2)


def losses(x, y):
    labels = torch.arange(4) % 3 * 2
    box = F.smooth_l1_loss(x, y.expand(4, 6), beta=0.5) + F.mse_loss(x * 2, y.expand(4, 6))
    return box + F.cross_entropy(x, labels, ignore_index=2)


def normalising(x, y):
    z = F.layer_norm(x, (6,), y[0], y[0] * 2)
    return F.group_norm(z.view(2, 6, 2), 3, y[0], y[0])


@pytest.mark.parametrize(
    "function",
    [pointwise, activations, smooth_activations, reductions, ordering, rearranging, writing,
     indexing, losses, normalising],
)  # fmt: skip
def test_values_and_gradients_agree(function):
    log = check(function, reals(4, 6, grad=True), reals(1, 6, grad=True))
    assert left_ops(log, but="there is nothing to fuse it with") == []


def test_resampling_agrees():
    def resample(x, grid):
        large = F.interpolate(x * 2, size=(7, 9), mode="bilinear")
        sampled = F.grid_sample(x, grid.tanh(), align_corners=False)
        return large, sampled, F.interpolate(x + 1, scale_factor=2)

    assert left_ops(check(resample, reals(1, 2, 4, 5), reals(1, 3, 3, 2))) == []


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_resizing_stays_whole_in_both_passes(layout):
    def resize(x):
        doubled = F.interpolate(x, scale_factor=2.0)
        # Eager mode copies an axis whose size a factor leaves as it is.
        return doubled, F.interpolate(x, scale_factor=(1.05, 1.7), mode="bilinear")

    log = check(resize, reals(2, 3, 4, 5).to(memory_format=layout).requires_grad_(), dynamic=True)
    assert {op for region in regions(log) for op in region.ops} == {
        "interpolate", "interpolate_backward", "add"
    }  # fmt: skip


def test_pytorch_can_run_the_resizing_ops_of_a_region_that_falls_back(monkeypatch):
    def resize(x):
        return F.interpolate(x, (7, 3), mode="bicubic", antialias=True)

    monkeypatch.delattr(df._api, "interpolate")
    compiled, log = compile_logged(resize)
    assert_agree(compiled, resize, reals(2, 3, 4, 5, grad=True))
    assert [bool(region.fallback) for region in regions(log)] == [True, True]


def test_pools_agree_and_only_the_gradient_of_a_maximum_is_left():
    def pool(x):
        peaks, places = F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)
        means = F.avg_pool2d(x, (2, 3), padding=1, count_include_pad=False)
        return peaks, places, means, F.adaptive_avg_pool2d(x, (3, 2))

    log = check(pool, reals(2, 3, 8, 7, grad=True))
    assert left_ops(log) == ["max_pool2d_with_indices_backward"]


def test_an_average_pool_of_integers_is_left():
    log = check(lambda x: F.avg_pool2d(x, 2), torch.arange(32).view(2, 4, 4))
    assert log.graphs[0].left == [("avg_pool2d", "it averages integers")]


@pytest.mark.parametrize(("width", "left"), [(3, []), (9, ["addmm", "bmm"])])
def test_only_small_products_are_fused(width, left):
    def project(points, matrix):
        return F.linear(points * 2, matrix, matrix[0]) + (points[None] @ matrix[None])[0]

    log = check(project, reals(50, width), reals(width, width))
    assert left_ops(log, but="there is nothing to fuse it with") == left


def test_a_variance_keeps_its_digits_in_any_layout():
    def spreads(x):
        y = x.permute(0, 2, 3, 1)
        return x.var((0, 2, 3)), x.std((0, 1, 2), correction=2), *torch.var_mean(y), y.var(1, True)

    check(spreads, reals(3, 4, 5, 6) + 100, rtol=1e-4, atol=0)


def test_other_functions_are_reached_by_name():
    def maths(x, edges):
        y = torch.hypot(x, x.tanh().asin()).copysign(x.exp2() - 1) + x.tanh().acos()
        return y.prod(1), torch.searchsorted(edges, y), torch.bucketize(y, edges, right=True)

    assert left_ops(check(maths, reals(4, 3), torch.tensor([-1.0, 0, 2]))) == []


def test_types_are_promoted_as_in_eager():
    def mix(byte, word, half, real, truth):
        scalar = real.sum().double()
        return (
            (byte + 200) * 2, byte * word + 1, (word + 1) / 2, -word // 3, (half + word) * 2.5,
            half * real + 1, real * scalar + 1, (word + 1) * scalar, (truth | (byte > 3)).sum(),
            (truth + truth) * 1.5, torch.cat([byte, word * 2]), torch.where(truth, byte, 0.5) + 1,
            (word << 2) ^ 5, (word + 1).sqrt(), (word * 2).cumsum(0),
        )  # fmt: skip

    word = torch.tensor([0, 7, 100], dtype=torch.int32)
    log = check(mix, word.byte(), word, reals(3).half(), reals(3), word > 5)
    assert left_ops(log) == []


def test_a_0d_index_broadcasts_with_the_others():
    def pick(x, first, last):
        return torch.ops.aten.index(x, [None, first, None, last])

    assert left_ops(check(pick, reals(2, 3, 4, 5), torch.tensor(1), torch.tensor([4, 0]))) == []
