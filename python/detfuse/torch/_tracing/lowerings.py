"""PyTorch's functions and methods as detfuse's, which have their names and signatures.

Only those that differ in form are spelled out, here and in spellings.py. No op is defined here.
"""

from __future__ import annotations

import collections
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from detfuse import _api as df
from detfuse import _stats
from detfuse._arrays.dtypes import Operand
from detfuse._arrays.layouts import CHANNELS_LAST
from detfuse._arrays.tensor import Proxy, sizes_of
from detfuse._calls import fused
from detfuse._ops.tensor import creation, gradient, primitives
from detfuse._tracing.aliasing import Sharing
from detfuse._tracing.number_proxy import is_known
from detfuse._tracing.proxies import Traced, in_place
from detfuse._tracing.strides import Asked
from detfuse._tracing.tracer import tracer

from .proxies import ANSWERED_DIRECTLY, METHODS
from .spellings import OTHER_FORMS, SPELLINGS, Declined
from .tree import leaves

_MAX_TABLE = 1024
"""kMaxTableSize of csrc/ops/tensor/creation.h."""

_FUNCTIONS = (
    types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType,
    types.WrapperDescriptorType,
)  # fmt: skip
_NOT_PYTORCHS = frozenset(
    name for module in (creation, fused, gradient, primitives, _stats) for name in module.__all__
)
"""A function of these modules may share a name with one of PyTorch's, but not its meaning."""
_ALIASES = {
    "absolute": "abs", "arccos": "acos", "arcsin": "asin", "arctan": "atan", "arctan2": "atan2",
    "concatenate": "cat", "divide": "div", "expit": "sigmoid", "fix": "trunc", "ger": "outer",
    "greater": "gt", "greater_equal": "ge", "less": "lt", "less_equal": "le", "moveaxis": "movedim",
    "multiply": "mul", "negative": "neg", "not_equal": "ne", "sgn": "sign", "subtract": "sub",
    "swapaxes": "transpose", "swapdims": "transpose", "true_divide": "div",
    "split_with_sizes": "split", "upsample": "interpolate", "__div__": "div",
}  # fmt: skip


class Lowering(NamedTuple):
    name: str
    function: Callable[..., Any]
    signature: inspect.Signature


def default_dtype() -> Any:
    tracer().guard.add_setting("PyTorch's default dtype", torch.get_default_dtype)
    return torch.get_default_dtype()


def _type_for(dtype: Any, *numbers: Any) -> Any:
    """A real number makes a tensor of the default type."""
    is_real = any(isinstance(x, float | np.floating) for x in numbers)
    return default_dtype() if dtype is None and is_real else dtype


def _filled(value: float) -> Callable[..., Operand]:
    def make(*sizes: Any, size: Any = None, dtype: Any = None, device: Any = None) -> Operand:
        shape = sizes_of(sizes) if size is None else size
        return df.full(shape, value, dtype=dtype or default_dtype(), device=device)

    return make


