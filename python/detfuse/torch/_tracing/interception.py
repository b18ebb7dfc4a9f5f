"""Has PyTorch hand the user's calls to the trace, and notes the settings that their code reads."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.hooks import BackwardHook

from detfuse._arrays.dtypes import CPU, device_numbered
from detfuse._calls.parts import DataRead
from detfuse._guards.origin import is_library, place_of, users_line
from detfuse._guards.watch import Watch
from detfuse._tracing.aliasing import Sharing
from detfuse._tracing.tracer import ACTIVE, Tracer
from detfuse.torch import _compat

from .autograd_function import AutogradFunctionCall
from .backward_hooks import intercept
from .dispatch import dispatch
from .library_call import add_library_call
from .proxies import TORCH
from .rerouting import patched_for_proxies
from .tree import mapped

_GETTERS = ("is_", "get_", "_is_", "_get_", "_cuda_get", "_are_")
_ON_STATE = ("manual_seed", "seed", "set_state", "get_state", "clone_state")
_SETTERS = ("set_", "_set_")
_FOLLOWED = ("autocast", "eval_frame", "grad_enabled", "torch_function", "tracing")
"""Each op takes these settings as they are when it is traced, or else they have no bearing."""


class _Interceptor(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_default = (
            function in _compat.functions_that_take_the_default_device()
            and kwargs.get("device") is None
        )
        if is_default and (active := ACTIVE.get()) is not None:
            active.guard.add_setting("PyTorch's default device", _compat.default_device)
            if (device := _compat.default_device()) is not None:
                kwargs = {**kwargs, "device": device}
        return dispatch(function, args, kwargs)


@contextlib.contextmanager
def intercepting(active: Tracer, watch: Watch) -> Iterator[None]:
    observer = _Observer(active, watch)
    watch.observers.append(observer.see)
    had_gradients = torch.is_grad_enabled()
    try:
        with _Interceptor(), patched_for_proxies():
            yield
        if torch.is_grad_enabled() != had_gradients:
            active.refuse("it leaves PyTorch's gradient mode changed: set it in a `with` block")
        for kind, call, *_ in active.journal.steps:
            if kind == "library" and isinstance(call, AutogradFunctionCall):
                call.check_order(active)
    finally:
        watch.observers.clear()
        observer.stop_intercepting()
        torch.set_grad_enabled(had_gradients)
    unseen = "TorchScript" if watch.reads.has_torchscript else observer.unseen
    if watch.reads.has_tensors and unseen:
        watch.effects.note(f"it calls {unseen}, compiled code that may read its tensors")
    if active.calls_pytorch and not active.takes_arrays:
        # Results take their library from the call's arrays, so give it one.
        device = device_numbered(CPU if active.device is None else active.device)
        active.capture(torch.empty(0, device=str(device)))


class _Observer:
    def __init__(self, active: Tracer, watch: Watch) -> None:
        self._active, self._watch = active, watch
        self._undo = contextlib.ExitStack()
        self.unseen: str | None = None
        """A function that the user's code has called, whose ops no hook would see."""

    def see(self, frame: types.FrameType, event: str, function: Any) -> None:
        if event == "call":
            module = str(frame.f_globals.get("__name__"))
            if module == "torch.autograd.grad_mode":
                self._active.modes.guard_gradient_mode()
            elif module.startswith(_compat.TORCHSCRIPT_MODULE):
                self.unseen = "a TorchScript module"
            elif module == "torch" and frame.f_code.co_name == "get_default_device":
                self._active.guard.add_setting("PyTorch's default device", _compat.default_device)
            elif frame.f_code is BackwardHook.__init__.__code__:
                intercept(self._active, frame.f_locals["self"])
        elif event == "c_call":
            self._see_compiled(frame, function, getattr(function, "__self__", None))
        elif event in ("c_return", "c_exception") and function.__name__ == "apply":
            self.stop_intercepting()

    def _see_compiled(self, frame: types.FrameType, function: Any, owner: Any) -> None:
        name, effects = function.__name__, self._watch.effects
        if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
            if name == "apply":
                self._intercept_forward(owner)
        elif name == "as_subclass" and self._watch.reads.step_of(owner) is not None:
            effects.note(f"it wraps a tensor from outside{place_of(users_line(frame))}")
        elif isinstance(owner, torch.Generator):
            if name in _ON_STATE and self._may_have_drawn(owner):
                self._active.refuse(
                    "it seeds or reads a generator after a call that PyTorch has yet to make"
                )
            cause = f"it calls {name}() of a generator{place_of(users_line(frame))}"
            effects.note(cause, may_repeat=True)
        elif isinstance(owner, types.ModuleType | None) and _is_torchs(function):
            self._see_setting(frame, function, name)
        elif getattr(function, "__module__", None) and not is_library(function.__module__):
            self.unseen = f"{function.__module__}.{name}"

    def _may_have_drawn(self, generator: Any) -> bool:
        calls = [step[1] for step in self._active.journal.steps if step[0] == "library"]
        calls = [call for call in calls if not isinstance(call, DataRead)]
        defaults = (torch.default_generator, *torch.cuda.default_generators)
        return any(generator is x for call in calls for x in (*defaults, *call.generators()))

    def _see_setting(self, frame: types.FrameType, function: Callable[[], Any], name: str) -> None:
        if "grad_enabled" in name or "inference_mode" in name:
            self._active.modes.guard_gradient_mode()
        if "autocast" in name:
            for device in (CPU, 0):
                self._active.modes.guard_autocast(device)
        if any(word in name for word in _FOLLOWED):
            return
        if name.startswith(_SETTERS):
            self._watch.effects.note(
                f"it changes a setting of PyTorch's{place_of(users_line(frame))}"
            )
        elif name.startswith(_GETTERS) and _takes_no_argument(function):
            self._active.guard.add_setting(f"PyTorch's {name}()", function)

    def _intercept_forward(self, cls: Any) -> None:
        """`Function.apply` has no hook. So for this one call, `forward` records it instead."""
        forward, thread = cls.forward, threading.get_ident()
        has_context = cls.setup_context is torch.autograd.Function.setup_context

        @functools.wraps(forward)
        def record(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != thread:
                return forward(*args, **kwargs)
            self.stop_intercepting()
            active = self._active
            proxy_types, active.proxy_types = active.proxy_types, TORCH
            try:
                with _compat.no_torch_function(), torch.set_grad_enabled(has_gradients):
                    reason = "it has a backward pass of its own"
                    made = add_library_call(
                        cls, cls.__name__, reason, args[has_context:], kwargs, AutogradFunctionCall
                    )
                    # `apply` would detach an argument that came back, as one written in place does.
                    given = {id(x) for x in args if x is not None}
                    return mapped(lambda x: x._alias(Sharing.ALWAYS) if id(x) in given else x, made)
            finally:
                active.proxy_types = proxy_types

        has_gradients = torch.is_grad_enabled()
        own = inspect.getattr_static(cls, "forward") if "forward" in vars(cls) else None
        self._undo.callback(
            lambda: delattr(cls, "forward") if own is None else setattr(cls, "forward", own)
        )
        cls.forward = staticmethod(record)

    def stop_intercepting(self) -> None:
        self._undo.close()


def _is_torchs(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] == "torch"


@functools.cache
def _takes_no_argument(function: Callable[[], Any]) -> bool:
    try:
        function()
    except Exception:
        return False
    return True
