"""Runs the user's code as a test, and takes back what it did to objects and tensors outside."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from detfuse._guards.builder import GuardBuilder, constant
from detfuse._guards.effects import Effects, Refused
from detfuse._guards.watch import Watch
from detfuse._tracing.tracer import Tracer
from detfuse.torch import _compat

from .recipes import unobserved


def _change(effects: Effects) -> str | None:
    """In words, a change to something that `effects` has kept."""
    effects.cause = None
    try:
        effects.settle(lambda proxy: proxy, lambda _: True)
    except Refused as refused:
        return refused.message.partition(",")[0]
    return effects.cause


class _Reached(Effects):
    """Also keeps each object on its own, to tell which of them change."""

    def __init__(self) -> None:
        super().__init__()
        self.each: list[tuple[Any, Effects]] = []
        """With the object, or with the name of a global."""
        self.misses: dict[Any, int] = {}
        self.torch_states: list[tuple[Any, Any]] = []

    def _apart(self, item: Any) -> Effects:
        self.each.append((item, Effects()))
        return self.each[-1][1]

    def keep(self, holder: Any, *args: Any, **kwargs: Any) -> None:
        super().keep(holder, *args, **kwargs)
        self._apart(holder).keep(holder, *args, **kwargs)

    def keep_entry(self, members: Any, key: str, name: str) -> None:
        super().keep_entry(members, key, name)
        self._apart(key).keep_entry(members, key, name)

    def keep_array(self, array: Any, name: str) -> bytes:
        self._apart(array).keep_array(array, name)
        return super().keep_array(array, name)

    def keep_generator(self, generator: Any, name: str) -> None:
        super().keep_generator(generator, name)
        self._apart(None).keep_generator(generator, name)

    def keep_cache(self, cached: Any) -> None:
        self.misses[cached] = cached.cache_info().misses

    def keep_opaque(self, item: Any) -> None:
        if isinstance(item, torch.Generator):
            with unobserved():
                self.torch_states.append((item, item.get_state()))

    def undo(self) -> None:
        self.rewind()
        self.clean_up()
        for cached, misses in self.misses.items():
            if cached.cache_info().misses != misses:
                cached.cache_clear()
        for generator, state in self.torch_states:
            generator.set_state(state)


class _KeptTensor:
    def __init__(self, tensor: Any) -> None:
        self.tensor, self._data = tensor, tensor.data
        self._bytes = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
        self._before, self._writes_before = self._bytes.clone(), self._writes()

    def _writes(self) -> int:
        return 0 if self.tensor.is_inference() else _compat.write_count(self.tensor)

    def undo(self) -> bool:
        """Whether it was written."""
        is_moved = not self.tensor.is_set_to(self._data)
        if is_moved:
            self.tensor.data = self._data
        is_changed = not torch.equal(self._bytes, self._before)
        if is_changed:
            self._bytes.copy_(self._before)
        return is_moved or is_changed or self._writes() != self._writes_before


class DryRun:
    """One run. It finds outside objects as a trace does, and so misses what a trace would."""

    def __init__(self, owner: Any, inputs: Sequence[Any]) -> None:
        guard = GuardBuilder()
        self._reached = _Reached()
        self._watch = Watch(guard, self._reached, None, "")  # type: ignore[arg-type]
        for root in (owner, owner.forward, owner.setup_context):
            self._watch.reads.add_root(constant(root, owner.__name__), root)
        self._watch.observers.append(self._keep_tensors)
        self._tensors: list[_KeptTensor] = []
        self._seen = 0
        self._changed: list[tuple[Any, str]] = []
        self._written: list[Any] = []
        self._inputs = set(map(id, inputs))
        self._arguments: set[int] = set()

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        for name, item in (*enumerate(args), *kwargs.items()):
            self._add_argument(item, f"args[{name!r}]")
        self._reached.keep_opaque(torch.default_generator)
        self._keep_tensors()
        try:
            return self._watch.run(function, args, kwargs)
        finally:
            with unobserved():
                changes = ((item, _change(kept)) for item, kept in self._reached.each)
                self._changed = [(item, change) for item, change in changes if change]
                self._reached.undo()
                self._written = [x.tensor for x in reversed(self._tensors) if x.undo()]
                self._tensors.clear()

    def _add_argument(self, item: Any, name: str) -> None:
        if isinstance(item, list | tuple | dict):
            self._reached.keep(item, name)
            for key, part in item.items() if isinstance(item, dict) else enumerate(item):
                self._add_argument(part, f"{name}[{key!r}]")
        elif isinstance(item, torch.Tensor) and id(item) in self._inputs:
            return
        else:
            self._watch.add_argument(item, name)
        self._arguments |= {id(item), id(getattr(item, "__dict__", item))}

    def _keep_tensors(self, *_: Any) -> None:
        found = self._watch.reads.tensors
        if len(found) > self._seen:
            with unobserved():
                self._tensors += map(_KeptTensor, filter(_has_memory, found[self._seen :]))
            self._seen = len(found)

    def later_change(self) -> str | None:
        """What has changed since, among all that the code could reach."""
        if any(x.getstate() != state for x, state in self._reached.python_generators.items()):
            return "it draws from random"
        return _change(self._reached)

    def change_within_reach(self, active: Tracer) -> str | None:
        """What the code changed, among all that the trace could reach."""
        assert active.watch is not None
        holders = active.watch.effects.holders | self._arguments
        names = {name.rpartition(".")[2] for name in active.guard.names}
        for item, change in self._changed:
            if isinstance(item, str):
                if item in names:
                    return change
            elif item is not None and (id(item) in holders or active.watch.reads.step_of(item)):
                return change
        inputs = [x.array for x in active.inputs if isinstance(x.array, torch.Tensor)]
        with unobserved():
            is_read = any(_compat.shares_memory(x, y) for x in self._written for y in inputs)
        return "it writes to a tensor" if is_read else None


def _has_memory(tensor: Any) -> bool:
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_plain and is_dense and not tensor.is_meta and not torch.nn.parameter.is_lazy(tensor)
