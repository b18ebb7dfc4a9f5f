import itertools
import math
import operator

import numpy as np
import pytest
import torch

import detfuse as df
from support.oracle import assert_matches, check, put, randint, randn

DTYPES = [getattr(torch, dtype.value) for dtype in df.DType]
PROMOTED = [dtype for dtype in DTYPES if dtype != torch.uint16]  # PyTorch refuses to mix that.
SPECIALS = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.0,
    -1.0,
    1.5,
    2.5,
    1e-30,
    80.0,
    -80.0,
    math.inf,
    -math.inf,
    math.nan,
]
ROUNDING = ["neg", "abs", "square", "relu", "floor", "ceil", "round", "trunc"]
PREDICATES = ["isnan", "isinf", "isfinite", "logical_not"]
MATHS = [
    "reciprocal", "sqrt", "rsqrt", "exp", "expm1", "log", "log2", "log1p", "sin", "cos", "tan",
    "atan", "tanh", "sigmoid", "erf",
]  # fmt: skip
ARITHMETIC = ["add", "sub", "mul", "div", "minimum", "maximum"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor"]


def each(names):
    return lambda xp, *operands: {name: getattr(xp, name)(*operands) for name in names}


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16], ids=str
)
def test_functions_of_one_float(device, dtype):
    x = torch.cat([torch.tensor(SPECIALS), 3 * randn(53)]).to(dtype)
    check(device, each(ROUNDING + PREDICATES + MATHS), x)


def test_functions_of_one_integer(device):
    names = [*ROUNDING, *PREDICATES, "sign", "bitwise_not", "sqrt", "exp", "sigmoid"]
    check(device, each(names), randint(-9, 10, 37, dtype=torch.int32))


def test_every_pair_of_special_floats(device):
    x = torch.tensor(SPECIALS)
    check(device, each([*ARITHMETIC, *COMPARISONS, "atan2", "pow", "fmod"]), x[:, None], x)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32], ids=str)
def test_division_rounds_as_pytorch_does_for_each_sign(device, dtype):
    def body(xp, a, b):
        rounded = {mode: xp.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc")}
        return rounded | each(["div", "floor_divide", "remainder", "fmod"])(xp, a, b)

    check(
        device, body, torch.arange(-7, 8).to(dtype)[:, None], torch.tensor([-3, -1, 2, 5]).to(dtype)
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_remainder_has_the_bits_of_the_c_librarys_for_quotients_of_every_size(dtype):
    random = np.random.default_rng(0)
    b = (random.standard_normal((70, 200)) * 2.0 ** random.integers(-130, 40, 200)).astype(dtype)
    quotients = random.standard_normal((70, 200)) * 2.0 ** np.arange(-4, 66)[:, None]
    # Just short of a multiple, the quotient rounds up to a whole number.
    multiples = (np.round(quotients) * b).astype(dtype)
    for a in ((quotients * b).astype(dtype), multiples, np.nextafter(multiples, 0)):
        assert df.fmod(a, b).tobytes() == np.fmod(a, b).tobytes()


def test_integer_division_by_zero_gives_zero(device):
    a, b = put(device, (torch.tensor([5, -5, -(2**63)]), torch.tensor([0, 0, -1])))
    assert (a // b).tolist() == [0, 0, -(2**63)]


def test_bitwise_functions(device):
    names = [f"bitwise_{name}" for name in ("and", "or", "xor", "left_shift", "right_shift")]
    check(device, each(names), randint(-99, 99, 19, 1), torch.arange(0, 9))


def test_operators_work_from_either_side(device):
    names = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne"

    def body(_, x):
        results = {"unary": -x + abs(x) * ~x}
        for name in names.split():
            results[name] = getattr(operator, name)(x, 3)
            results["reflected " + name] = getattr(operator, name)(7, x)
        return results

    check(device, body, randint(1, 6, 21))


@pytest.mark.parametrize("dtype", PROMOTED, ids=str)
def test_types_promote_as_in_pytorch(dtype):
    def body(_, x, others):
        results = {f"times {number!r}": x * number for number in (True, 3, 2.5)}
        for name, other in others.items():
            results |= {name: x * other, "0-d " + name: x * other[1], "over " + name: x / other}
        return results

    values = torch.tensor([1, 2, 5])
    check("cpu", body, values.to(dtype), {str(other): values.to(other) for other in PROMOTED})


def test_casts_between_all_types(device):
    def body(_, sources):
        return {
            # PyTorch leaves a float that is out of range undefined.
            f"{i} to {to}": (x[:-1] if to == torch.int8 and x.dtype.is_floating_point else x).to(to)
            for (i, x), to in itertools.product(enumerate(sources), DTYPES)
        }

    values = torch.tensor([0, 0.4, 1, 2.7, 100.5, 255])
    check(device, body, tuple(values.to(dtype) for dtype in DTYPES), tolerance=0)


def test_cast_methods_have_pytorch_s_names():
    names = ["bool", "byte", "char", "short", "int", "long", "half", "bfloat16", "float", "double"]
    check(
        "cpu",
        lambda _, x, y: [x.type_as(y), *(getattr(x, n)() for n in names)],
        randn(5).abs(),
        randint(0, 2, 1),
    )


def test_float_to_integer_saturates_and_maps_nan_to_zero(device):
    x = put(device, torch.tensor([math.nan, 1e30, -1e30, -2.9]))
    assert x.int().tolist() == [0, 2**31 - 1, -(2**31), -2]


def test_selection_and_clamping(device):
    def body(xp, x, y, low):
        return {
            "where": xp.where(x > 0, x, y),
            "where number": xp.where(x > 0, 1, y),
            "where method": x.where(y > 0, y),
            "masked_fill": x.masked_fill(y > 0, -4),
            "clamp": x.clamp(low, 0.5),
            "clamp tensor": xp.clip(x, max=y),
            "clamp_min": x.clamp_min(0),
            "clamp_max": x.clamp_max(0),
            "alpha": xp.add(x, y, alpha=3) - xp.sub(y, x, alpha=0.5),
            "max": xp.max(x, y) + x.min(y),
            "sign": y.sign() + x,
        }

    x = randn(5, 7)
    x[0, 0] = math.nan
    check(device, body, x, randn(7, seed=1), -0.25)


def test_arithmetic_is_neither_contracted_nor_turned_into_reciprocals(device):
    @df.fuse
    def f(x, y):
        return df.floor(x / 0.16), y * y - 1, df.fma(y, y, -1)

    y = np.float32(1 + 2**-13)
    cell, separate, fused = f(*put(device, (torch.tensor([8.48]), torch.tensor([y]))))
    assert cell.item() == 53
    assert separate.item() == y * y - 1
    assert fused.item() == float(y) ** 2 - 1 != separate.item()


def test_ops_and_methods_work_directly_on_arrays(device):
    x, y = randn(3, 4), randn(4, seed=1)
    a, b = put(device, (x, y))
    assert_matches(df.maximum(a, b), torch.maximum(x, y))
    assert_matches((2 - a).exp().sum(1)[1:], (2 - x).exp().sum(1)[1:])
