"""What a fused function receives is what eager mode would: in class, identity and arithmetic."""

import collections
import gc
import json
import math
import weakref

import numpy as np
import pytest

import detfuse as df

torch = pytest.importorskip("torch")

X = torch.arange(1.0, 4.0)
ANCHORS = np.array([10, 13, 16])


def agrees(function, *calls):
    """Gives the fused function, having compared it with eager mode for each call's arguments."""
    fused = df.fuse(function)
    for arguments in calls:
        got, expected = fused(*arguments), function(*arguments)
        assert type(got) is type(expected)
        torch.testing.assert_close(got, expected)
    return fused


def same_text(function, *calls):
    """For Python's numbers, whose text tells the two zeros apart."""
    fused = df.fuse(lambda x, *numbers: (x + 1, repr(function(*numbers))))
    for numbers in calls:
        assert fused(X, *numbers)[1] == repr(function(*numbers))


@pytest.mark.parametrize(
    "table",
    [
        lambda s: (ANCHORS * s).repeat(2)[:3],
        lambda s: (s * ANCHORS).std(),
        lambda s: ANCHORS / s,
        lambda s: np.sqrt(ANCHORS * s),
        lambda s: (s - ANCHORS).tolist(),
        lambda s: ANCHORS.astype(np.float32) * s,
        lambda s: np.minimum(ANCHORS.astype(np.float32), s),
        lambda s: 4 * s < ANCHORS,
    ],
)
def test_numpy_computes_with_a_traced_number(table):
    agrees(lambda x, s: x * torch.tensor(table(s)), (X, 3), (X, 2))


def test_numpy_writes_its_own_array_with_a_traced_number():
    def scaled(x):
        table = np.ones(4, np.float32)
        first = table[:1]
        table *= x.shape[0]
        return x * torch.from_numpy(first)

    agrees(scaled, (X,), (X[:2],))


def test_a_number_that_numpy_uses_is_not_compiled_in():
    fused = agrees(lambda x, s: x * torch.from_numpy(ANCHORS * s), (X, 2))
    before = df.stats().compilations
    for stride in (3, 4, 5):
        assert fused(X, stride).tolist() == (X.numpy() * ANCHORS * stride).tolist()
    assert df.stats().compilations == before


def test_a_loops_body_can_index_a_scaled_numpy_array():
    fused = df.fuse(lambda x, s: df.compute(x.shape, lambda i: x[i] * (ANCHORS * s)[i]))
    assert fused(X, 2).tolist() == [20, 52, 96]


@pytest.mark.filterwarnings("ignore:overflow")
def test_numpy_scalars_keep_their_arithmetic():
    scalars = [(np.uint8(200),), (np.uint8(7),), (np.int32(200),), (200,), (np.float32(0.1),)]
    same_text(
        lambda s: (s + 100, 100 - s, s / 3, -s, bool(s > 9), type(s), isinstance(s, int)), *scalars
    )
    same_text(lambda n: (np.float32(0.1) * n, np.uint8(200) + n), (3,), (100,))


def test_numpy_scalars_stay_run_time_values():
    calls = [(X, np.float32(k), np.int64(k)) for k in (2, 3, 4)]
    fused = agrees(lambda x, a, b: x * a + (np.sqrt(2.0) * b + 1) if a > 0 else x, *calls)
    assert fused.trace_count == 1


