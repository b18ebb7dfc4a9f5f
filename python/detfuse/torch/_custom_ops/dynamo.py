"""What Dynamo traces in place of a fused function's call: a call of a custom op.

The function itself must run natively to be recorded. That happens at compile time, in `_record`,
which leaves a `_Compiled` on the function's `Recordings`. Dynamo then reads that like any other
object of the program, so that the captured tensors become inputs of its graph, with guards.
"""

from __future__ import annotations

import functools
import itertools
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from detfuse import _core
from detfuse._calls.fused import Fused
from detfuse._calls.parts import has_library_calls
from detfuse.torch import _compat
from detfuse.torch._compat import DynamoFrame, DynamoValue
from detfuse.torch._tracing.proxies import has_hook

from .invocation import Invocation
from .recording import Recording, take_apart

_NAMES = (f"recording{number}" for number in itertools.count())
_latest = threading.local()
comptime = _compat.load_comptime()


def call_function(fused: Fused, /, *args: Any, **kwargs: Any) -> Any:
    function = fused._function
    owner = function.__self__ if isinstance(function, types.MethodType) else function
    return _call(fused, None, owner, args, kwargs)


def call_method(fused: Fused, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not torch.compiler.is_dynamo_compiling():
        return fused.__get__(instance)(*args, **kwargs)
    return _call(fused, instance, instance, args, kwargs)


def _call(
    fused: Fused, instance: Any, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    key, leaves = take_apart(args, kwargs)  # noqa: RUF059
    comptime(_record)
    name = _take_name()
    if not name:  # Dynamo has resumed here after a graph break.
        return _call_natively(fused, instance, args, kwargs)
    compiled = getattr(fused._recordings, name)
    tensors = [_follow(owner, path) if path else tensor for path, tensor in compiled.captured]
    return compiled.invocation.run(leaves + tensors)


def _follow(module: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        module = getattr(module, name)
    return module


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _take_name() -> str:
    return str(vars(_latest).pop("name", ""))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call_natively(
    fused: Fused, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    return _bound(fused, instance)(*args, **kwargs)


def _bound(fused: Fused, instance: Any) -> Fused:
    return fused if instance is None else fused.__get__(instance)


class _Compiled:
    def __init__(
        self, frame: DynamoFrame, fused: Fused, owner: Any, key: tuple[Any, ...], leaves: list[Any]
    ) -> None:
        recording = Recording(fused._function, fused._name, key, leaves, may_autocast=True)
        if recording.effect is not None:
            raise TypeError(recording.effect)
        if has_library_calls(recording.journal):
            raise TypeError("PyTorch runs some of its ops")
        _refuse_stale(frame, recording)
        self.settings = recording.settings
        self.invocation = Invocation(fused, key, leaves, recording)
        tensors = recording.captured_arguments()
        paths = {id(tensor): path for path, tensor in _attribute_paths(owner, tensors)}
        self.captured = [
            (tuple(paths[id(tensor)].split(".")), None) if id(tensor) in paths else ((), tensor)
            for tensor in tensors
        ]
        """Each as a path from the owner, or else itself."""
        held = [
            None if path else item
            for (path, _), (item, _) in zip(self.captured, recording.captured.values(), strict=True)
        ]
        self.is_current = _outside_test(recording.test, fused._function, held)


def _refuse_stale(frame: DynamoFrame, recording: Recording) -> None:
    """A recording reads real objects, which do not yet show what the compiled code has written."""
    if recording.watch is None:
        return
    if (pending := frame.pending_writes()) is None:
        raise TypeError("this PyTorch does not show what the compiled code has changed")
    if not pending.objects.isdisjoint(recording.watch.effects.holders):
        raise TypeError("it reads a container or a closure that the compiled code changes")
    for owner, members, name in pending.attributes:
        if recording.watch.reads.may_have_read(owner, members, name):
            raise TypeError(f"it reads {name}, which the compiled code sets before the call")
    if recording.guard.tests_contents and frame.has_written_input():
        raise TypeError("its Python code reads an array that the compiled code may have written")


def _outside_test(guard: _core.Guard, function: Any, held: list[Any]) -> Callable[..., bool]:
    """Whether what a function read from outside is as it was, and still has the arrays `held`."""
    is_method = isinstance(function, types.MethodType)
    reference = weakref.WeakMethod(function) if is_method else lambda: function

    def is_current() -> bool:
        found = _core.Call((), {}).test(guard, reference())
        return isinstance(found, tuple) and all(
            old is None or old is new for old, new in zip(held, found, strict=True)
        )

    return is_current


def _attribute_paths(owner: Any, arrays: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Each dotted path that leads from a module to one of `arrays`, with that array."""
    if not arrays or not isinstance(owner, torch.nn.Module):
        return
    wanted = set(map(id, arrays))
    for prefix, module in owner.named_modules(remove_duplicate=False):
        homes = _compat.own_parameters(module), _compat.own_buffers(module), vars(module)
        for name, value in itertools.chain.from_iterable(home.items() for home in homes):
            if id(value) in wanted:
                yield f"{prefix}.{name}" if prefix else name, value


def _record(context: Any) -> None:
    """Runs while Dynamo traces `_call`, whose locals it reads."""
    frame = DynamoFrame(context)
    try:
        if not frame.local("fused").is_from_outside():
            raise TypeError("it is made inside the compiled code: fuse it once, outside")
        # A recording is for one function and instance. Each bound method is a new object.
        frame.local("fused").guard_identity("_recordings")
        frame.local("owner").guard_identity()
        fused, instance, owner = (
            frame.local(name).real_object() for name in ("fused", "instance", "owner")
        )
        values = frame.local("leaves").items()
        leaves = [_leaf(value) for value in values]
        if not fused._is_built_in and any(has_hook(x.python_type()) for x in values):
            raise TypeError("an argument is of a subclass of torch.Tensor")
        key = frame.local("key").constant()
        compiled = _Compiled(frame, _bound(fused, instance), owner, key, leaves)
    except Exception as error:
        # The call then runs outside the graph, where it raises whatever is wrong with it.
        frame.graph_break(f"detfuse cannot record this call: {type(error).__name__}: {error}")
    make_test = functools.partial(_with_settings, compiled.is_current, compiled.settings)
    frame.local("fused").guard_with(make_test, "what a fused function reads from outside")
    _latest.name = next(_NAMES)
    setattr(fused._recordings, _latest.name, compiled)


def _with_settings(
    test: Callable[..., bool], settings: list[Callable[[], Any]]
) -> Callable[..., bool]:
    """`test`, which now also fails once a setting has changed."""
    # Guards run where the compiled code starts, outside its `with` blocks, and so does this.
    at_start = [read() for read in settings]
    return lambda *_: [read() for read in settings] == at_start and test()


def _leaf(value: DynamoValue) -> Any:
    if value.is_constant():
        if value.python_type() is types.FunctionType:
            value.guard_identity()  # Dynamo's own guard does not cover its closure.
        return value.constant()
    if not issubclass(value.python_type(), torch.Tensor | int | float):
        raise TypeError(f"an argument is a {value.python_type().__qualname__}")
    return value.example()


_compat.run_natively(call_method)
