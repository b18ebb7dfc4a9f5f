"""Takes each call of PyTorch's functions while a fused function is traced.

A call goes to the detfuse function that lowerings.py has for it. If there is none, or that does not
take these arguments, it becomes a call for PyTorch to make between the fused parts.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from detfuse._arrays.dtypes import CPU
from detfuse._arrays.tensor import Proxy
from detfuse._tracing.number_proxy import is_known
from detfuse._tracing.proxies import Traced, TracedList, as_proxy
from detfuse._tracing.tracer import ACTIVE, Tracer, unwrap
from detfuse.errors import Error, GradientError, InternalError
from detfuse.torch import _compat
from detfuse.torch._tensors import tensor_fault

from . import attributes, recipes, subclasses
from .library_call import add_library_call, has_torch_on
from .lowerings import (
    CHOOSES_ITS_TYPE,
    ON_NUMBERS,
    Lowering,
    as_tensor,
    default_dtype,
    in_other_format,
    lowering_of,
    name_of,
)
from .proxies import TORCH
from .spellings import Declined
from .tree import leaves, mapped

_SHORT_SUM = 16
_NARROW = 4
"""A product is fused if its sums have at most so many terms, or if it reads its largest operand at
most so many times. Any other is a library's job."""
_PRODUCTS = {"bmm", "cdist", "einsum", "linear", "matmul", "mm", "__matmul__", "__rmatmul__"}

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
_WITHOUT_EFFECT = {
    "layout": (None, torch.strided), "requires_grad": (False,), "pin_memory": (False, None),
    "non_blocking": (False, True), "names": (None,), "out": (None,), "inplace": (False,),
    "memory_format": (None, torch.preserve_format),
}  # fmt: skip
_READS_DATA = {"allclose", "equal", "is_nonzero", "__contains__"}
_REQUIRES_GRAD = torch.Tensor.requires_grad.__get__
_ABOUT_TYPES = {
    "element_size", "is_complex", "is_conj", "is_neg", "is_signed", "result_type", "__hash__"
}  # fmt: skip


