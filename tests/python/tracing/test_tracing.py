import collections
import contextvars
import copy
import gc
import math
import pickle
import weakref

import numpy as np
import pytest
import torch

import detfuse as df
from support.oracle import assert_matches, put, randn

Pair = collections.namedtuple("Pair", "low high")


@df.fuse
def doubled(x):
    return x * 2


def test_arguments_and_results_nest():
    @df.fuse
    def f(batch, *, limits, label):
        x, (y, scale) = batch["x"], batch["rest"]
        return {label: [x * scale, None], "pair": Pair(y.clamp(limits.low, limits.high), "text")}

    x, y = np.float32([1, 2]), np.int64([-5, 5])
    result = f({"x": x, "rest": [y, 1.5]}, limits=Pair(0, 3), label="scaled")
    assert list(result) == ["scaled", "pair"]
    assert (result["scaled"][0].tolist(), result["scaled"][1]) == ([1.5, 3], None)
    assert (result["pair"].low.tolist(), result["pair"].high) == ([0, 3], "text")


def test_sizes_floats_and_integers_change_without_a_new_trace():
    f = df.fuse(lambda x, scale, n: df.pad(x * scale + n, (0, n))[1:])
    for size, scale, n in [
        (5, 0.5, 2),
        (1, -3.0, 0),
        (0, math.inf, 7),
        (64, np.float32(2), np.int8(1)),
        (3, np.float32(-1), np.int8(4)),
    ]:
        x = randn(size)
        expected = torch.nn.functional.pad(x * float(scale) + int(n), (0, int(n)))[1:]
        assert_matches(f(x, scale, n), expected)
    assert f.trace_count == 2  # NumPy's scalars have an arithmetic of their own.


def test_an_integer_that_shapes_the_graph_is_guarded():
    f = df.fuse(lambda x, dim, steps: sum(x.sum(dim) * step for step in range(steps)))
    x = randn(2, 3)
    for dim, steps in [(0, 2), (1, 2), (1, 4), (0, 2), (1, 4)]:
        assert_matches(f(x, dim, steps), x.sum(dim) * sum(range(steps)))
    assert f.trace_count == 3


def test_a_branch_on_a_size_or_a_float_traces_once_for_each_side():
    f = df.fuse(lambda x, t: x + 1 if x.shape[0] > 3 and t < 0.5 else x - 1)
    for size, t, sign in [(5, 0.1, 1), (2, 0.1, -1), (9, 0.2, 1), (0, 0.9, -1), (4, 0.7, -1)]:
        assert f(np.zeros(size), t).tolist() == [sign] * size
    assert f.trace_count == 3


@pytest.mark.parametrize(
    "use",
    [
        lambda n: n * 2 if isinstance(n, int) else -1,
        lambda n: {3: 10, 4: 20}[n],
        lambda n: [0, 1, 2, 30, 40][n],
        lambda n: math.sqrt(n),
        lambda n: len("ab" * int(n)) + int(f"{n}{n:02d}"),
        lambda n: min(n, 3.5) + max(divmod(n, 3)),
        lambda n: math.ceil(n / 3) + math.floor(-n / 3) * round(n / 2) + int(n * 0.9),
        lambda n: 1 if (n, 2) == (3, 2) else 0,
        lambda n: np.log2(n) + np.prod((n, 2)) + bool(n - 3),
        lambda n: 2**-n + 2 ** (n - 3) + n**-1.0,
        lambda n: len([0] * n + n * [1]) + n.bit_length() + (n / 2).is_integer(),
    ],
    ids=["type", "dict", "list", "math", "text", "min", "round", "tuple", "numpy", "pow", "repeat"],
)
def test_python_sees_a_traced_size_as_the_number_it_is(use):
    f = df.fuse(lambda x: x + use(x.shape[0]))
    for size in (3, 4, 3):
        assert f(np.zeros(size))[0] == use(size)


