"""Python's integers, type tests and branches mean under `fuse` what they mean in eager mode."""

import collections.abc
import math
import numbers

import numpy as np
import pytest
import torch

import detfuse as df
from support.eager import X, agrees, line_of
from support.oracle import assert_matches, put, randn

TYPE_TESTS = [
    lambda x: x.dtype in {torch.uint8},
    lambda x: x.dtype is torch.uint8,
    lambda x: {torch.uint8: 1, torch.float32: 0}[x.dtype],
    lambda x: isinstance(x, torch.Tensor) and torch.is_tensor(x[0]) and type(x + 1) is torch.Tensor,
    lambda x: isinstance(x, np.ndarray | int | float),
    lambda x: isinstance(x.shape, torch.Size) and isinstance(x.device, torch.device),
    lambda x: type(x.shape[0]) is int and isinstance(len(x) / 2, numbers.Real),
    lambda x: isinstance(x.shape[0], collections.abc.Iterable) or hasattr(x.shape[0], "shape"),
    lambda x: torch.is_tensor(x.shape[0]) or isinstance(type(x), type),
    lambda x: x.shape == (4,) and x.shape[:1].numel() == 4 and str(x.shape) == "torch.Size([4])",
    lambda x: x.is_floating_point() and torch.finfo(x.dtype).eps < 1e-6,
    lambda x: x.device == torch.device("cpu") and not (x.is_sparse or x.is_cuda or x.is_complex()),
    lambda x: x.element_size() == 1 and torch.result_type(x, 1.5) == torch.float32,
    lambda x: x.is_contiguous() and not x[::2].is_contiguous() and x[::2].stride() == (2,),
]


def test_type_tests_take_eager_mode_s_branch():
    def f(x):
        return [int(bool(test(x))) for test in TYPE_TESTS]

    fused = df.fuse(f)
    for x in (X, X.byte()):
        assert fused(x) == f(x)


def test_a_test_of_pytorch_s_types_holds_for_an_array_too(device):
    f = df.fuse(lambda a: a / 255 if a.dtype in {torch.uint8} else a)
    assert_matches(f(put(device, torch.tensor([51], dtype=torch.uint8))), torch.tensor([0.2]))


def test_type_tests_on_numpy_arrays():
    def f(x):
        return [
            isinstance(x, np.ndarray), type(x) is np.ndarray, isinstance(x, torch.Tensor),
            x.dtype in {np.dtype("uint8")}, x.dtype == np.uint8, bool(x.size == 0), bool(x.size),
        ]  # fmt: skip

    fused = df.fuse(f)
    for x in (np.ones(2, np.uint8), np.ones(0)):
        assert fused(x) == f(x)


@pytest.mark.parametrize(
    "use",
    [
        lambda n: (n * 6364136223846793005 + 1) % 1009,
        lambda n: (n**30) % 1009 + (1 << n * 20) % 1013,
        lambda n: (n + 2**70) // 2**68 + (n < 2**80),
        lambda n: -n // 2 + -n % 3 + (-n >> 1) + ~n,
        lambda n: (n > 3) + (n > 2),
        lambda n: math.floor(n * 1e30) % 1009 + round(n * 2.5),
        lambda n: abs((-n) ** 0.5),
        lambda n: n.bit_count() + len(repr((n, n * 4))) + n.real,
    ],
    ids=["product", "power", "literal", "negative", "bool", "rounding", "complex", "methods"],
)
def test_integers_do_not_wrap(use):
    f = df.fuse(lambda x, n: x + use(n) + use(x.shape[0]))
    for n in (1, 4, 3):
        assert f(np.zeros(n), n)[0] == 2 * use(n)


@pytest.mark.parametrize(
    ("use", "error"),
    [(lambda n: 1 << -n, ValueError), (lambda n: 0.0**-n, ZeroDivisionError)],
)
def test_python_s_errors_are_raised(use, error):
    with pytest.raises(error):
        df.fuse(lambda x, n: x + use(n))(X, 2)


def test_sizes_pass_through_pytorch_s_functions_and_stay_free():
    def f(x):
        h, w = x.shape
        made = torch.zeros(h, w), torch.ones((h, 1)), torch.full([w], h / 2), torch.eye(h, w)
        return (
            x + sum(made) + torch.arange(w) * torch.tensor([h, w]).sum() + torch.linspace(0, h, w)
        )

    fused = df.fuse(f)
    for shape in ((3, 4), (5, 2), (2, 7)):
        agrees(f, randn(*shape), fused=fused)
    assert fused.trace_count == 1


def test_python_may_read_what_needs_no_argument_s_data():
    strides, scale = torch.tensor([8, 16]), torch.nn.Parameter(torch.tensor(0.5))

    def f(x):
        longest = torch.tensor(x.shape).max().item()
        made = torch.Tensor([x.shape[0]]) + torch.Size([x.shape[0]]).numel()
        return [x / int(s) for s in strides], x * float(scale.detach().exp()) + longest + made

    fused = agrees(f, X)
    strides[0] = 4
    scale.data += 1
    agrees(f, X, fused=fused)
    agrees(f, randn(6), fused=fused)
    agrees(f, randn(6), fused=fused)
    assert fused.trace_count == 3


def test_an_error_that_only_tracing_causes_cannot_be_caught_in_silence():
    def f(x):
        try:
            x += 1
        except Exception:
            x = x * 0
        return x

    with pytest.raises(df.ArgumentError, match=rf"catches an error.*{line_of(f, 2)}"):
        df.fuse(f)(X)


def test_an_error_of_python_s_own_may_be_caught():
    def f(x, n):
        try:
            return x * (6 // n), x.shape[n + 1], hasattr(x, "boxes")
        except (ZeroDivisionError, IndexError):
            return x

    fused = df.fuse(f)
    for n in (0, 2, -1):
        agrees(f, X, n, fused=fused)


def test_an_assertion_on_data_is_tested_at_each_call():
    # pytest would rewrite the statement if it stood in this file.
    space = {}
    exec("def f(x):\n    assert (x > 0).all(), 'not positive'\n    return x.log()", space)
    fused = agrees(space["f"], X)
    with pytest.raises(AssertionError, match="line 2"):
        fused(-X)
