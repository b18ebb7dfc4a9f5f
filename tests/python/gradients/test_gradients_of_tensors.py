"""The gradients of the tensor functions, against PyTorch's autograd."""

import itertools
import math

import pytest
import torch

import detfuse as df
from support.gradient_oracle import at_bounds, check_gradients, gradients_of
from support.oracle import distinct, randint, randn

UNARY = """neg abs sign square relu floor ceil round trunc reciprocal sqrt rsqrt exp expm1 log log2
    log1p sin cos tan atan tanh sigmoid erf""".split()  # noqa: SIM905
BINARY = ["add", "sub", "mul", "div", "remainder", "fmod", "minimum", "maximum", "atan2", "pow"]
POWERS = [0, 1, 2, 3, 0.5, -0.5, -1, -2, 2.5]


def ties(*shape, seed=0):
    return randint(-2, 3, *shape, seed=seed).float()


def unary_functions(xp, x):
    return {name: getattr(xp, name)(x) for name in UNARY} | {f"x ** {p}": x**p for p in POWERS}


def test_unary_functions(device):
    x = torch.cat([distinct(20) * 3, -distinct(20) * 3])
    check_gradients(device, unary_functions, x, apart=True)


def test_unary_functions_at_zero_and_where_they_saturate():
    x = torch.tensor([0, 1, -1, 30, -30, 100, -100, 1e4, -1e4])
    check_gradients("cpu", unary_functions, x, tolerance=1e-4)


def test_sigmoid_keeps_its_relative_precision_in_both_tails():
    x = torch.tensor([-80, -20, 20, 80.0])
    [found] = gradients_of("cpu", df.sigmoid, x)
    assert found == pytest.approx([math.exp(-abs(value)) for value in x.tolist()], rel=1e-5, abs=0)