def test_dividing_a_number_by_zero_raises_as_in_python():
    f = df.fuse(lambda x, n: x * (6 // n))
    assert f(np.ones(1), 2) == 3
    with pytest.raises(ZeroDivisionError):
        f(np.ones(1), 0)


def test_a_device_compares_with_its_name_and_with_pytorch_s(device):
    f = df.fuse(lambda x: (x.device == torch.device(device), x.device != "cuda:7", x.device.type))
    assert f(put(device, randn(1))) == (True, True, torch.device(device).type)


def test_sizes_are_returned_as_python_numbers(device):
    f = df.fuse(lambda x: (x.shape, x.numel() / 8, x.size(-1) > 2))
    assert f(put(device, randn(2, 3))) == ((2, 3), 0.75, True)
    assert f(put(device, randn(4, 2))) == ((4, 2), 1.0, False)
    assert f.trace_count == 1


@pytest.mark.parametrize(
    "use", [bool, int, float, lambda x: x.item()], ids=["if", "int", "float", "item"]
)
def test_python_cannot_read_the_data_of_a_numpy_argument(use):
    with pytest.raises(df.ArgumentError, match="cannot branch on"):
        df.fuse(lambda x: use(x.sum()))(randn(3).numpy())


def test_broadcasting_is_decided_for_each_call():
    f = df.fuse(lambda a, b: a + b)
    for shapes in [((3, 4), (3, 4)), ((3, 1), (1, 4)), ((1, 1), (1, 1)), ((1, 4), (0, 4))]:
        a, b = (randn(*shape) for shape in shapes)
        assert_matches(f(a, b), a + b)
    with pytest.raises(df.ShapeError):
        f(randn(3, 4), randn(2, 4))


def test_types_flags_and_strings_select_their_own_traces():
    @df.fuse
    def f(x, flag, mode):
        return x + (x.dtype == torch.float32) + 10 * (flag is True) + 100 * (mode == "a")

    assert f(np.zeros(1, "f4"), True, "a") == 111
    assert f(np.zeros(1, "f8"), True, "b") == 10
    assert f(np.zeros(1, "f4"), 1, None) == 1


def test_a_list_passed_whole_may_change_its_length():
    f = df.fuse(lambda xs: df.cat(xs) if xs and isinstance(xs, list) else None)
    for sizes in [(2, 3), (1,), (4, 0, 1, 1)]:
        assert len(f([np.ones(size) for size in sizes])) == sum(sizes)
    assert f.trace_count == 1


@pytest.mark.parametrize(
    "use",
    [
        lambda xp, xs: sum(x.sum() for x in xs),
        lambda xp, xs: xs[-1] * len(xs),
        lambda xp, xs: xp.cat(xs) * len(xs),
        lambda xp, xs: xp.cat(xs + xs[:1]),
        lambda xp, xs: xs,
    ],
    ids=["iterate", "index", "len", "add", "return"],
)
def test_looking_into_a_list_fixes_its_length(use):
    f = df.fuse(lambda xs: use(df, xs))
    for sizes, is_new_length in [((2, 3), True), ((4, 1, 2), True), ((7, 5), False)]:
        xs, before = [randn(size) for size in sizes], f.trace_count
        assert_matches(f(xs), use(torch, xs))
        assert (f.trace_count > before) == is_new_length


def test_a_list_may_mix_ranks_and_types():
    f = df.fuse(lambda xs: xs[0] + xs[1])
    assert f([np.ones((1, 2), "f4"), np.arange(2)]).tolist() == [[1, 2]]


def test_captured_arrays_are_inputs_and_not_constants(device):
    offset, table = np.float32([1, 2]), torch.tensor([10.0, 20.0])
    f = df.fuse(lambda x, i: offset + table * x + df.asarray(table)[i])
    arguments = put(device, (torch.ones(2), torch.tensor([1, 0])))
    assert f(*arguments).tolist() == [31, 32]
    table[1] = 0
    assert (f(*arguments).tolist(), f.trace_count) == ([11, 12], 1)
    # NumPy could have computed with its array unseen, so that is traced again.
    offset[0], before = 5, df.stats().compilations
    assert (f(*arguments).tolist(), df.stats().compilations) == ([15, 12], before)


def test_numpy_refuses_traced_values_with_advice():
    table = np.ones(3)
    with pytest.raises(TypeError, match=r"detfuse\.asarray\(array\)"):
        df.fuse(lambda i: table[i])(np.arange(2))


def test_a_fused_function_is_inlined_into_its_caller():
    f = df.fuse(lambda x: doubled(doubled(x) + doubled(np.ones(1))))
    assert f(np.ones(2)).tolist() == [8, 8]
    assert len(f.explain(np.ones(2)).kernels) == 1


def test_a_traced_value_cannot_outlive_its_trace():
    hidden = contextvars.ContextVar("hidden")
    df.fuse(lambda x: hidden.set(x) and x)(randn(2))
    leaked = hidden.get()
    for use in (lambda: leaked + 1, lambda: df.fuse(lambda x: x + leaked)(randn(2))):
        with pytest.raises(df.ArgumentError, match="outside the fused function"):
            use()


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    @df.fuse
    def apply(self, x):
        return x * self.factor


def test_a_numpy_integer_is_an_integer_inside_a_fused_function_too():
    x = randn(3, 4)
    assert_matches(df.fuse(lambda x: x.max(np.int64(1))[0])(x), x.max(1)[0])


def test_a_bound_method_stays_bound_when_a_class_holds_it():
    class Scale:
        factor = 3

        @df.fuse
        def apply(self, x):
            return x * self.factor

    class Holder:
        factor = 5
        apply = Scale().apply

    x = randn(3)
    assert_matches(Holder().apply(x), x * 3)


def test_a_method_is_traced_for_each_instance_and_lets_it_go():
    assert [Scaler(factor).apply(np.ones(1)).item() for factor in (2, 3, 4)] == [2, 3, 4]
    scaler = Scaler(np.float64([5]))
    assert scaler.apply(np.ones(1)) == 5
    factor = weakref.ref(scaler.factor)
    del scaler
    gc.collect()
    assert factor() is None


def test_fused_functions_can_be_pickled_and_copied():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert copy.deepcopy(df.fuse(lambda x: -x))(np.ones(1)) == -1


def test_a_trace_does_not_keep_its_arguments_alive():
    x = np.ones(3)
    reference = weakref.ref(x)
    f = df.fuse(lambda x: x + 1)
    f(x)
    del x
    assert reference() is None


def test_old_traces_are_dropped_at_the_limit(monkeypatch):
    monkeypatch.setattr("detfuse._calls.trace_cache.MAX_KEYS", 2)
    f = df.fuse(lambda x, label: x)
    for label in "abcbca":
        f(np.ones(1), label)
    assert f.trace_count == 4