def test_numbers_compare_and_divide_exactly():
    same_text(lambda a, b: (a == b, a > b), (2, 2.0), (2**53 + 1, 2.0**53))
    same_text(lambda a, b: a / b, (6, 3), (2**53 + 1, 3))
    zeros = [(-0.0, 3.0), (0.0, -3.0), (-6.0, 3.0), (6.0, -3.0), (-1.0, 3.0), (-1.0, math.inf)]
    same_text(lambda a, b: (a % b, a // b), *zeros)


def test_json_takes_a_size():
    assert df.fuse(lambda x: (x + 1, json.dumps([x.shape[0]])))(X)[1] == "[3]"


class Config(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Output(collections.OrderedDict):
    """Its items are attributes too, as those of Hugging Face's outputs are."""

    def __init__(self, **items):
        super().__init__(items)
        vars(self).update(items, note=None)


class Doubling(dict):
    def __getitem__(self, key):
        return 2 * super().__getitem__(key)


class Levels(list):
    scale = 2


def test_a_subclass_of_dict_keeps_its_class():
    configs = [(X, Config(a=2.0)), (X, Config(a=3.0)), (X, Config()), (X, {"a": 2.0})]
    assert agrees(lambda x, c: x * getattr(c, "a", 1.0), *configs).trace_count == 3
    agrees(lambda x, d: x * d["a"], (X, collections.Counter(b=2)), (X, Doubling(a=2)))
    agrees(lambda o: o.logits * 2 if o.logits is o["logits"] else 0, (Output(logits=X),))


def test_a_subclass_of_list_keeps_its_class_and_attributes(monkeypatch):
    levels = Levels([X, X + 1])
    fused = df.fuse(lambda levels: levels[0] * getattr(levels, "scale", 1))
    assert fused(levels).tolist() == [2, 4, 6]
    monkeypatch.setattr(Levels, "scale", 3)
    assert fused(levels).tolist() == [3, 6, 9]
    levels.scale = 4
    assert fused(levels).tolist() == [4, 8, 12]


def test_a_change_to_an_arguments_attribute_is_refused():
    def note(levels):
        levels.seen = True
        return levels[0] + 1

    with pytest.raises(df.ArgumentError, match="changes its argument"):
        df.fuse(note)(Levels([X]))


def test_results_keep_their_classes():
    def results(x, size):
        by_name = collections.defaultdict(list, a=x + 1)
        return by_name, x.shape, size.numel(), Output(logits=x * 2), Levels([x + 1])

    got, expected = df.fuse(results)(X, X.shape), results(X, X.shape)
    torch.testing.assert_close(got, expected)
    assert list(map(type, got)) == list(map(type, expected))
    assert got[0]["other"] == []
    assert got[3].logits is got[3]["logits"]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    ("is_same", "is_kept"),
    [
        (lambda q, k: q is k, True),
        (lambda q, k: id(q) == id(k), False),
        (lambda q, k: len({q, k}) == 1, True),
    ],
)
def test_an_array_that_is_passed_twice_is_itself(is_same, is_kept, first):
    other = X + 1
    calls = [(X, X), (X, other), (other, other), (other, X)][first:]
    fused = agrees(lambda q, k: q * 2 if is_same(q, k) else q + k * 3, *calls)
    assert fused.trace_count == (2 if is_kept else len(calls))


def test_code_that_does_not_ask_shares_a_trace():
    fused = agrees(lambda q, k=None: q if k is None else q + k * 3, (X, X), (X, X + 1))
    assert fused.trace_count == 1


@pytest.mark.parametrize("make", [torch.ones, np.ones])
def test_an_argument_may_be_a_captured_array(make):
    own, other = make(3), make(3)
    for calls in ([(own,), (other,)], [(other,), (own,)]):
        agrees(lambda q: q * 2 if q is own else q * 3, *calls * 2)


def test_an_argument_is_a_key():
    a, b = X + 1, X + 2
    scales = {a: 2.0, b: 3.0}
    agrees(lambda x: x * scales.get(x, 1.0), (X,), (a,), (b,), (a,), (X,))
    agrees(lambda x: x * scales[x], (a,), (b,))


def test_contiguous_gives_the_tensor_itself_if_it_can():
    square = torch.eye(2)
    agrees(lambda x: x * (2 if x.contiguous() is x else 3), (square,), (square.T,), (square,))


def test_gradients_reach_an_array_that_is_passed_twice():
    x = X.clone().requires_grad_()
    df.fuse(lambda q, k: q * k if q is k else q)(x, x).sum().backward()
    assert x.grad.tolist() == [2, 4, 6]


@pytest.mark.parametrize("name", ["std", "var"])
def test_the_spread_of_a_numpy_argument_must_say_its_correction(name):
    x = np.float32([1, 2, 4])
    with pytest.raises(df.ArgumentError, match=rf"df\.{name}\(x, correction=0\)"):
        df.fuse(lambda x: getattr(x + 1, name)())(x)
    got = df.fuse(lambda x: getattr(x, name)(correction=0))(x)
    np.testing.assert_allclose(got, getattr(x, name)(), rtol=1e-6)


def test_classes_and_identity_hold_under_torch_compile():
    def function(output, k):
        return Output(logits=output.logits * 2 if output.logits is k else k * 5)

    fused = df.fuse(function)
    compiled = torch.compile(lambda *args: fused(*args), backend="eager", fullgraph=True)
    for k in (X, X + 1, X):
        torch.testing.assert_close(
            compiled(Output(logits=X), k).logits, function(Output(logits=X), k).logits
        )


def scaling(weight):
    return lambda x: x * weight


def test_a_fresh_lambda_is_not_traced_again_or_kept():
    weight = X + 1
    calls = [(X, scaling(weight)), (X, scaling(X + 2)), (X, scaling(3.0)), (X, lambda x: x + 3.0)]
    fused = agrees(lambda x, function: function(x), *calls)
    assert fused.trace_count == 3
    alive = weakref.ref(weight)
    del weight, calls
    gc.collect()
    assert alive() is None


def test_a_returned_function_is_the_one_that_was_given():
    fused = df.fuse(lambda x, function: (function(x), function))
    for function in (scaling(X + 1), scaling(X + 2)):
        assert fused(X, function)[1] is function


def test_a_function_is_told_from_its_twin():
    own, twin = scaling(X), scaling(X + 1)
    agrees(lambda x, f: f(x) if f is own else -f(x), (X, twin), (X, own), (X, twin))
