"""Traces a function for arguments that PyTorch is itself tracing, and so may have no data."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from detfuse import _core
from detfuse._arrays.containers import attributes_of
from detfuse._arrays.dtypes import CPU, device_number, device_numbered, dtype_name
from detfuse._arrays.interop import KINDS, is_array
from detfuse._calls.encoding import Parameter, encode
from detfuse._calls.record import Record
from detfuse._calls.trace import is_built_in, run, why_once
from detfuse._core import Kind
from detfuse._guards.origin import is_library
from detfuse._tracing.proxies import PLAIN
from detfuse._tracing.tracer import Tracer, wrap
from detfuse.errors import ArgumentError
from detfuse.torch import _compat
from detfuse.torch._tensors import as_tensor, refuse_transformed
from detfuse.torch._tracing.proxies import TORCH
from detfuse.torch._tracing.recipes import unobserved

EXAMPLE_OF = "example of "
"""Starts the name of a parameter from `declare_example`. Stored graphs hold it."""

_SIZE_ARITHMETIC = frozenset(
    f"aten::{name}"
    for name in "add div floor_divide mul neg pow reciprocal remainder rsub sub".split()  # noqa: SIM905
)


def take_apart(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], list[Any]]:
    """A key for `rebuild`, and its leaves: all that is not a container. Dynamo traces this."""
    key: list[Any] = []
    leaves: list[Any] = []
    _add(args, key, leaves)
    _add(kwargs, key, leaves)
    return tuple(key), leaves


def _add(tree: Any, key: list[Any], leaves: list[Any]) -> None:
    if isinstance(tree, (list, dict)) and type(tree) not in (list, dict, collections.OrderedDict):
        key.append(None)
        _add(attributes_of(tree), key, leaves)
    if isinstance(tree, dict):
        key.extend((type(tree), tuple(tree.keys())))
        items = list(tree.values())
    elif isinstance(tree, (list, tuple)):
        key.extend((type(tree), len(tree)))
        items = list(tree)
    elif isinstance(tree, slice):
        key.extend((slice, 3))
        items = [tree.start, tree.stop, tree.step]
    else:
        key.append(0)
        leaves.append(tree)
        return
    for item in items:
        _add(item, key, leaves)


def plain(leaf: Any) -> Any:
    """A leaf as PyTorch's ops take it, whichever library it is from."""
    if isinstance(leaf, torch.SymBool):
        return bool(leaf)
    kind = KINDS[type(leaf)]
    if kind is Kind.INT:
        return int(leaf)
    if kind is Kind.FLOAT:
        return float(leaf)
    return as_tensor(leaf) if is_array(kind) and kind is not Kind.TORCH else leaf


def is_traced_size(leaf: Any) -> bool:
    """Whether it is a number that `torch.jit.trace` has made a tensor, to follow it from a size."""
    if not (_compat.is_jit_tracing() and isinstance(leaf, torch.Tensor)):
        return False
    if leaf.dim() > 0 or leaf.requires_grad or leaf.dtype == torch.bool:
        return False
    pending, seen, found = [_compat.jit_value_of(leaf)], set(), False
    while pending:
        value = pending.pop()
        kind = value.node().kind()
        if kind == "prim::NumToTensor":
            found = True
        elif kind.removesuffix("_") in _SIZE_ARITHMETIC:
            pending += [] if value.unique() in seen else value.node().inputs()
            seen.add(value.unique())
        elif kind != "prim::Constant":
            return False
    return found


def _example(number: Any) -> Any:
    """What a number is in the call being traced, with no guard; None if it comes from data."""
    if not isinstance(number, torch.SymInt | torch.SymFloat):
        return number
    if torch.fx.experimental.symbolic_shapes.free_unbacked_symbols(number):
        return None
    hint = _compat.hint_of(number)  # There is none if sizes from data have cancelled out in it.
    if hint is None and not (hint := _compat.expression_of(number)).is_number:
        return None
    return (int if isinstance(number, torch.SymInt) else float)(hint)


class _HasEffect(BaseException):
    """Ends a recording. It is no Exception, since the function must not catch it."""


