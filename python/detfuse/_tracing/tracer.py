"""The state of one trace, and the way of values to and from its C++ graph."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from detfuse import _core
from detfuse._arrays.dtypes import CPU, DeviceLike, current_gpu, device_number, device_numbered
from detfuse._arrays.interop import KINDS, is_array, refuse_object
from detfuse._arrays.tensor import Proxy
from detfuse._core import Kind, Reach, Test
from detfuse._guards.builder import GuardBuilder, Path, constant
from detfuse._guards.origin import calls_since, end_at_users_line, place_of, users_line
from detfuse._guards.watch import Watch
from detfuse._torch_support import torch_support
from detfuse.errors import ArgumentError, Error, SourceLine

from .journal import Journal
from .modes import Modes

ACTIVE: contextvars.ContextVar[Tracer | None] = contextvars.ContextVar("tracer", default=None)

MAX_NUMBER_INPUTS = 64
"""So many of a function's own numbers may become inputs. Each is an argument of its kernels."""

_INTEGER_OPERANDS = frozenset("add sub mul div eq ne lt le gt ge minimum maximum clamp".split())  # noqa: SIM905


class ProxyTypes(NamedTuple):
    """The classes of proxy that suit one library's code."""

    tensor: Callable[[_core.Value], Any]
    integer: Callable[[_core.Value], Any]
    real: Callable[[_core.Value], Any]
    scalar: Callable[[_core.Value], Any]
    """For a loop index, and what is computed from it and numbers alone."""
    truth: Callable[[_core.Value], Any]
    is_pytorchs: bool = False