def dispatch(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (active := ACTIVE.get()) is None:
        return _enter(None, function, args, kwargs)
    return active.call_own(_enter, active, function, args, kwargs)


def _enter(active: Tracer | None, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = name_of(function)
    items = leaves((args, kwargs))
    cls = active and subclasses.subclass_among(active, function, name, items)
    with _compat.no_torch_function():
        for item in items:
            if isinstance(item, Proxy) and item._tracer is not active:
                unwrap(item)  # It says what is wrong.
        has_tensors = any(isinstance(item, Proxy | torch.Tensor) for item in items)
        if active is None or not (has_tensors or _is_factory(function, name)):
            return function(*args, **kwargs)
        proxy_types, active.proxy_types = active.proxy_types, TORCH
        active.note_call_of_pytorch()
        try:
            result = _dispatch(active, function, name, args, kwargs)
            if args and _is_real_tensor(args[0]):
                result = attributes.real_if_unconverted(active, name, args[0], result)
            if cls and any(isinstance(x, torch.Tensor) for x in leaves(result)):
                return subclasses.wrapped(active, cls, function, args, kwargs, result)
            return result
        finally:
            active.proxy_types = proxy_types


def _is_factory(function: Any, name: str) -> bool:
    if isinstance(function, type) or name.startswith("_"):
        return False
    return hasattr(torch.ops.aten, name) or name == "asarray" or isinstance(function, _compat.OPS)


def _dispatch(
    active: Tracer, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if getattr(function, "__name__", "") in ("__get__", "__set__"):
        return attributes.access(active, function, name, args)
    if (answer := attributes.answer(active, name, args, kwargs)) is not None:
        return answer
    if name in _ABOUT_TYPES or (name in ("__repr__", "__str__") and not isinstance(args[0], Proxy)):
        return attributes.about_types(function, args, kwargs)
    # An op's schema, as a custom op's, may give any meaning to these names.
    if not isinstance(function, _compat.OPS):
        kwargs = {
            key: value
            for key, value in kwargs.items()
            if key != "_stacklevel" and not any(value is x for x in _WITHOUT_EFFECT.get(key, ()))
        }
        if kwargs.pop("inplace", False):
            return as_proxy(args[0])._assign(_dispatch(active, function, name, args, kwargs))
        if (out := kwargs.pop("out", None)) is not None:
            with _without_autocast(active):
                return _written(out, _dispatch(active, function, name, args, kwargs))

    if name in ("__getitem__", "__setitem__") and active.can_read_data():
        args = (args[0], _with_numbers_as_bounds(args[1]), *args[2:])
    recipe = recipes.for_call(active, function, name, args, kwargs)
    real = [x for x in leaves((args, kwargs)) if _is_real_tensor(x)]
    if recipe is not None and (name in _READS_DATA or any(map(tensor_fault, real))):
        return recipe()
    is_download = name == "cpu" and recipe is None and active.device not in (None, CPU)
    if active.can_read_data() and (name in _READS_DATA or (is_download and _is_constant(args[0]))):
        # The trace then serves one call, so the real tensors among these need no guard.
        args, kwargs = mapped(lambda x: x._data() if isinstance(x, Traced) else x, (args, kwargs))
        return function(*args, **kwargs)
    args, kwargs = mapped(
        lambda x: recipes.captured(active, x) if _is_real_tensor(x) else x, (args, kwargs)
    )
    try:
        result = _traced(active, function, name, args, kwargs)
    except Error as error:
        # What needs no argument's data can be worked out now, as for a copy to another device.
        if recipe is None or isinstance(error, GradientError):
            raise
        return recipe()
    if recipe is not None:
        recipes.keep(active, result, recipe, (args, kwargs))
    return result


@contextlib.contextmanager
def _without_autocast(active: Tracer) -> Iterator[None]:
    """It leaves a call with `out=` alone."""
    kind = "cpu" if active.device in (None, CPU) else "cuda"
    if active.modes.autocast_dtype(active.device) is None:
        yield
        return
    torch.set_autocast_enabled(kind, False)
    try:
        yield
    finally:
        torch.set_autocast_enabled(kind, True)


def _with_numbers_as_bounds(subscript: Any) -> Any:
    """A tensor as a slice's bound gives the slice's size, so PyTorch too would read it."""
    if type(subscript) is tuple:
        return tuple(map(_with_numbers_as_bounds, subscript))
    if not isinstance(subscript, slice):
        return subscript
    bounds = subscript.start, subscript.stop, subscript.step
    return slice(*(x.item() if isinstance(x, Traced) and x._needs_data() else x for x in bounds))


def _is_constant(tensor: Any) -> bool:
    """Whether no gradient can pass back through it."""
    return not (
        torch.is_grad_enabled() and Traced.__torch_function__(_REQUIRES_GRAD, (), (tensor,))
    )


def _is_real_tensor(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and not isinstance(item, Proxy)


def _traced(
    active: Tracer, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    lowering = lowering_of(function)
    if lowering is None:
        return add_library_call(function, name, "detfuse has no lowering for it", args, kwargs)
    before, first_step = (active.writes, active.refusals), len(active.journal.steps)
    try:
        renamed = {_NUMPY_NAMES.get(key, key): value for key, value in kwargs.items()}
        return _lowered(active, lowering, args, renamed)
    except Declined as declined:
        active.journal.give_up(first_step)
        return add_library_call(function, name, str(declined), args, kwargs)
    except (Error, TypeError) as error:
        is_final = isinstance(error, InternalError) or (active.writes, active.refusals) != before
        if is_final or active.open_bodies:
            raise
        ours = error
    try:
        reason = f"detfuse's op does not take these arguments ({ours})"
        return add_library_call(function, name, reason, args, kwargs)
    except Exception:
        # Both refuse the arguments. Our message has the sizes, and PyTorch's may be of fake ones.
        if isinstance(ours, Error) and (active.writes, active.refusals) == before:
            raise ours from None
        raise
    finally:
        del ours


def _lowered(
    active: Tracer, lowering: Lowering, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    name = lowering.name
    if "device" in kwargs and "device" not in lowering.signature.parameters and name != "to":
        active.place(kwargs.pop("device"))
    memory_format = kwargs.pop("memory_format", None)
    if name == "batch_norm" and _updates_statistics(lowering, args, kwargs):
        active.refuse(
            "batch_norm in training mode writes to its running statistics, which are inputs"
        )
    if name in ON_NUMBERS and args and all(isinstance(x, int | float) for x in args):
        args = (as_tensor(args[0]), *args[1:])
    result = lowering.function(*args, **kwargs)
    if name in _PRODUCTS and result is not NotImplemented:
        _decline_large_product(active, name, args, kwargs, result)
    if name not in CHOOSES_ITS_TYPE and "dtype" not in kwargs:
        _decline_other_default(args, kwargs, result)
    if memory_format is None:
        return result
    return in_other_format(name, args[0], result, memory_format)


def _updates_statistics(lowering: Lowering, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    given = lowering.signature.bind(*args, **kwargs).arguments
    return bool(given.get("training")) and given.get("running_mean") is not None


def _tensors_in(tree: Any) -> list[Any]:
    return [x for x in leaves(tree) if isinstance(x, Traced) and not x._value.is_weak]


def _decline_other_default(args: Any, kwargs: Any, result: Any) -> None:
    """detfuse's ops turn integers into float32, and PyTorch's into its default type."""
    if not isinstance(result, Traced) or result._value.dtype != "float32":
        return
    items = leaves((args, kwargs))
    if any(type(x) is TracedList or isinstance(x, torch.dtype) for x in items):
        return
    if (
        not any("float" in x._value.dtype for x in _tensors_in(items))
        and default_dtype() != torch.float32
    ):
        raise Declined("the default dtype is not float32")


def _decline_large_product(active: Tracer, name: str, args: Any, kwargs: Any, result: Any) -> None:
    operands = _tensors_in((args, kwargs))
    if len(operands) < 2 or not has_torch_on(active.device, active.on_tensors):
        return
    on_cpu = active.device in (None, CPU)
    if name == "einsum" and on_cpu and active.modes.autocast_dtype(active.device) is not None:
        raise Declined("autocast picks the type of each of its steps")
    first = operands[name == "__rmatmul__"]
    terms = _terms_of_einsum(args[0], operands) if name == "einsum" else first.shape[-1]
    most: Callable[[Any, Any], Any] = functools.partial(_holds, active)
    work = result.numel() * terms
    if not (most(terms, _SHORT_SUM) or any(most(work, _NARROW * x.numel()) for x in operands)):
        raise Declined("a large product is a library's job")


def _terms_of_einsum(equation: str, operands: list[Any]) -> Any:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    sizes: dict[str, Any] = {}
    for letters, operand in zip(inputs.split(","), operands, strict=True):
        before, _, after = letters.partition("...")
        sizes |= dict(zip(before, operand.shape, strict=False))
        sizes |= dict(zip(reversed(after), reversed(operand.shape), strict=False))
    kept = output if arrow else [letter for letter in sizes if inputs.count(letter) == 1]
    return math.prod(size for letter, size in sizes.items() if letter not in kept)


def _holds(active: Tracer, size: Any, limit: Any) -> bool:
    """Whether `size <= limit`. A saved graph is right either way, so it gets no guard."""
    test = size <= limit
    if isinstance(test, Proxy) and (active.varying is None or not is_known(test)):
        return bool(test._unwrapped().example(1 << 10))
    return bool(test)


def _written(out: Any, result: Any) -> Any:
    """`out=`, which takes the result's shape if it is empty."""
    if isinstance(out, tuple | list):
        return (
            type(result)(*map(_written, out, result))
            if hasattr(result, "_make")
            else tuple(map(_written, out, result))
        )
    target = as_proxy(out)
    if any(type(size) is int and size == 0 for size in target.shape):
        return target._rearranged(lambda _: result.to(target.dtype, copy=True))
    return target._assign(result)