class Recording(Tracer):
    """One run of a function, whose leaves have been through `plain`."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        key: Sequence[Any],
        leaves: Sequence[Any],
        may_autocast: bool,
    ) -> None:
        super().__init__(name, None, PLAIN if is_built_in(function) else TORCH, may_autocast)
        self.takes_arrays = True
        self.declared: list[Parameter] = []
        self.arguments: list[Any] = []
        """For each parameter, a tensor or a number."""
        self.sources: list[int] = []
        """For each parameter, its place among the leaves and then the captured arrays."""
        self._leaf_count = len(leaves)
        self._by_identity: dict[int, Any] = {}
        declare = functools.partial(self._declare_leaf, enumerate(leaves))
        read_numbers = not _compat.is_jit_tracing()
        try:
            self.outputs, self.assemble = run(self, function, key, declare, read_numbers)
        except _HasEffect:
            self.outputs = []
        except Exception:
            self.rewind()
            raise
        self.settings = self.guard.take_settings()
        """Each reads one of PyTorch's global settings, on which the recording depends."""
        self.test = self.guard.build(self.guard_inputs())
        """What else the function read from outside. It takes no argument of a call."""
        self.effect = why_once(self, ())
        """Why the recording holds for one call only, if it does. It is then of no use."""
        if self.effect is not None:
            self.rewind()

    def run(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Stops short of an effect that cannot be undone, such as a step of an iterator."""
        if (watch := self.watch) is not None:

            def stop(frame: Any, event: str, _: Any) -> None:
                # Not within a library, which may be halfway through setting a mode.
                is_users = not is_library(frame.f_globals.get("__name__"))
                if watch.effects.cause and event in ("call", "c_call") and is_users:
                    raise _HasEffect

            watch.observers.append(stop)
        return super().run(function, args, kwargs)

    def rewind(self) -> None:
        """Undoes the function's effects, since `torch.compile` goes on to call it for real."""
        if self.watch is not None:
            self.watch.effects.rewind()

    def text(self, checks: str) -> str:
        outputs = [(self.journal.encode(output), output.rank) for output in self.outputs]
        return encode(self.name, checks, self.declared, self.journal.steps, outputs)

    def _declare_leaf(self, leaves: Iterator[tuple[int, Any]], name: str) -> Any:
        source, leaf = next(leaves)
        if KINDS[type(leaf)] in (Kind.STATIC, Kind.OBJECT):
            return leaf
        value = self._declare(name, leaf, source)
        proxy = wrap(value)
        if self.declared[-1].kind == "tensor":
            self._meet(name, leaf)
            proxy._is_input(f"its argument {name}", leaf, None, has_layout=False)
            if self.proxy_types is TORCH:  # PyTorch's own tracers take the two as one, too.
                return self._by_identity.setdefault(id(leaf), proxy)
        return proxy

    def captured_arguments(self) -> list[Any]:
        pairs = zip(self.sources, self.arguments, strict=True)
        return [argument for source, argument in pairs if source >= self._leaf_count]

    def declare_captured(self, name: str, array: Any) -> _core.Value:
        with _compat.no_torch_function():
            array = plain(array)
            value = self._declare(name, array, self._leaf_count + len(self.captured))
            if self.declared[-1].kind == "tensor" and not array.is_cpu:
                self._meet(name, array)
        return value

    def declare_spare_integer(self) -> int:
        """Adds a last parameter that nothing reads, and gives an argument for it."""
        self._declare("spare", 0, source=-1)
        return 0

    def declare_example(self, source: int) -> float:
        """As `declare_spare_integer`, for the present value of a real that goes in as a tensor.

        A fake tensor has no value, and a replay may need one. It is NaN if data decides it.
        """
        position = self.sources.index(source)
        example = _example(self.arguments[position])
        self._declare(EXAMPLE_OF + self.declared[position].name, 0.0, source=-1)
        return math.nan if example is None else float(example)

    def _meet(self, name: str, tensor: Any) -> None:
        device = CPU if tensor.is_meta else device_number(tensor.device)
        if self.device not in (None, device):
            raise ArgumentError(
                f"{self.name}: arrays must be on one device, but {name} is on {tensor.device} and "
                f"an earlier one is on {device_numbered(self.device)}"
            )
        self.device = device

    def _declare(self, name: str, argument: Any, source: int) -> _core.Value:
        while any(parameter.name == name for parameter in self.declared):
            name += "'"
        kind: Any = "size" if is_traced_size(argument) else None
        with unobserved(keeps_modes=True):
            example = argument.item() if kind else argument
            if isinstance(example, int | torch.SymInt):
                kind, value = kind or "integer", self.graph.integer(name, _example(example))
            elif isinstance(example, float | torch.SymFloat):
                kind, value = kind or "real", self.graph.real(name, _example(example))
            else:
                refuse_transformed(argument)
                if argument.layout != torch.strided:
                    raise ArgumentError(f"tensors must be dense, got {argument.layout}")
                dtype, sizes = str(dtype_name(argument.dtype)), [*map(_example, argument.shape)]
                kind, value = "tensor", self.graph.input_sized(name, dtype, sizes)
        self.declared.append(Parameter(name, kind, value.rank, self.journal.encode(value)))
        self.declare(name, value)
        self.arguments.append(argument)
        self.sources.append(source)
        return value


def by_kind(parameters: Sequence[Parameter], items: Sequence[Any]) -> list[list[Any]]:
    """One item for each parameter, as the tensors, integers and reals of `detfuse::fused`."""
    groups: list[list[Any]] = [[], [], []]
    for parameter, item in zip(parameters, items, strict=True):
        groups[_GROUPS[parameter.kind]].append(item)
    return groups


def by_name(
    record: Record, *groups: Sequence[Any], number_in: Callable[[Any], Any] = _compat.number_in
) -> dict[str, Any]:
    """The way back from `by_kind`, with each size as a number."""
    kinds = [_GROUPS.get(parameter.kind) for parameter in record.parameters]
    wanted, given = [kinds.count(group) for group in range(3)], [len(group) for group in groups]
    if wanted != given or None in kinds:
        raise ArgumentError(
            f"{record.name}: the record takes {wanted} tensors, integers and reals, got {given}"
        )
    remaining = [iter(group) for group in groups]
    arguments = {}
    for parameter in record.parameters:
        item = next(remaining[_GROUPS[parameter.kind]])
        arguments[parameter.name] = number_in(item) if parameter.kind == "size" else item
    return arguments


_GROUPS = {"tensor": 0, "size": 0, "integer": 1, "real": 2}
