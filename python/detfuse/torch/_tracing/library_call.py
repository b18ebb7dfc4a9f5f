"""A call that PyTorch makes between the fused parts of a function. `Parts` runs those."""

from __future__ import annotations

import contextlib
import copy
import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from detfuse import _api as df
from detfuse import _core
from detfuse._arrays.dtypes import CPU, device_number, device_numbered, dtype_name, is_device
from detfuse._guards.origin import place_of
from detfuse._guards.reads import is_value
from detfuse._tracing.aliasing import Sharing, View
from detfuse._tracing.number_proxy import Number
from detfuse._tracing.proxies import Traced, as_proxy
from detfuse._tracing.tracer import Tracer, tracer, unwrap, wrap
from detfuse.errors import GradientError, ShapeError
from detfuse.torch import _compat
from detfuse.torch._tensors import as_tensor

from .eager_layouts import EagerLayouts
from .shape_inference import Outcome, example_of, infer
from .tree import leaves, mapped, with_lists_opened

_ASSERTIONS = ("_assert", "_assert_async")
_NOT_FOR_COPIES = frozenset(
    """as_strided as_strided_ as_strided_scatter backward data_ptr grad is_set_to register_hook
    register_post_accumulate_grad_hook resize_ resize_as_ retain_grad set_ share_memory_ storage
    storage_offset untyped_storage""".split()  # noqa: SIM905
)
"""These need the very tensor, with its memory and its history, and PyTorch would get a copy."""
_NORMS = ("batch_norm", "instance_norm", "native_batch_norm", "_native_batch_norm_legit")
_NORM_PARAMETERS = ("input", "weight", "bias", "running_mean", "running_var", "training")


@functools.cache
def _has_cuda() -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return bool(torch.cuda.is_available())


def has_torch_on(device: int | None, on_tensors: bool) -> bool:
    """Whether PyTorch can work on the device. A build for the CPU cannot, though detfuse can."""
    return on_tensors or device in (None, CPU) or _has_cuda()


class Exchange:
    """Carries the arrays of one call between fused parts and PyTorch."""

    def __init__(self, device: int | None, on_tensors: bool) -> None:
        self._own_device = device_numbered(CPU if device is None else device)
        self._on_tensors = on_tensors
        self._is_direct = has_torch_on(device, on_tensors)
        self.device = torch.device(str(self._own_device) if self._is_direct else "cpu")

    def take(self, item: Any) -> Any:
        """An argument of the call or a result of PyTorch's, for the parts."""
        if isinstance(item, list):
            return list(map(self.take, item))
        if isinstance(item, int | float | torch.SymInt | torch.SymFloat):
            return item
        if not self._is_direct:
            return df.asarray(item, device=self._own_device)
        tensor = as_tensor(item)
        return tensor if tensor.device == self.device or tensor.is_meta else tensor.to(self.device)

    def for_pytorch(self, item: Any) -> Any:
        return torch.from_dlpack(item.cpu()) if isinstance(item, df.Array) else item

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        return self.take(torch.empty(shape, dtype=getattr(torch, dtype), device=self.device))

    def as_result(self, array: Any, call: _core.Call) -> Any:
        if self._on_tensors:
            return array
        if getattr(array, "requires_grad", False):
            raise GradientError(
                "a captured tensor requires grad, which the results cannot carry since no argument "
                "is a torch.Tensor: pass tensors, or call under torch.no_grad()"
            )
        return call.as_result(_core.Buffer.of(array))


class _Slot:
    """Stands for a traced value among the arguments."""

    def __init__(self, position: int) -> None:
        self.position = position


class _Whole:
    """Stands for a container that the call gets as it is."""

    def __init__(self, container: Any) -> None:
        self.container = container


