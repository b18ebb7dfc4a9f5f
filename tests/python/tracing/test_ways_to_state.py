"""The many ways in which Python code can reach a number from outside. A change must be seen."""

import array
import contextlib
import contextvars
import copy
import ctypes
import dataclasses
import enum
import functools
import operator
import threading
import types
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import detfuse as df
from support.eager import X, agrees


class Box:
    def __init__(self):
        self.k = 1


def attribute_of(holder, read=lambda holder: holder.k):
    holder.k = 1
    return lambda: read(holder), lambda: setattr(holder, "k", 30)


def item_of(container, view=lambda container: container, read=lambda seen: seen[0]):
    seen = view(container)
    return lambda: read(seen), lambda: container.__setitem__(0, 30)


def through(wrap, read):
    box = Box()
    wrapped = wrap(box)
    return lambda: read(wrapped).k, lambda: setattr(box, "k", 30)


def late_function_attribute():
    def read():
        return getattr(read, "k", 1)

    return read, lambda: setattr(read, "k", 30)


def special_method():
    k = [1]

    class Callable:
        def __call__(self):
            return k[0]

    return Callable(), lambda: k.insert(0, 30)


def context_manager():
    k = [1]

    @contextlib.contextmanager
    def scope():
        yield k[0]

    def read():
        with scope() as value:
            return value

    return read, lambda: k.insert(0, 30)


def context_variable():
    variable = contextvars.ContextVar("k", default=1)
    return variable.get, lambda: variable.set(30)


def cached(box):
    get = functools.lru_cache(lambda: box)
    get()
    return get


def dataclass_fields():
    settings = dataclasses.make_dataclass("Settings", [("k", int)])(1)
    return attribute_of(settings, lambda x: sum(dataclasses.asdict(x).values()))


def learning_rate():
    optimiser = torch.optim.SGD([nn.Parameter(X)], 0.1)
    groups = optimiser.param_groups
    return lambda: optimiser.param_groups[0]["lr"], lambda: groups[0].update(lr=0.5)


def all_parameters():
    model = nn.Sequential(nn.Linear(2, 2))
    return lambda: sum(p.sum() for p in model.parameters()), lambda: model.append(nn.Linear(2, 2))


def compiled_value():
    value = ctypes.c_double(1)
    return lambda: value.value, lambda: setattr(value, "value", 30)


WAYS = {
    "thread-local": lambda: attribute_of(threading.local()),
    "tensor's attribute": lambda: attribute_of(torch.ones(1)),
    "enum's attribute": lambda: attribute_of(enum.Enum("Kind", "A").A),
    "module of the user's": lambda: attribute_of(types.ModuleType("settings")),
    "attrgetter": lambda: attribute_of(Box(), operator.attrgetter("k")),
    "format": lambda: attribute_of(Box(), lambda box: int("{0.k}".format(box))),  # noqa: UP030, UP032
    "repr": lambda: attribute_of(types.SimpleNamespace(), lambda x: len(repr(x))),
    "vars": lambda: attribute_of(Box(), lambda box: sum(vars(box).values())),
    "deepcopy": lambda: attribute_of(Box(), lambda box: copy.deepcopy(box).k),
    "mapping proxy": lambda: item_of({0: 1}, types.MappingProxyType),
    "values of a dict": lambda: item_of({0: 1}, dict.values, sum),
    "array.array": lambda: item_of(array.array("f", [1])),
    "memoryview": lambda: item_of(bytearray([1]), memoryview),
    "Array": lambda: item_of(np.ones(1), df.asarray, lambda x: x.item()),
    "NumPy's arithmetic": lambda: item_of(np.ones(2), read=lambda x: float(x.sum())),
    "weak reference": lambda: through(weakref.ref, lambda ref: ref()),
    "weak proxy": lambda: through(weakref.proxy, lambda proxy: proxy),
    "weak dict": lambda: through(lambda box: weakref.WeakValueDictionary(a=box), lambda d: d["a"]),
    "key": lambda: through(lambda box: {box: 0}, lambda keys: next(iter(keys))),
    "lru_cache": lambda: through(cached, lambda get: get()),
    **{
        way.__name__: way
        for way in (late_function_attribute, special_method, context_manager, context_variable,
                    dataclass_fields, learning_rate, all_parameters, compiled_value)
    },
}  # fmt: skip
UNGUARDED = {"Array", "weak proxy", "context_variable"}


@pytest.mark.parametrize("way", WAYS)
def test_a_change_is_seen(way):
    read, change = WAYS[way]()

    def f(x):
        return x * read()

    before = f(X)
    fused = agrees(f, X)
    fused(X)
    assert fused.trace_count == (2 if way in UNGUARDED else 1)
    change()
    agrees(f, X, fused=fused)
    assert not torch.equal(f(X), before)


@pytest.mark.parametrize(
    "patch", [(F, "softsign", torch.neg), (nn.Softsign, "forward", lambda self, x: -x)]
)
def test_a_function_of_pytorch_s_that_is_replaced_is_seen(patch, monkeypatch):
    module = nn.Softsign()

    def f(x):
        return F.softsign(x) if patch[0] is F else module(x)

    fused = agrees(f, X)
    monkeypatch.setattr(*patch)
    assert torch.equal(fused(X), -X)


def test_an_assignment_that_changes_nothing_needs_no_new_trace():
    box = Box()
    box.anchors = [torch.ones(4)]

    def f(x):
        box.anchors = [anchor.to(x.dtype) for anchor in box.anchors]
        return x + box.anchors[0]

    fused = df.fuse(f)
    for _ in range(3):
        agrees(f, X, fused=fused)
    assert fused.trace_count == 1