def test_binary_functions_broadcast(device):
    def body(xp, a, b):
        rounded = {mode: xp.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc")}
        others = {"where": xp.where(a > b, a, b), "fill": a.masked_fill(a > 1, b[0, 0, 0])}
        return {name: getattr(xp, name)(a, b) for name in BINARY} | rounded | others

    check_gradients(device, body, distinct(4, 5) * 3 + 0.1, randn(3, 1, 5) + 0.05, tolerance=1e-4)


def test_fma_and_casts():
    def body(xp, a, b, c):
        return {"fma": xp.fma(a, b, c), "casts": a.double() * b.half().float() + c.long()}

    def reference(a, b, c):
        return {"fma": a * b + c, "casts": a.double() * b.half().float() + c.long()}

    arguments = [randn(9, seed=seed) for seed in range(3)]
    check_gradients("cpu", body, *arguments, reference=reference, tolerance=1e-3)


def test_pow_and_atan2_at_zero():
    a, b = torch.cartesian_prod(*[torch.tensor([0.0, 1, 2, -1])] * 2).T
    check_gradients("cpu", lambda xp, a, b: {"pow": a**b, "atan2": xp.atan2(a, b)}, a, b)


def test_floor_divide_has_a_gradient_of_zero():
    a, b = torch.tensor([0.5, 7, math.inf, 1]), torch.tensor([2.0, 2, 2, 0])
    assert gradients_of("cpu", df.floor_divide, a, b) == [[0] * 4] * 2


@at_bounds
def test_ties_and_bounds(device):
    def body(xp, x, lo, hi):
        return {
            "maximum": xp.maximum(x, lo),
            "minimum": xp.minimum(x, hi),
            "itself": xp.maximum(x, x),
            "relu": x.relu(),
            "numbers": x.clamp(0, 1),
            "number below": x.clamp(min=0),
            "number above": x.clamp(max=1),
            "tensors": x.clamp(lo, hi),
            "tensor below": x.clamp(min=lo),
            "tensor above": x.clamp(max=hi),
        }

    values = torch.tensor([-1, 0, 0.5, 1, 2, math.inf, -math.inf, math.nan])
    bounds = torch.tensor([0.0, 1])
    cases = torch.cartesian_prod(values, bounds, bounds)
    # For NaN between inverted bounds, PyTorch hands out the gradient twice.
    cases = cases[~(cases[:, 0].isnan() & (cases[:, 1] > cases[:, 2]))]
    check_gradients(device, body, *cases.T, apart=True)


def test_views_and_joins(device):
    def body(xp, x):
        pieces = x.split([1, 3], 1)
        return {
            "permute": x.permute(2, 0, 1),
            "flip": x.transpose(0, 2).flip(0, 1),
            "reshape": x.reshape(6, -1, 2).flatten(0, 1),
            "expand": x[:, None, :1].expand(-1, 3, 2, -1).squeeze(),
            "repeat": x.repeat(2, 1, 3, 2),
            "slices": x[1:, ::3, -1],
            "narrow": x.narrow(2, 1, 3).select(0, 2),
            "meshgrid": xp.stack(xp.meshgrid(x[0, 0], x[1, :, 2], indexing="xy"), 1),
            "cat": xp.cat([pieces[1], x, pieces[0], x.chunk(2, 1)[1]], 1),
            "unbind": xp.stack(x.unbind(0)[::-1], 2),
            "linspace": xp.stack([x[0, 0, 0], x[1, 1, 1]]) * xp.linspace(0, 1, 2),
        }

    check_gradients(device, body, randn(3, 4, 5))


def test_a_list_argument_gets_a_gradient_for_each_item():
    items = [randn(rows, 3, seed=rows) for rows in (2, 0, 5)]
    check_gradients("cpu", lambda xp, items: xp.cat(items).square(), items)


def reductions(xp, x):
    return {
        "sum": x.sum((0, 2)),
        "total": x.sum(),
        "mean": x.mean(1, keepdim=True),
        "amax": x.amax((0, 2)),
        "amin": x.amin(1, keepdim=True),
        "largest": x.max(),
        "max": x.max(2).values,
        "min": x.min(0, keepdim=True).values,
        "softmax": x.softmax(1),
        "log_softmax": x.log_softmax(2),
        "cumsum": x.cumsum(1),
    }


def test_reductions_with_ties(device):
    check_gradients(device, reductions, ties(3, 4, 37))


def test_the_maximum_of_a_table_of_sums_finds_its_element():
    def by_table(a, b):
        table = (a[:, None] * b[None]).sum(2)
        return df.grad(table.amax(1), table)[0]

    def marks(a, b):
        table = (a[:, None] * b[None]).sum(2)
        return (table == table.amax(1, keepdim=True)).float()

    a, b = randn(20, 100), randn(30, 100, seed=1)
    expected = torch.nn.functional.one_hot((a @ b.T).argmax(1), 30).float()
    assert df.fuse(by_table)(a, b).equal(expected)
    assert df.fuse(marks)(a, b).equal(expected)


def test_softmax_of_masked_and_huge_logits():
    x = torch.tensor([[0, -math.inf, 1], [1e4, -1e4, 9999]])
    check_gradients("cpu", lambda xp, x: {"plain": x.softmax(1), "log": x.log_softmax(1)}, x)


def test_the_nans_share_the_gradient_of_a_maximum():
    assert gradients_of("cpu", df.amax, torch.tensor([1, math.nan, math.nan])) == [[0, 0.5, 0.5]]


def test_gathers_add_up_repeated_reads(device):
    def body(xp, x, index, rows):
        return {
            "gather": x.gather(1, index),
            # PyTorch gets an expanded index that is smaller wrong, unless it is copied.
            "expanded": x.gather(0, rows[:, None, None].expand(-1, 3, 6).clone()),
            "index_select": x.index_select(0, rows),
            "take_along_dim": x.take_along_dim(index[:1, :, :1], 1),
            "subscript": x[rows - 2, 1:, rows],
        }

    check_gradients(device, body, randn(4, 5, 6), randint(0, 5, 3, 9, 6), randint(0, 4, 11))


def test_the_gradient_of_a_gather_of_rows_sorts_rows_and_not_elements():
    def gradient(x, rows, weights):
        index = rows[:, None].expand(-1, 64)
        return df.grad([x.gather(0, index), x.take_along_dim(index, 0)], x, [weights, weights])

    weights = randn(2000, 64)
    plan = df.explain(gradient, randn(9, 64), randint(0, 9, 2000), weights, target="sm_90")
    assert plan.scratch_bytes < weights.nbytes / 2


def test_indices_out_of_range_send_the_gradient_where_the_value_came_from():
    x, index, fill = torch.zeros(3), torch.tensor([-1, 1, 7, 9]), torch.tensor(0.0)
    clamped = gradients_of("cpu", lambda x, i: x.gather(0, i, out_of_range="clamp"), x, index)
    assert clamped == [[1, 1, 2]]

    def filled(x, index, fill):
        return x.gather(0, index, out_of_range="fill", fill=fill)

    assert gradients_of("cpu", filled, x, index, fill) == [[0, 1, 0], 3]

    def dropped(x, index, src):
        put = x.scatter(0, index, src, out_of_range="drop")
        return put + x.scatter_reduce(0, index, src, "amax", out_of_range="drop")

    assert gradients_of("cpu", dropped, x, index, torch.ones(4)) == [[2, 0, 2], [0, 2, 0, 0]]


def masks_and_sorts(xp, x):
    rows = x[0, :, 0] > 0
    return {
        "mask": x[x > 0],
        "rows": x[1:, rows, ::2],
        "masked_select": x[:, :1].masked_select(x[0] > 0),
        "sort": x.sort(dim=1, descending=True, stable=True).values,
        "topk": x.topk(3, 2, largest=False).values,
    }


def test_masks_and_sorts(device):
    check_gradients(device, masks_and_sorts, distinct(3, 7, 5) - 0.5)


def test_a_sort_sends_the_gradient_of_equal_elements_by_their_order():
    check_gradients("cpu", lambda xp, x: x.sort(stable=True).values, ties(3, 20))
    assert gradients_of("cpu", df.unique, torch.tensor([2.0, 1, 2, 1])) == [[1, 1, 0, 0]]


def test_scatters_that_combine(device):
    def body(xp, x, index, src):
        cases = itertools.product(["sum", "mean", "amax", "amin"], [True, False])
        # PyTorch lets a value that it does not include dilute the shares: see the next test.
        results = {
            f"{how} {own}": (x if own else x + 0.5).scatter_reduce(
                0, index[:, None].expand(-1, 3), src, how, include_self=own
            )
            for how, own in (cases if device == "cpu" else [("mean", False), ("amax", True)])
        }
        return results | {"index_add": x.index_add(0, index, src, alpha=-2)}

    check_gradients(device, body, ties(6, 3), randint(0, 5, 14), ties(14, 3, seed=1))


def test_scatters_with_an_index_for_each_element():
    def body(xp, x, index, src):
        return {how: x.scatter_reduce(1, index, src, how) for how in ("sum", "mean", "amin")}

    check_gradients("cpu", body, ties(4, 5), randint(0, 5, 3, 8), ties(3, 8, seed=1))


def test_an_element_that_is_not_included_takes_no_share_of_a_maximum():
    def body(x, index, src):
        return x.scatter_reduce(0, index, src, "amax", include_self=False)

    found = gradients_of("cpu", body, torch.ones(2), torch.tensor([0, 0]), torch.ones(2))
    assert found == [[0, 1], [0.5, 0.5]]


def writes(xp, x, rows, src):
    keep = x[:, 0] > 0
    chosen = src[: x[keep].shape[0]]
    return {
        "scatter": x.scatter(0, rows[:, None].expand(-1, x.shape[1]), src[: rows.shape[0]]),
        "index_put": xp.index_put(x, (rows,), src[:1]),
        "accumulate": xp.index_put(x, (rows // 2,), src[: rows.shape[0]], True),
        "mask": xp.index_put(x, (keep,), chosen),
        "mask and row": xp.index_put(x, (keep,), src[0]),
        "mask accumulate": xp.index_put(x, (keep,), chosen, True),
    }


def test_scatters_that_overwrite(device):
    check_gradients(device, writes, randn(7, 3), torch.tensor([5, 0, 3]), randn(7, 3, seed=1))


def test_writes_to_slices():
    def reference(x, columns, src):
        first, second = x.clone(), x.clone()
        first[1::2, 1:3], second[::2, columns] = src, src[0]
        return {"slices": first, "mixed": second}

    def body(xp, x, columns, src):
        return {
            "slices": xp.index_put(x, (slice(1, None, 2), slice(1, 3)), src),
            "mixed": xp.index_put(x, (slice(None, None, 2), columns), src[0]),
        }

    arguments = randn(6, 4), torch.tensor([3, -4]), randn(3, 2)
    check_gradients("cpu", body, *arguments, reference=reference)


def test_of_several_writes_to_one_element_only_the_last_gets_the_gradient():
    def body(x, index, src):
        return x.scatter(0, index, src) + 10 * df.index_put(x, (index,), src)

    found = gradients_of("cpu", body, torch.zeros(3), torch.tensor([2, 0, 2]), torch.ones(3))
    assert found == [[0, 11, 0], [0, 11, 11]]


def test_pad_grows_and_crops(device):
    def body(xp, x, amounts):
        modes = ["constant", "reflect", "replicate", "circular"]
        return {mode: xp.pad(x, amounts, mode) for mode in modes}

    for amounts in [(2, 3, 1, 4), (0, 0, 0, 0), (-2, 3, 2, -1), (-1, -2, -3, 0), (6, 6, 5, 5)]:
        check_gradients(device, body, randn(2, 2, 6, 7), amounts)


RESIZES = [
    {"mode": "nearest"},
    {"mode": "bilinear"},
    {"mode": "bicubic", "antialias": True},
    {"mode": "nearest-exact"},
    {"mode": "bilinear", "align_corners": True},
    {"mode": "bilinear", "antialias": True},
    {"mode": "bicubic"},
    {"mode": "bicubic", "align_corners": True},
]


def test_interpolate_shrinks_and_enlarges(device):
    def body(xp, x, size):
        cases = RESIZES if device == "cpu" else RESIZES[:3]
        return {str(options): xp.interpolate(x, size, **options) for options in cases}

    for size in [(33, 47), (7, 20), (1, 3)]:
        check_gradients(device, body, randn(2, 2, 13, 20), size, tolerance=1e-4)


def test_interpolate_by_a_factor_and_in_other_ranks():
    def body(xp, x):
        return {
            "factor": xp.interpolate(x[0], scale_factor=(0.6, 1.7), mode="bilinear"),
            "doubled": xp.interpolate(x[0], scale_factor=2.0),
            "linear": xp.interpolate(x[0, 0], 13, mode="linear"),
            "trilinear": xp.interpolate(x, (3, 7, 4), mode="trilinear"),
        }

    check_gradients("cpu", body, randn(1, 2, 4, 5, 6))


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample_inside_outside_and_on_the_edge(mode):
    def body(xp, x, grid):
        cases = itertools.product(["zeros", "border", "reflection"], [False, True])
        return {str(case): xp.grid_sample(x, grid, mode, *case) for case in cases}

    grid = randn(2, 5, 7, 2, seed=1)
    grid[0, 0, :4] = torch.tensor([[-1, -1], [1, 1], [1, 0.3], [0.875, -0.875]])
    check_gradients("cpu", body, randn(2, 2, 8, 8), grid, tolerance=1e-4)


def test_grid_sample_in_two_and_three_dimensions(device):
    def body(xp, x, grid):
        return {
            "volume": xp.grid_sample(x, grid, align_corners=False),
            "image": xp.grid_sample(x[:, :, 0], grid[:, 0, ..., :2], "bilinear", "border", True),
        }

    check_gradients(device, body, randn(1, 2, 4, 5, 6), randn(1, 3, 3, 4, 3, seed=1) * 0.7)


def test_an_image_warped_by_a_flow_of_its_own_size():
    def body(xp, x):
        return xp.grid_sample(x[None], x.permute(1, 2, 0)[None], align_corners=False)

    check_gradients("cpu", body, randn(2, 3, 4) / 2)


def mixture(xp, x):
    """One op of each way in which a gradient is made."""
    image = x[None]
    return {
        "sigmoid": x.sigmoid(),
        "amax": x.amax(1),
        "softmax": x.softmax(2),
        "mask": x[x > 0],
        "sort": x.sort(dim=1, stable=True).values,
        "gather": x.index_select(1, xp.tensor([0, 1, 0])),
        "scatter": x.scatter_reduce(1, (x > 0).long(), x * 2, "amax"),
        "reflect": xp.pad(image, (1, 2, 0, 1), "reflect"),
        "nearest": xp.interpolate(image, (9, 4)),
    }


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_a_gradient_has_the_type_of_its_input(dtype):
    x = ties(2, 4, 5).to(dtype) / 2
    check_gradients("cpu", mixture, x, tolerance=8 * torch.finfo(dtype).eps)


def test_strided_inputs():
    check_gradients("cpu", mixture, randn(10, 4, 2).permute(2, 1, 0)[..., ::2])


def test_empty_inputs_and_empty_selections_give_zeros():
    check_gradients("cpu", masks_and_sorts, -distinct(3, 7, 5))
    check_gradients("cpu", writes, -distinct(7, 3), randint(0, 1, 0), randn(7, 3))

    def body(xp, x):
        return {"mean": x.mean(0) * 0, "amax": x.amax(1), "sort": x.sort().values, "mask": x[x > 0]}

    check_gradients("cpu", body, randn(0, 4))


@pytest.mark.parametrize(
    "body",
    [
        lambda x, i: x[x > 0],
        lambda x, i: x[:, x[0, :, 0] > 0],
        lambda x, i: x.masked_select(x > 0),
        lambda x, i: df.index_put(x, (x > 0,), x.flatten()[: x[x > 0].shape[0]]),
        lambda x, i: x.scatter(1, i, x * 2),
        lambda x, i: x.scatter_add(1, i, x),
        lambda x, i: x.repeat(2, 3, 4),
        lambda x, i: x.reshape(-1, 10)[::2].flip(0),
        lambda x, i: df.pad(x, (2, 1, 1, 3), "reflect"),
        lambda x, i: df.pad(x, (2, 1, 1, 3), "circular"),
        lambda x, i: df.pad(x, (2, 1, 1, 3), "replicate"),
        *[lambda x, i, o=options: df.interpolate(x[None], (7, 3), **o) for options in RESIZES],
    ],
)
def test_these_gradients_sort_nothing(body):
    def gradient(x, index):
        return df.grad(body(x, index), x)

    plan = df.explain(gradient, randn(2, 4, 5), randint(0, 4, 2, 4, 5), target="sm_90")
    assert "sort" not in str(plan)
