"""A plain run that shows whether some code can be replayed, and on what a replay depends.

A replay runs no Python and none of the host's ops. So the code must have no effect and no wait,
and all that it read must stay as it was. The tracer's `Watch` finds what it read.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from detfuse._calls.fused import Fused
from detfuse._core import Call, Guard
from detfuse._guards.builder import GuardBuilder
from detfuse._guards.effects import Effects
from detfuse._guards.origin import is_library
from detfuse._guards.watch import Watch
from detfuse.torch import _compat
from detfuse.torch._compat import tree_leaves
from detfuse.torch._waits import why_it_waits

from ..stock import has_hooks

_MOST_STEPS = 500_000
"""The guard runs while the GPU does, so it may be far longer than a fused function's."""
_MOST_HOST_ELEMENTS = 4096
_KNOWN_OPS = ("aten", "prim", "prims", "profiler", "torchvision")
"""These launch on the current stream. Another's kernel might miss the graph, in silence."""
_READS = {"tolist", "numpy", "item"}


def why_not_tried(model: torch.nn.Module) -> str | None:
    """What rules a graph out before any run."""
    for name, module in model.named_modules():
        if name and has_hooks(module):
            return f"{name} has a hook"
        if module.training:
            return f"{name} is in training mode"
        if name and _compat.is_compiled(module):
            return f"{name} is under torch.compile"
    return None


class Conditions:
    """Those under which a replay gives what a plain run would."""

    def __init__(self, guard: Guard, tensors: list[Tensor]) -> None:
        self._guard = guard
        # Held, so that a replay which turns out to be stale has read only live memory.
        self._storages = [x.untyped_storage() for x in tensors if x.layout == torch.strided]
        self._addresses = self._addresses_now()

    def _addresses_now(self) -> list[int]:
        return list(map(torch.UntypedStorage.data_ptr, self._storages))

    def is_safe(self) -> bool:
        """Whether a replay may start, before it is known whether its results are of use."""
        return self._addresses_now() == self._addresses

    def hold_for(self, model: torch.nn.Module) -> bool:
        return isinstance(Call((), {}).test(self._guard, model), tuple)


def rehearse(
    model: torch.nn.Module, run: Callable[[], Any], device: torch.device
) -> tuple[Any, Conditions | str]:
    """What `run` gives, and then the conditions of its replay, or why there can be none."""
    guard, effects = GuardBuilder(), Effects()
    watch = _Watch(guard, effects, model, "model", _MOST_STEPS)
    watch.reads.add_whole(model.modules())  # Fused methods read modules that they never call.
    with _Ops(device, effects) as ops:
        results = watch.run(run, (), {})
    effects.note_changes()
    tensors = watch.reads.tensors
    if not ops.written.isdisjoint(_address(x) for x in tensors if x.numel() > 0):
        effects.note("it writes to a tensor that it did not make")
    for tensor in tensors:
        step = watch.reads.step_of(tensor)
        assert step is not None
        guard.add_fact(step, _place_of, _place_of(tensor))
        if tensor.device != device:  # Its values may have become a kernel's arguments.
            if tensor.numel() > _MOST_HOST_ELEMENTS or not tensor.is_cpu:
                effects.note(f"it has {guard.names[step]} on another device")
            else:
                guard.add_fact(step, Tensor.tolist, tensor.tolist())
    guard.add_setting("torch.nn.functional", lambda: tuple(vars(torch.nn.functional).values()))
    return results, effects.cause or Conditions(guard.build(), tensors)


def _address(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr()) if tensor.layout == torch.strided else 0


def _place_of(tensor: Tensor) -> Any:
    if tensor.layout != torch.strided:
        return object()  # It equals no other, since such a tensor's memory may move unseen.
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class _Watch(Watch):
    def _enter(self, frame: types.FrameType) -> None:
        if frame.f_code is Fused.__call__.__code__ and not frame.f_locals["self"]._is_built_in:
            name = frame.f_locals["self"]._name
            self.effects.note(f"it calls {name}, a fused function, which tests its own conditions")
        super()._enter(frame)

    def _call_compiled(self, frame: types.FrameType, function: Any) -> None:
        owner, module = getattr(function, "__self__", None), getattr(function, "__module__", None)
        if isinstance(owner, Tensor) and function.__name__ in _READS:
            self.effects.note(f"it reads a tensor by {function.__name__}()")
        elif module and not is_library(module):
            self.effects.note(f"it calls {module}.{function.__name__}, which is compiled code")
        super()._call_compiled(frame, function)


class _Ops(_compat.DispatchMode):
    def __init__(self, device: torch.device, effects: Effects) -> None:
        super().__init__()
        self._device, self._effects = device, effects
        self.written: set[int] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Under `inference_mode`, an op arrives whole where it would have become others.
        if torch.is_inference_mode_enabled() and _compat.is_composite(op):
            with self:
                return _compat.call_composite(op, args, kwargs)
        results = op(*args, **kwargs)
        if reason := self._why_not_captured(op, args, kwargs, results):
            self._effects.note(f"{op.overloadpacket.__name__} {reason}")
        parameters = _compat.schema_of(op).arguments
        given = dict(zip((x.name for x in parameters), args, strict=False)) | kwargs
        for parameter in parameters:
            if parameter.alias_info is not None and parameter.alias_info.is_write:
                self.written.update(map(_address, _tensors_in(given.get(parameter.name))))
        return results

    def _why_not_captured(self, op: Any, args: Any, kwargs: Any, results: Any) -> str | None:
        if op.namespace not in _KNOWN_OPS:
            return "is a custom op"
        if op is torch.ops.aten.lift_fresh.default:
            return "copies from the host"
        if any(x.device != self._device for x in _tensors_in(results)) and not op.is_view:
            return "runs on the host"
        return why_it_waits(op, args, kwargs)


def _tensors_in(item: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(item) if isinstance(leaf, Tensor)]