class LibraryCall:
    is_users_code = False

    def __init__(self, active: Tracer, function: Any, op: str, reason: str, template: Any) -> None:
        self.op, self.reason, self.origin = op, reason, active.journal.origin
        self._function, self._template = function, template
        self._drops_gradients = active.modes.drops_gradients
        self._autocast = active.modes.autocast_dtype(active.device) if active.on_tensors else None
        self._default_dtype = torch.get_default_dtype()
        is_custom = str(function).partition(".")[0] not in ("aten", "torchvision")
        self.may_have_effects = self.is_users_code or (
            is_custom and isinstance(function, _compat.OPS)
        )
        self.written: Sequence[int] = ()
        """The slots whose tensors it writes. It gets copies, which come back after its results."""
        self.kept: Sequence[int] = ()
        """The positions of the new tensors among the leaves of its result."""
        self.gives_views = False
        self.layouts = EagerLayouts(op)
        self._is_tensor = [False]
        """For each of those leaves. The others are None."""
        self._returned: dict[int, int] = {}
        """By position among those leaves: the slot of an argument that comes back."""

    def __repr__(self) -> str:
        return self.op

    def generators(self) -> list[Any]:
        return [x for x in leaves(self._template) if isinstance(x, torch.Generator)]

    def states(self, exchange: Exchange) -> list[bytes]:
        """Those of the generators that it may draw from."""
        generators = [torch.default_generator, *self.generators()]
        if exchange.device.type == "cuda" and not torch.cuda.is_current_stream_capturing():
            generators.append(torch.cuda.default_generators[exchange.device.index])
        return [generator.get_state().numpy().tobytes() for generator in generators]

    @staticmethod
    def takes_whole(active: Tracer, argument: Any) -> bool:
        """Whether a copy of this container would not do."""
        return False

    def infer(self, active: Tracer, operands: list[Any], device: Any) -> Outcome:
        return infer(active, self, list(map(unwrap, operands)), device)

    def try_out(self, inputs: Sequence[Any], device: Any) -> Any:
        """`invoke`, on tensors that a trace has made up."""
        return self.invoke(inputs, device)

    def invoke(self, inputs: Sequence[Any], device: Any, function: Any = None) -> Any:
        """Under the settings that held where the user's code made the call."""

        def filled(item: Any) -> Any:
            if isinstance(item, _Whole):
                return item.container
            return inputs[item.position] if isinstance(item, _Slot) else item

        args, kwargs = mapped(filled, self._template)
        if is_device(kwargs.get("device")) and torch.device(kwargs["device"]).type != "cpu":
            kwargs["device"] = device
        kind = device.type
        autocast = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
        function, dtype = function or self._function, torch.get_default_dtype()
        if not self._drops_gradients and (autocast, dtype) == (self._autocast, self._default_dtype):
            return function(*args, **kwargs)
        with (
            torch.set_grad_enabled(torch.is_grad_enabled() and not self._drops_gradients),
            torch.autocast(kind, self._autocast, enabled=self._autocast is not None),
            _default_dtype(self._default_dtype),
        ):
            return function(*args, **kwargs)

    def run(self, values: Sequence[Any], exchange: Exchange) -> list[Any]:
        return self.accept(*self.make(values, exchange), exchange)

    def make(self, values: Sequence[Any], exchange: Exchange) -> tuple[list[Any], list[Any]]:
        """What PyTorch was given, and the leaves of what it gave."""
        inputs = list(map(exchange.for_pytorch, values))
        for position in self.written:
            inputs[position] = inputs[position].clone()
        self.layouts.arrange(inputs)
        return inputs, leaves(self.invoke(inputs, exchange.device))

    def accept(self, inputs: list[Any], results: list[Any], exchange: Exchange) -> list[Any]:
        """The values for the parts. It raises unless they are as the trace has them."""
        if [x is not None for x in results] != self._is_tensor:
            self._fail("which results it gives depends on their sizes, or on data")
        if any(results[i] is not inputs[slot] for i, slot in self._returned.items()):
            self._fail("whether it returns its argument depends on data")
        self.layouts.check(results)
        made = [*(results[i] for i in self.kept), *(inputs[i] for i in self.written)]
        return list(map(exchange.take, made))

    def _fail(self, message: str) -> NoReturn:
        raise ShapeError(
            f"{self.op}: {message}{place_of(self.origin[-1] if self.origin else None)}"
        )

    def learn(self, outcome: Outcome) -> None:
        self._is_tensor = [x is not None for x in outcome.results]
        self.written = list(outcome.written)
        self.kept = [
            i for i, x in enumerate(outcome.results) if x is not None and x.is_input is None
        ]
        given = enumerate(outcome.results)
        self._returned = {i: x.is_input for i, x in given if x and x.is_input is not None}
        self.gives_views = any(outcome.results[i].views is not None for i in self.kept)  # type: ignore[union-attr]


