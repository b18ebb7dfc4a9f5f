"""What Dynamo traces in place of a fused function's call: a call of a registered op.

The function itself must run natively to be recorded. That happens at compile time, in `_record`,
which leaves a `_Compiled` on the function's `Recordings`. Dynamo then reads that like any other
object of the program, so that the captured tensors become inputs of its graph, with guards.
"""

from __future__ import annotations

import itertools
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._dynamo.comptime import comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource

from detfuse import _core
from detfuse._calls.fused import Fused
from detfuse._calls.parts import has_library_calls
from detfuse.torch._tracing.proxies import has_hook

from .invocation import Invocation
from .pending_writes import refuse_stale
from .recording import Recording, take_apart
from .registration import run_natively

_NAMES = (f"recording{number}" for number in itertools.count())
_latest = threading.local()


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
        self, context: Any, fused: Fused, owner: Any, key: tuple[Any, ...], leaves: list[Any]
    ) -> None:
        recording = Recording(fused._function, fused._name, key, leaves, may_autocast=True)
        if recording.effect is not None:
            raise TypeError(recording.effect)
        if has_library_calls(recording.journal):
            raise TypeError("PyTorch runs some of its ops")
        refuse_stale(context, recording)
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
        homes = module._parameters, module._buffers, vars(module)
        for name, value in itertools.chain.from_iterable(home.items() for home in homes):
            if id(value) in wanted:
                yield f"{prefix}.{name}" if prefix else name, value


def _record(context: Any) -> None:
    """Runs while Dynamo traces `_call`, whose locals it reads."""

    def local(name: str) -> Any:
        return context.get_local(name)._i_will_not_complain_if_bc_breaks_VariableTracker().realize()

    try:
        if local("fused").source is None:
            raise TypeError("it is made inside the compiled code: fuse it once, outside")
        _guard_recording(local("fused"), local("owner"))
        fused, instance, owner = (_object(local(name)) for name in ("fused", "instance", "owner"))
        variables = [variable.realize() for variable in local("leaves").items]
        leaves = [_leaf(variable) for variable in variables]
        if not fused._is_built_in and any(has_hook(x.python_type()) for x in variables):
            raise TypeError("an argument is of a subclass of torch.Tensor")
        key = context.get_local("key").as_python_constant()
        compiled = _Compiled(context, _bound(fused, instance), owner, key, leaves)
    except Exception as error:
        # The call then runs outside the graph, where it raises whatever is wrong with it.
        context.graph_break(f"detfuse cannot record this call: {type(error).__name__}: {error}")
    _guard_with(local("fused").source, compiled.is_current, compiled.settings)
    _latest.name = next(_NAMES)
    setattr(fused._recordings, _latest.name, compiled)


def _guard_recording(fused: Any, owner: Any) -> None:
    """A recording is for one function and instance. Each bound method is a new object."""
    _guard_identity(AttrSource(fused.source, "_recordings"))
    _guard_identity(owner.source)


def _guard_with(source: Any, test: Callable[..., bool], settings: list[Callable[[], Any]]) -> None:
    """Has Dynamo compile again when `test` fails, or a setting has changed."""

    def install(builder: Any, guard: Any) -> None:
        # Guards run where the compiled code starts, outside its `with` blocks, and so does this.
        at_start = [read() for read in settings]

        def holds(*_: Any) -> bool:
            return [read() for read in settings] == at_start and test()

        name = next(_NAMES)
        builder.add_python_lambda_leaf_guard_to_root(
            [f"{name}()"], ["what a fused function reads from outside"], closure_vars={name: holds}
        )

    install_guard(source.make_guard(install))


def _guard_identity(source: Any) -> None:
    if source is not None:
        install_guard(source.make_guard(GuardBuilder.ID_MATCH))


def _object(variable: Any) -> Any:
    return variable.value if hasattr(variable, "value") else variable.as_python_constant()


def _leaf(variable: Any) -> Any:
    if variable.is_python_constant():
        if variable.python_type() is types.FunctionType:
            _guard_identity(variable.source)  # Dynamo's own guard does not cover its closure.
        return variable.as_python_constant()
    if not issubclass(variable.python_type(), torch.Tensor | int | float):
        raise TypeError(f"an argument is a {variable.python_type().__qualname__}")
    return variable.as_proxy().node.meta["example_value"]


run_natively(call_method)
