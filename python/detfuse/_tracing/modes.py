"""How PyTorch's gradient mode and autocast change the ops of a trace."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from detfuse import _core
from detfuse._arrays.dtypes import CPU
from detfuse._guards.builder import GuardBuilder
from detfuse.errors import GradientError

from . import autocast


class Modes:
    def __init__(self, guard: GuardBuilder, may_autocast: bool) -> None:
        self._guard = guard
        self._torch: Any = sys.modules.get("torch")
        self.may_autocast = may_autocast
        self._began_with_gradients = self._torch is not None and self._has_gradients()
        self._switches_gradients = False
        self._constants: dict[int, _core.Value] = {}
        """By id, for values that were read with gradients off: the same with no gradient."""

    def _has_gradients(self) -> bool:
        """In inference mode, autograd records nothing even under `enable_grad`."""
        return self._torch.is_grad_enabled() and not self.is_inferring

    @property
    def is_inferring(self) -> bool:
        return self._torch is not None and self._torch.is_inference_mode_enabled()

    @property
    def drops_gradients(self) -> bool:
        """Whether the function has itself turned gradients off."""
        return self._began_with_gradients and not self._has_gradients()

    @property
    def hides_switches(self) -> bool:
        """Whether the function may turn gradients off, unseen since they were off already."""
        return self._switches_gradients and not self._began_with_gradients

    def is_dropping(self, value: _core.Value) -> bool:
        """Whether an op that read `value` now would cut off a gradient that it may have."""
        is_constant = "float" not in value.dtype or self._constants.get(id(value)) is value
        return self.drops_gradients and not is_constant

    def guard_gradient_mode(self) -> None:
        """The function looks at the mode or sets it, so it is traced apart for each."""
        self._switches_gradients = True
        self._guard.add_setting("PyTorch's gradient mode", self._torch.is_grad_enabled)
        self.guard_inference_mode()

    def guard_inference_mode(self) -> None:
        self._guard.add_setting("PyTorch's inference mode", self._torch.is_inference_mode_enabled)

    def guard_autocast(self, device: int | None) -> None:
        """The function looks at autocast's state or sets it."""
        kind = "cpu" if device in (None, CPU) else "cuda"
        for name, read in (("", "is_autocast_enabled"), ("'s type", "get_autocast_dtype")):
            self._guard.add_setting(
                f"autocast{name} on {kind}", functools.partial(getattr(self._torch, read), kind)
            )

    def autocast_dtype(self, device: int | None) -> Any:
        """The half type of autocast, or None where it is off. The answer is guarded."""
        if not self.may_autocast:
            return None
        torch, kind = self._torch, "cpu" if device in (None, CPU) else "cuda"
        self.guard_autocast(device)
        return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None

    def apply(
        self,
        apply: Callable[[str, list[Any]], Any],
        op: str,
        arguments: list[Any],
        device: int | None,
    ) -> Any:
        """`apply(op, arguments)`, with autocast's casts, and no gradient where those are off."""
        if self._torch is None:
            return apply(op, arguments)
        self.refuse_hidden_mode(op)
        arguments = list(arguments)
        if self.may_autocast:
            arguments = autocast.with_casts(op, arguments, device, self.autocast_dtype, apply)
        if not self.drops_gradients:
            return apply(op, arguments)
        results = apply(op, self._detached(apply, arguments))
        for result in results if isinstance(results, list) else [results]:
            self._constants[id(result)] = result
        return results

    def _detached(self, apply: Callable[[str, list[Any]], Any], item: Any) -> Any:
        if isinstance(item, list):
            return [self._detached(apply, part) for part in item]
        if not isinstance(item, _core.Value) or item.is_uniform or "float" not in item.dtype:
            return item
        if id(item) not in self._constants:
            detached = self._constants[id(item)] = apply("detach", [item])
            self._constants[id(detached)] = detached
        return self._constants[id(item)]

    def refuse_hidden_mode(self, op: str) -> None:
        """In a call with gradients off, a trace cannot follow the function's own switches."""
        if not self.hides_switches:
            return
        if op == "grad" or self._has_gradients():
            raise GradientError(
                "a fused function that is called with gradients off cannot turn them on, or mix "
                "detfuse.grad with torch.no_grad: call it with gradients on"
            )