@contextlib.contextmanager
def _default_dtype(dtype: Any) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def add_library_call(
    function: Any,
    op: str,
    reason: str,
    args: Any,
    kwargs: dict[str, Any],
    kind: type[LibraryCall] = LibraryCall,
) -> Any:
    """Adds a call of `function` to the trace, and gives its results as proxies."""
    active = tracer()
    if op in _NOT_FOR_COPIES or _updates_statistics(op, args, kwargs):
        active.refuse(f"{op} needs the memory or the history of a tensor, which a traced one lacks")
    if active.open_bodies:
        active.refuse(f"the body of a loop cannot call {op}, since {reason}")
    if is_device(kwargs.get("device")) and device_number(kwargs["device"]) != CPU:
        active.place(kwargs["device"])
    active.modes.refuse_hidden_mode(op)
    slots: dict[int, Any] = {}
    args = [_Whole(x) if kind.takes_whole(active, x) else x for x in args]
    template = mapped(
        functools.partial(_leaf, active, op, slots), with_lists_opened((args, kwargs))
    )
    operands = list(slots.values())
    values = [unwrap(operand) for operand in operands]
    active.locate()
    active.guard.add_setting("PyTorch's default dtype", torch.get_default_dtype)
    call = kind(active, function, op, reason, template)
    if op in _ASSERTIONS:
        active.journal.note("library", call, values, [])
        return None
    device = Exchange(active.device, active.on_tensors).device
    _guard_emptiness(active, values)
    outcome = call.infer(active, operands, device)
    if not (outcome.written or any(outcome.results)):
        active.refuse(f"{op} gives no tensor, so a trace cannot repeat what it does")
    call.learn(outcome)

    made = [*(outcome.results[i] for i in call.kept), *outcome.written.values()]
    results = [_declared(active, op, x) for x in made]
    active.journal.note("library", call, values, results)
    fresh = iter(map(wrap, results))
    new = {position: next(fresh) for position in call.kept}
    for position, written in zip(call.written, fresh, strict=True):
        operands[position]._assign(written)
    for position, result in enumerate(outcome.results):
        if result is not None and result.is_input is not None:
            new[position] = operands[result.is_input]
        elif result is not None and result.views is not None:
            new[position]._link(View(operands[result.views]._cell, Sharing.UNKNOWN))
    call.layouts.learn(active, call, operands, {i: new[i] for i in call.kept}, device)
    return outcome.rebuild([new.get(position) for position in range(len(outcome.results))])


def _guard_emptiness(active: Tracer, values: list[_core.Value]) -> None:
    """Many ops leave an empty tensor alone, so what they do to one says nothing about others."""
    for value in values:
        if value.is_tensor and 0 in (sizes := example_of(value, 1)[0]):
            size = active.apply("shape", [value])[sizes.index(0)]
            if size.example() is not None:
                active.number(active.apply("eq", [size, 0]))


def _updates_statistics(op: str, args: Any, kwargs: dict[str, Any]) -> bool:
    """A norm's write to its running statistics leaves no mark that `infer` could see."""
    if op.partition(".")[0] not in _NORMS:
        return False
    given = dict(zip(_NORM_PARAMETERS, args, strict=False), **kwargs)
    trains = given.get("training", given.get("use_input_stats", True))
    return isinstance(given.get("running_mean"), torch.Tensor | Traced) and bool(trains)


def _leaf(active: Tracer, op: str, slots: dict[int, Any], item: Any) -> Any:
    if isinstance(item, torch.Tensor | Traced | Number):
        item = as_proxy(item)
        slots.setdefault(id(item), item)
        return _Slot(list(slots).index(id(item)))
    if isinstance(item, np.ndarray):
        return copy.copy(item)
    kept = item.container if isinstance(item, _Whole) else item
    if active.watch is not None and not (is_value(kept) or isinstance(kept, type)):
        # The call keeps this very object, where the guard would let an equal one pass.
        if (step := active.watch.reads.step_of(kept)) is not None:
            active.guard.add_identity(step, kept)
        else:
            active.watch.effects.note(f"it passes a new {type(item).__qualname__} to {op}")
    return item


def _declared(active: Tracer, op: str, result: Any) -> _core.Value:
    if result.layout != torch.strided:
        active.refuse(f"{op} gives a tensor of layout {result.layout}, and traced ones are dense")
    if result.device.type != "cpu":
        active.place(result.device)
    name = f"{op}{len(active.parameters)}"
    return active.declare(
        name, active.graph.input_sized(name, str(dtype_name(result.dtype)), result.sizes)
    )