def _full(size: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Operand:
    if isinstance(fill_value, torch.Tensor):
        dtype = dtype or (default_dtype() if fill_value.is_floating_point() else None)
        fill_value = fill_value.detach().to(
            dtype or (torch.bool if fill_value.dtype == torch.bool else torch.int64)
        )
    return df.full(size, fill_value, dtype=_type_for(dtype, fill_value), device=device)


def _arange(*args: Any, dtype: Any = None, device: Any = None, **kwargs: Any) -> Operand:
    given = dict(zip(("start", "end", "step"), args, strict=False), **kwargs)
    if "end" not in given:
        given["end"] = given.pop("start")
    start, end, step = given.pop("start", 0), given.pop("end"), given.pop("step", 1)
    if dtype is not None and not dtype.is_floating_point and _type_for(None, start, end, step):
        raise Declined("it makes integers between reals")
    return df.arange(
        start, end, step, dtype=_type_for(dtype, start, end, step), device=device, **given
    )


def _linspace(
    start: Any, end: Any, steps: Any, *, dtype: Any = None, device: Any = None
) -> Operand:
    return df.linspace(start, end, steps, dtype=dtype or default_dtype(), device=device)


def _eye(n: Any, m: Any = None, *, dtype: Any = None, device: Any = None) -> Operand:
    rows, columns = (df.arange(size, device=device) for size in (n, n if m is None else m))
    df.require((n >= 0) & (m is None or m >= 0), "eye: sizes must not be negative")
    return df.to(rows[:, None] == columns, dtype or default_dtype())


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Operand:
    if isinstance(data, Traced) and not isinstance(data, int | float):
        return _to(data, dtype=dtype, device=device)
    if isinstance(data, np.ndarray):
        return df.asarray(data, dtype=dtype, device=device)
    items = leaves(data)
    if any(isinstance(item, Proxy) for item in items):
        return df.detach(
            df.tensor(
                data, dtype=_type_for(dtype, *items) if _all_weak(items) else dtype, device=device
            )
        )
    default_dtype()
    real = torch.tensor(data, dtype=dtype, device="cpu")
    if real.numel() == 0 or real.numel() > _MAX_TABLE:
        return df.clone(df.asarray(real, device=device))
    is_plain = all(type(item) in (bool, int, float) for item in items) and real.is_floating_point()
    return df.tensor(data if is_plain else real.tolist(), dtype=real.dtype, device=device)


def _all_weak(items: Sequence[Any]) -> bool:
    return not any(isinstance(item, torch.Tensor) and item.is_floating_point() for item in items)


def _tensor(data: Any, *, dtype: Any = None, device: Any = None) -> Operand:
    return df.clone(df.detach(as_tensor(data, dtype, device)))


def _new_tensor(x: Operand, data: Any, *, dtype: Any = None, device: Any = None) -> Operand:
    return _tensor(data, dtype=dtype or x.dtype, device=device)


def _new_filled(value: float) -> Callable[..., Operand]:
    def make(x: Operand, *sizes: Any, dtype: Any = None, **options: Any) -> Operand:
        return _filled(value)(*sizes, dtype=dtype or x.dtype, **options)

    return make


def _to(x: Operand, *targets: Any, copy: bool = False, **named: Any) -> Operand:
    flags = [target for target in targets if isinstance(target, bool)]
    places = [f"cuda:{t}" if type(t) is int else t for t in targets if not isinstance(t, bool)]
    result = Traced.to(x, *places, **named)
    return df.clone(result) if copy or flags[1:] == [True] else result


def _type(x: Operand, dtype: Any = None) -> Any:
    if dtype is None:
        return x.new_empty(0)._data().type()
    return _to(x, getattr(dtype, "dtype", dtype))


def _new(x: Operand, *args: Any, device: Any = None) -> Operand:
    """It takes sizes, or one sequence of elements."""
    if len(args) == 1 and isinstance(args[0], list | tuple) and not isinstance(args[0], torch.Size):
        return _new_tensor(x, args[0], device=device)
    if not all(isinstance(size, int) for size in sizes_of(args)):
        raise Declined("it takes the memory of its argument")
    return _new_filled(0)(x, *(args or (0,)), device=device)


def _with_sequence(method: Callable[..., Operand], keyword: str) -> Callable[..., Operand]:
    """For a method that takes integers one by one, or as a sequence that may be named."""

    def call(x: Operand, *items: Any, **named: Any) -> Operand:
        return method(x, *items, *([named.pop(keyword)] if keyword in named else []), **named)

    return call


def _squeeze(x: Operand, *dims: Any, **named: Any) -> Operand:
    asked = dims if len(dims) > 1 else next(iter((*dims, *named.values())), None)
    if tracer().can_read_data() and not all(map(is_known, x.shape)):
        # The rank depends on data, so this is a branch.
        axes = range(x.ndim) if asked is None else asked if isinstance(asked, Sequence) else [asked]
        ones = {range(x.ndim)[axis] for axis in axes if x.shape[axis] == 1}
        return x[tuple(0 if axis in ones else slice(None) for axis in range(x.ndim))]
    return df.squeeze(x, *([dims] if len(dims) > 1 else dims), **named)


def _subscripted(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(x: Operand, indices: Any, *value: Any) -> Any:
        if isinstance(indices, list) and not all(isinstance(i, int | np.integer) for i in indices):
            raise Declined("PyTorch may read a list of lists or tensors as a tuple")
        return method(x, indices, *value)

    return call


def _requires_grad(x: Operand, requires_grad: bool = True) -> Operand:
    if requires_grad:
        tracer().refuse("a traced tensor cannot be made to require grad: use detfuse.grad")
    return Traced.detach_(x)


_FACTORIES: dict[str, Callable[..., Any]] = {
    # Unwritten memory may hold anything.
    "zeros": _filled(0), "empty": _filled(0), "ones": _filled(1), "full": _full, "arange": _arange,
    "linspace": _linspace, "eye": _eye, "tensor": _tensor, "as_tensor": as_tensor,
    "asarray": lambda obj, *, dtype=None, device=None: as_tensor(obj, dtype, device),
    "scalar_tensor": lambda s, **options: _filled(s)(**options),
    "zeros_like": df.zeros_like, "empty_like": df.zeros_like, "ones_like": df.ones_like,
    "full_like": df.full_like, "new_zeros": _new_filled(0), "new_empty": _new_filled(0),
    "new_ones": _new_filled(1), "new_tensor": _new_tensor, "new": _new, "to": _to, "type": _type,
}  # fmt: skip
CHOOSES_ITS_TYPE = frozenset([*_FACTORIES, "new_full", "float", "type_as"])
ON_NUMBERS = frozenset(
    "add div divide floor_divide mul multiply sub subtract true_divide".split()  # noqa: SIM905
)
"""Given only numbers, these make a tensor, where detfuse's give a number."""

_ADAPTERS: dict[str, Callable[..., Any]] = {
    **_FACTORIES,
    **SPELLINGS,
    "cpu": lambda x: _to(x, "cpu"),
    "cuda": lambda x, device="cuda": _to(x, device),
    "detach": df.detach,
    "ndimension": Traced.dim,
    "nelement": Traced.numel,
    "numel": Traced.numel,
    "is_floating_point": Traced.is_floating_point,
    "numpy": lambda x, *, force=False: x._as_numpy(x._data().numpy(force=force)),
    "requires_grad_": _requires_grad,
}
_METHOD_ADAPTERS: dict[str, Callable[..., Any]] = {
    "__getitem__": _subscripted(Traced.__getitem__),
    "__setitem__": _subscripted(Traced.__setitem__),
    "broadcast_to": _with_sequence(Traced.expand, "size"),
    "expand": _with_sequence(Traced.expand, "size"),
    "permute": _with_sequence(Traced.permute, "dims"),
    "repeat": _with_sequence(Traced.repeat, "repeats"),
    "reshape": _with_sequence(Traced.reshape, "shape"),
    "squeeze": _squeeze,
    "tile": _with_sequence(Traced.tile, "dims"),
    "view": _with_sequence(Traced.view, "size"),
    "split": lambda x, split_size, dim=0: df.split(x, split_size, dim),
}


def _ours(name: str) -> Callable[..., Any] | None:
    if name in _ADAPTERS:
        return _ADAPTERS[name]
    name = _ALIASES.get(name, name)
    function = None if name.startswith("_") else getattr(df, name, None)
    if not callable(function) or isinstance(function, type):
        return None
    return None if name in _NOT_PYTORCHS else function


def _method(name: str) -> Callable[..., Any] | None:
    if name in _METHOD_ADAPTERS or name in _ADAPTERS:
        return _METHOD_ADAPTERS.get(name) or _ADAPTERS[name]
    return getattr(Traced, name) if name in METHODS or name in ANSWERED_DIRECTLY else _ours(name)


def name_of(function: Any) -> str:
    """That of an attribute's getter is the attribute's."""
    name = getattr(function, "__name__", type(function).__name__)
    return str(function.__self__.__name__ if name in ("__get__", "__set__") else name)


@functools.cache
def lowering_of(function: Any) -> Lowering | None:
    """What stands for one of PyTorch's functions, if anything does."""
    for home, name in _NAMES.get(function, ()):
        if found := _lowering(home, name):
            return Lowering(name, found, inspect.signature(found))
    return None


def _names() -> dict[Any, list[tuple[Any, str]]]:
    """Where PyTorch has each function. Many go by other names than their own."""
    names = collections.defaultdict(list)
    for home in (torch.Tensor, torch.Tensor.__base__, F, torch, torch.linalg, torch.special):
        for name, member in vars(home).items():
            if isinstance(member, _FUNCTIONS):
                names[member].append((home, name))
    return names


_NAMES = _names()


def _lowering(home: Any, name: str) -> Callable[..., Any] | None:
    if name in OTHER_FORMS.get(home, ()):
        return OTHER_FORMS[home][name]
    find = _method if isinstance(home, type) else _ours
    if (found := find(name)) is not None:
        return found
    plain = name.removesuffix("_")
    if name.startswith("_") or plain == name or not find(plain) or not hasattr(home, plain):
        return None
    # Through PyTorch's function, so that the op may run there if these arguments need that.
    function = functools.partial(_dispatched, getattr(home, plain))
    return functools.partial(in_place, function, plain)


def _dispatched(function: Any, *args: Any, **kwargs: Any) -> Any:
    return Traced.__torch_function__(function, (), args, kwargs)


def in_other_format(name: str, source: Operand, result: Operand, memory_format: Any) -> Operand:
    """`result`, of an op that was given a `memory_format`."""
    is_usual = memory_format == torch.contiguous_format
    order = range(result.ndim) if is_usual else CHANNELS_LAST.get(result.ndim)
    if name == "contiguous":
        return source._alias(Sharing.IF_CONTIGUOUS, order)
    if result is source:
        # `to` takes any layout but channels-last for the usual format, and leaves it as it is.
        return source._alias(Sharing.UNKNOWN, None if is_usual else order)
    result._cell.made_by = Asked(lambda _: order)
    return result
