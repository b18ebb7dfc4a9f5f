"""The attributes of stand-ins, and of real tensors from outside, while a function is traced."""

from __future__ import annotations

import operator
from typing import Any

import torch

from .._stand_ins import Traced, as_stand_in
from .._strides import Input
from .._tensor import StandIn
from .._tracing import Tracer
from . import _recipes
from ._tensors import tensor_fault
from ._tree import mapped

_FIXED = frozenset(
    """is_meta is_mkldnn is_mps is_mtia is_nested is_quantized is_sparse is_sparse_csr is_xla is_xpu
    itemsize layout""".split()  # noqa: SIM905
)
"""A stand-in's own answer to these is right."""
_OF_STAND_INS = {
    "T": lambda x: x.T,
    "mT": lambda x: x.mT,
    "H": lambda x: x.t(),
    "mH": lambda x: x.mT,
    "real": lambda x: x,
    "data": lambda x: x.detach(),
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "dtype": lambda x: x.dtype,
    "nbytes": lambda x: x.numel() * x.dtype.itemsize,
}


def access(active: Tracer, accessor: Any, name: str, args: tuple[Any, ...]) -> Any:
    tensor, is_traced = args[0], isinstance(args[0], StandIn)
    if accessor.__name__ == "__set__":
        if name == "requires_grad" and not args[1] and is_traced:
            return tensor.detach_()
        active.refuse(f"it assigns to a tensor's .{name}, which a trace cannot repeat")
    if not is_traced:
        if name in _OF_STAND_INS and tensor_fault(tensor) is None:
            return _OF_STAND_INS[name](_recipes.captured(active, tensor))
        return _of_real_tensor(active, tensor, name)
    if name in _OF_STAND_INS:
        return _OF_STAND_INS[name](tensor)
    if name == "is_cpu":
        return not tensor.is_cuda
    if name == "requires_grad":
        return _requires_grad(active, tensor)
    if name not in _FIXED:
        active.refuse(f"a traced tensor has no .{name}")
    return accessor(tensor)


def _of_real_tensor(active: Tracer, tensor: Any, name: str) -> Any:
    read = operator.attrgetter(name)
    found = read(tensor)
    if active.watch is not None and (step := active.watch.reads.step_of(tensor)) is not None:
        if isinstance(found, torch.Tensor) or name in ("grad", "grad_fn"):
            active.watch.effects.note(f"it reads {active.guard.names[step]}.{name}")
        else:
            active.guard.add_fact(step, read, found)
    return found


def _requires_grad(active: Tracer, tensor: Traced) -> bool:
    """It is sure for an input, and for what is computed while no input requires grad."""
    source = tensor._cell.made_by
    if isinstance(source, Input):
        return _is_followed(active, source)
    active.modes.guard_gradient_mode()
    is_float = "float" in tensor._value.dtype
    if is_float and torch.is_grad_enabled() and any(_is_followed(active, x) for x in active.inputs):
        active.refuse("whether a tensor that it has computed requires grad is not known")
    return False


def _is_followed(active: Tracer, source: Input) -> bool:
    def requires_grad(array: Any) -> bool:
        return bool(getattr(array, "requires_grad", False))

    if source.path is not None:
        path = source.path._replace(name=f"whether {source.path.name} requires grad")
        active.guard.add_fact(active.guard.add(path), requires_grad, requires_grad(source.array))
    return requires_grad(source.array)


def about_types(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a function that looks only at types and ranks."""

    def example(item: Any) -> Any:
        if isinstance(item, torch.Tensor | Traced) and function.__name__ not in (
            "__hash__",
            "__repr__",
        ):
            traced = as_stand_in(item)
            return torch.empty(
                [1] * traced.ndim, dtype=getattr(torch, traced._tracer.dtype(traced._value))
            )
        return item.__class__() if isinstance(item, StandIn) else item

    args, kwargs = mapped(example, (args, kwargs))
    return function(*args, **kwargs)
