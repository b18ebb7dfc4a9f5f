"""The attributes of proxies, and of real tensors from outside, while a function is traced."""

from __future__ import annotations

import operator
from typing import Any

import torch

from detfuse._arrays.tensor import Proxy
from detfuse._tracing.proxies import Traced, as_proxy
from detfuse._tracing.strides import Input
from detfuse._tracing.tracer import Tracer
from detfuse.torch._tensors import tensor_fault

from . import recipes
from .tree import mapped

_FIXED = frozenset(
    """is_meta is_mkldnn is_mps is_mtia is_nested is_quantized is_sparse is_sparse_csr is_xla is_xpu
    itemsize layout""".split()  # noqa: SIM905
)
"""A proxy's own answer to these is right."""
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
_WITHOUT_HISTORY = {"grad_fn": None, "is_leaf": True, "retains_grad": False}
"""The answers of a tensor that autograd has not seen computed."""
_CONVERSIONS = frozenset("bfloat16 cpu cuda double float half to type".split())  # noqa: SIM905


def access(active: Tracer, accessor: Any, name: str, args: tuple[Any, ...]) -> Any:
    tensor, is_traced = args[0], isinstance(args[0], Proxy)
    if accessor.__name__ == "__set__":
        if name == "data" and args[1] is tensor:
            return None
        if name == "requires_grad" and is_traced:
            if _is_known_to_require_grad(active, tensor) is bool(args[1]):
                return None
            if not args[1]:
                return tensor.detach_()
        active.refuse(f"it assigns to a tensor's .{name}, which a trace cannot repeat")
    if not is_traced:
        if name in _OF_STAND_INS and tensor_fault(tensor) is None:
            return _OF_STAND_INS[name](recipes.captured(active, tensor))
        return _of_real_tensor(active, tensor, name)
    if name in _OF_STAND_INS:
        return _OF_STAND_INS[name](tensor)
    if name == "is_cpu":
        return not tensor.is_cuda
    if name == "requires_grad":
        return _requires_grad(active, tensor)
    if name in _WITHOUT_HISTORY and _is_leaf(active, tensor):
        return _WITHOUT_HISTORY[name]
    if name not in _FIXED:
        active.refuse(f"a traced tensor has no .{name}")
    return accessor(tensor)


def _of_real_tensor(active: Tracer, tensor: Any, name: str) -> Any:
    read = operator.attrgetter(name)
    found = read(tensor)
    if active.watch is not None and (step := active.watch.reads.step_of(tensor)) is not None:
        if found is None:
            active.guard.add_fact(step, lambda x: read(x) is None, True)
        elif isinstance(found, torch.Tensor) or name == "grad_fn":
            active.watch.effects.note(f"it reads {active.guard.names[step]}.{name}")
        else:
            active.guard.add_fact(step, read, found)
    return found


def answer(active: Tracer, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a call that needs no data and changes nothing. None for any other."""
    if name == "_has_compatible_shallow_copy_type":  # `Module.to` asks before it sets `.data`.
        return True
    tensor = args[0] if args else None
    if not isinstance(tensor, Traced):
        return None
    if name == "get_device":
        return tensor.device.index if tensor.is_cuda else -1
    if name == "type" and len(args) == 1 and kwargs.get("dtype") is None:
        on_host = str(torch.empty(0, dtype=tensor.dtype, device="cpu").type())
        return on_host.replace("torch.", "torch.cuda.") if tensor.is_cuda else on_host
    if name == "requires_grad_":
        wanted = bool(args[1] if len(args) > 1 else kwargs.get("requires_grad", True))
        return tensor if _is_known_to_require_grad(active, tensor) is wanted else None
    return None


def real_if_unconverted(active: Tracer, name: str, tensor: Any, result: Any) -> Any:
    """A conversion that changes nothing gives the very tensor, which `Module.to` puts back."""
    _, proxy = active.as_captured(tensor)
    is_same = name in _CONVERSIONS and proxy is not None and result is proxy
    return tensor if is_same and tensor.device == result.device else result


def _is_leaf(active: Tracer, tensor: Traced) -> bool:
    """Whether it is sure to be one. The answer is guarded."""
    source = tensor._cell.made_by
    if isinstance(source, Input) and source.path is not None:
        path = source.path._replace(name=f"whether {source.path.name} is a leaf")
        active.guard.add_fact(active.guard.add(path), _has_history, _has_history(source.array))
        return not _has_history(source.array)
    return _is_known_to_require_grad(active, tensor) is False


def _has_history(array: Any) -> bool:
    return getattr(array, "grad_fn", None) is not None


def _requires_grad(active: Tracer, tensor: Traced) -> bool:
    if (known := _is_known_to_require_grad(active, tensor)) is None:
        active.refuse("whether a tensor that it has computed requires grad is not known")
    return known


def _is_known_to_require_grad(active: Tracer, tensor: Traced) -> bool | None:
    """It is sure for an input, and for what is computed while no input requires grad."""
    source = tensor._cell.made_by
    if isinstance(source, Input):
        return source.requires_grad(active)
    active.modes.guard_gradient_mode()
    is_float = "float" in tensor._value.dtype
    # It may have been computed before the function turned gradients off.
    may_follow = is_float and (torch.is_grad_enabled() or active.modes.is_dropping(tensor._value))
    return None if may_follow and any(x.requires_grad(active) for x in active.inputs) else False


def about_types(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a function that looks only at types and ranks."""

    def example(item: Any) -> Any:
        if isinstance(item, torch.Tensor | Traced) and function.__name__ not in (
            "__hash__",
            "__repr__",
        ):
            traced = as_proxy(item)
            return torch.empty(
                [1] * traced.ndim, dtype=getattr(torch, traced._tracer.dtype(traced._value))
            )
        return item.__class__() if isinstance(item, Proxy) else item

    args, kwargs = mapped(example, (args, kwargs))
    return function(*args, **kwargs)