class Tracer:
    """One run of a function over proxies.

    All that the function does to the graph, or learns from it, passes through here to the journal.
    """

    def __init__(
        self, name: str, device: int | None, proxy_types: ProxyTypes, on_tensors: bool
    ) -> None:
        self.name = name
        self.graph = _core.Graph(name)
        self.journal = Journal()
        self.guard = GuardBuilder()
        self.proxy_types = proxy_types
        self.on_tensors = on_tensors
        """Whether the call's arguments and results are PyTorch's."""
        self.modes = Modes(self.guard, may_autocast=on_tensors)
        self.watch: Watch | None = None
        """Set while the user's own code is traced."""
        self.device = device
        """Where the call runs; None while nothing has said."""
        self.parameters: list[tuple[str, Any, Path | None]] = []
        """The graph's: each one's name and value, and for an argument the guard's way to it."""
        self.captured: dict[int, tuple[Any, Any]] = {}
        """By id, in order of use: the arrays and numbers that the function used without receiving
        them, each with its proxy."""
        self.varying: tuple[type, ...] | None = None
        """The types of Python number that are likely to differ in the next trace, and so become
        inputs rather than constants. None if none may."""
        self.origin: Sequence[SourceLine] | None = None
        """If set, it takes the place of the user's lines that are running."""
        self.given: list[tuple[Path, Any]] = []
        """The arguments that `watch` looks into: PyTorch's tensors, and of `Kind.OBJECT`."""
        self.pins_integers = False
        """Whether sizes and integer arguments are Python's own, with their values guarded."""
        self.earlier_failure: Error | None = None
        """An earlier call's deferred failure, which a data read met. Nothing may catch it."""
        self.takes_arrays = device is not None
        self.calls_pytorch = False
        self.inputs: list[Any] = []
        """A `strides.Input` for each array that is an argument or captured."""
        self.open_bodies = 0
        self.writes = 0
        self.refusals = 0
        self.recipes: dict[int, Callable[[], Any]] = {}
        """By id: for each value that needs no argument's data, a way to compute it at once."""
        self.of_sizes: set[int] = set()
        """Those of `recipes` that read no tensor from outside either."""
        self.compared: set[int] = set()
        """The steps of the guard that reach a tensor whose elements it compares."""
        self.shown: list[tuple[Any, _core.Value]] = []
        """The tensors that NumPy has seen, each with the value that it had then."""
        self.reader: Any = None
        """A `DataReader`, while Python may look at data."""
        self.before_effects: Callable[[], None] | None = None
        """While the trace may start again: see `Effects`."""
        self._copies: dict[int, tuple[Any, Any, Any]] = {}

    def run(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Runs the traced function. Origins start here."""
        try:
            if self.watch is None:
                return function(*args, **kwargs)
            return self.watch.run(function, args, kwargs)
        except Error as error:
            end_at_users_line(error)
            raise
        finally:
            self.graph.set_origin([])

    def call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Calls back into what may be the user's code."""
        if self.watch is None:
            return function(*args, **kwargs)
        return self.watch.call(function, args, kwargs)

    def call_own(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The reverse. It only saves time."""
        if self.watch is None:
            return function(*args, **kwargs)
        return self.watch.call_own(function, *args, **kwargs)

    def note_call_of_pytorch(self) -> None:
        """A function that takes no array then works on tensors, as it would in eager mode."""
        self.calls_pytorch = True
        if not self.takes_arrays:
            self.on_tensors = self.modes.may_autocast = True

    def release(self) -> None:
        """Lets go of the caller's arrays. Proxies and their tracer are a cycle, which lingers."""
        for source in self.inputs:
            source.array = None
        self.watch = self.before_effects = self.reader = None
        for held in (self.captured, self.given, self.recipes, self._copies):
            held.clear()

    def can_read_data(self) -> bool:
        return self.reader is not None and self.watch is not None and not self.open_bodies

    def locate(self) -> None:
        """Tells the graph which line of the user's is running."""
        origin = calls_since(Tracer.run.__code__) if self.origin is None else self.origin
        self.journal.origin = origin
        self.graph.set_origin(origin)

    def refuse(self, message: str) -> NoReturn:
        """Raises for what a trace cannot do as eager mode does."""
        line = users_line() if self.watch is not None else None
        self.refusals += 1
        raise ArgumentError(f"{self.name}: {message}{place_of(line)}")

    def apply(self, op: str, arguments: list[Any]) -> Any:
        self.locate()
        return self.journal.apply(op, arguments)

    def declare(self, name: str, value: Any, path: Path | None = None) -> Any:
        """Takes note of a new parameter of the graph. The journal then numbers them in order."""
        self.journal.encode(value)
        self.parameters.append((name, value, path))
        return value

    def capture(self, array: Any) -> Any:
        """The proxy for an array that the function did not receive."""
        step = None if self.watch is None else self.watch.reads.step_of(array)
        if self.watch is not None and step is None:
            array = self._as_it_is_now(array)
        if self.watch is not None and step is None and self.modes.is_inferring:
            # The trace keeps a tensor that the function made, which autograd could not save.
            self.modes.guard_inference_mode()
        if id(array) not in self.captured:
            name = f"captured{len(self.captured)}"
            proxy = self.proxy_types.tensor(self.declare_captured(name, array))
            shown = "a captured array" if step is None else self.guard.names[step]
            path = None if step is None else self.guard.child(step, Reach.PARENT, None)
            proxy._is_input(shown, array, path, has_layout=self.varying is not None)
            self.captured[id(array)] = array, proxy
        return self.captured[id(array)][1]

    def as_captured(self, array: Any) -> tuple[Any, Any]:
        """The array, or the latest copy that `capture` made of it, and its proxy if any."""
        _, _, array = self._copies.get(id(array), (None, None, array))
        return self.captured.get(id(array), (array, None))

    def _as_it_is_now(self, array: Any) -> Any:
        """A copy of an array that the function made, and may yet change through NumPy."""
        elements = array
        if KINDS[type(array)] is Kind.TORCH:
            from torch import from_numpy

            elements = torch_support().borrowed_elements(self, array)
        if not isinstance(elements, np.ndarray):
            return array
        now = elements.shape, elements.tobytes()
        if id(array) not in self._copies or self._copies[id(array)][1] != now:
            copy = elements.copy()
            self._copies[id(array)] = array, now, copy if elements is array else from_numpy(copy)
        return self._copies[id(array)][2]

    def declare_captured(self, name: str, array: Any) -> _core.Value:
        buffer = _core.Buffer.of(array)
        if self.device is None and buffer.device != CPU:
            self.device = buffer.device
        return self.declare(name, self.graph.input(name, buffer))

    def guard_inputs(self) -> list[int]:
        """The steps of the guard that give what `captured` holds, at each call."""
        steps = []
        for item, _ in self.captured.values():
            step = None if self.watch is None else self.watch.reads.step_of(item)
            steps.append(self.guard.add(constant(item, "")) if step is None else step)
        return steps

    def expect_numbers_to_vary(self) -> None:
        if self.varying == ():
            self.varying = (float,)

    def free_numbers(self, op: str, arguments: list[Any]) -> None:
        """Makes inputs of an op's `varying` numbers, so that later traces share its kernels."""
        watch = self.watch
        if watch is None or self.varying is None:
            return
        if watch.effects.cause or (watch.uses_math and watch.reads.has_numbers):
            self.expect_numbers_to_vary()
        # A constant exponent is far cheaper.
        if not self.varying or op == "pow" or not any(map(_makes_tensor, arguments)):
            return
        types = self.varying if op in _INTEGER_OPERANDS else (float,)

        def freed(item: Any) -> Any:
            if isinstance(item, list):
                return list(map(freed, item)) if len(item) <= 8 else item
            if type(item) not in types or id(item) in watch.literals or abs(item) >= 2**63:
                return item
            if id(item) not in self.captured:
                if (
                    sum(type(x) in (int, float) for x, _ in self.captured.values())
                    >= MAX_NUMBER_INPUTS
                ):
                    return item
                name = f"number{len(self.captured)}"
                make: Any = self.graph.real if isinstance(item, float) else self.graph.integer
                self.captured[id(item)] = item, self.declare(name, make(name, item))
            return self.captured[id(item)][1]

        arguments[:] = map(freed, arguments)

    def require(self, condition: _core.Value, message: str) -> None:
        self.locate()
        self.graph.require(condition, message)
        self.journal.note("require", condition, message)

    def number(self, value: _core.Value) -> Any:
        """What a uniform value is in this call. The trace holds only where it is the same."""
        number: float
        if "float" in value.dtype and self._comes_from_item(value):
            return self.pinned_number(value)
        self.locate()
        if value.dtype == "bool":
            number = value.guard()
        else:
            number = value.specialize_real() if "float" in value.dtype else value.specialize()
        self.journal.note("number", value, number)
        return number

    def pinned_number(self, value: _core.Value) -> Any:
        """`number`, but the guard tests the arguments, and the graph does not learn their values.

        That suits a number on its way into float arithmetic, as in `math.exp(-step / 1000)`:
        another step is traced again, and makes the same graph.
        """
        if self._comes_from_item(value):
            self.reader.serve_one_call()
            return value.example()
        sources = [(self.parameters[position], axis) for position, axis in value.symbols()]
        if self.varying is None or not sources or any(p[2] is None for p, _ in sources):
            return self.number(value)
        self.expect_numbers_to_vary()
        for (_, parameter, path), axis in sources:
            assert path is not None
            if axis is not None:
                shape = self.guard.child(self.guard.add(path), Reach.ATTRIBUTE, "shape", ".shape")
                path = self.guard.child(self.guard.add(shape), Reach.ITEM, axis, f"[{axis}]")
                sizes: Any = _core.apply("shape", [parameter])
                parameter = sizes[axis]
            self.guard.add(path, Test.EQUALS, parameter.example())
        return value.example()

    def _comes_from_item(self, value: _core.Value) -> bool:
        return self.reader is not None and bool(self.reader.depends_on_item(value))

    def dtype(self, value: _core.Value) -> str:
        if not value.is_weak:
            self.journal.note("dtype", value, value.dtype)
        return value.dtype

    def place(self, device: DeviceLike) -> None:
        """Takes an op's `device` argument, which may only name the device of the whole call."""
        if device is None:
            return
        if str(device) == "cuda":
            self.guard.add_setting("the current GPU", current_gpu)
        number = device_number(device)
        if self.device not in (None, number):
            raise ArgumentError(
                f"{self.name} runs on {device_numbered(self.device)}, and cannot make a tensor on "
                f"{device_numbered(number)}"
            )
        self.device = number


def _makes_tensor(argument: Any) -> bool:
    return (
        not argument.is_weak
        if isinstance(argument, _core.Value)
        else isinstance(argument, _core.Graph)
    )


def tracer() -> Tracer:
    active = ACTIVE.get()
    if active is None:
        raise ArgumentError("this works only inside a fused function")
    return active


def unwrap(argument: Any) -> Any:
    """`argument` as `_core.apply` takes it. An array becomes an input of the graph."""
    if isinstance(argument, Proxy):
        if argument._tracer is not ACTIVE.get():
            raise ArgumentError("a traced value was used outside the fused function that made it")
        return argument._unwrapped()
    if isinstance(argument, _core.Graph):
        return argument
    kind = KINDS[type(argument)]
    if is_array(kind):
        return tracer().capture(argument)._unwrapped()
    if kind in (Kind.LIST, Kind.SEQUENCE) or isinstance(argument, range):
        return [unwrap(item) for item in argument]
    if kind is Kind.SLICE:
        return slice(unwrap(argument.start), unwrap(argument.stop), unwrap(argument.step))
    if kind is Kind.OBJECT:
        refuse_object(argument)
    if kind is Kind.INT:
        return int(argument)
    return argument.item() if isinstance(argument, np.generic) else argument


def wrap(result: _core.Value | list[_core.Value]) -> Any:
    """A result of `_core.apply`, as the traced function sees it. Constants are Python's numbers."""
    if isinstance(result, list):
        return tuple(wrap(item) for item in result)
    active = tracer()
    if not result.is_weak:
        return active.proxy_types.tensor(result)
    is_real = "float" in result.dtype
    number = result.constant_real() if is_real else result.constant_integer()
    if number is not None:
        number = bool(number) if result.dtype == "bool" else number
        active.journal.note("number", result, number)
        return number
    if not result.is_uniform:
        return active.proxy_types.scalar(result)
    if result.dtype == "bool":
        return active.proxy_types.truth(result)
    if active.pins_integers and not is_real and result.example() is not None:
        return active.number(result)
    return active.proxy_types.real(result) if is_real else active.proxy_types.integer(result)


def apply(op: str, *arguments: Any) -> Any:
    """Adds the op of that name in csrc/table/table.h to the graph, as the current modes have it."""
    active, unwrapped = tracer(), [unwrap(argument) for argument in arguments]
    active.free_numbers(op, unwrapped)
    results = wrap(active.modes.apply(active.apply, op, unwrapped, active.device))

    def told(result: Any, item: int | None = None) -> Any:
        is_traced = isinstance(result, Proxy)
        return result._is_result(op, arguments, unwrapped, item) if is_traced else result

    return (
        tuple(map(told, results, range(len(results)))) if type(results) is tuple else told(results)
    )


def loop_body(body: Callable[..., Any]) -> Callable[..., Any]:
    """`body` as an argument for `apply`."""

    def run(*values: Any) -> Any:
        active = tracer()
        active.open_bodies += 1
        try:
            result = unwrap(active.call(body, [wrap(value) for value in values], {}))
        finally:
            active.open_bodies -= 1
        # What the op adds after its body is not on the body's last line.
        active.locate()
        return result

    return run


def numbers(name: str, argument: Any) -> Any:
    """`argument`, which is to be a few numbers that the host knows, and so cannot be an array."""
    if isinstance(argument, Proxy) and getattr(argument, "ndim", 0) > 0:
        raise TypeError(f"{name} must be a list or a tuple of numbers: pass the array's .tolist()")
    return argument
