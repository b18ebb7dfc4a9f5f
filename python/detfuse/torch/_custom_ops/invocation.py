"""Turns a call of a fused function into a call of a custom op, for PyTorch to record."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch

from detfuse._arrays.dtypes import CPU, device_numbered
from detfuse._calls.fused import Fused, fuse_part
from detfuse._calls.parts import Parts, has_library_calls
from detfuse._tracing.arguments import rebuild
from detfuse.errors import ArgumentError
from detfuse.torch import _compat
from detfuse.torch._tracing.library_call import Exchange

from .recording import Recording, by_kind, plain, take_apart
from .registration import FUSED, NAMED, NamedOp, as_outputs


class _Slot:
    """Stands for the leaf or captured array at `source`, which may have to move to `device`."""

    def __init__(self, source: int, device: str | None = None, as_tensor: bool = False) -> None:
        self.as_tensor = as_tensor
        self.source = source
        self.device = device


class Invocation:
    """The op and arguments for one recording. It holds none of the leaves.

    Dynamo traces `run`.
    """

    def __init__(
        self, fused: Fused, key: Sequence[Any], leaves: Sequence[Any], recording: Recording
    ) -> None:
        if fused._padded:
            raise ArgumentError(
                f"{fused._name} is padded, and PyTorch cannot record the check() of its result: "
                "fuse it without padded=True, or call it outside the traced code"
            )
        if not (recording.outputs and any(p.kind == "tensor" for p in recording.declared)):
            raise ArgumentError(
                f"PyTorch can record only a call that takes and returns tensors, and {fused._name} "
                f"{'takes' if recording.outputs else 'returns'} no tensor"
            )
        _keep_reals_free(recording)
        self.assemble = recording.assemble
        for op in _overloads_of(fused):
            if op.output_count == len(recording.outputs):
                self.template = _named_template(op, key, leaves, recording)
                if self.template is not None:
                    self.op = op.overload
                    return
        device = None if recording.device in (None, CPU) else device_numbered(recording.device)
        slots = [
            _Slot(
                source,
                str(device) if device and kind == "tensor" and argument.is_cpu else None,
                as_tensor=kind == "size" and isinstance(argument, torch.SymFloat),
            )
            for source, (_, kind, _, _), argument in zip(
                recording.sources, recording.declared, recording.arguments, strict=True
            )
        ]
        self.op = FUSED.overload
        tensors, integers, reals = by_kind(recording.declared, slots)
        reals += [recording.declare_example(slot.source) for slot in slots if slot.as_tensor]
        if not integers and _compat.may_lose_empty_integers():
            integers.append(recording.declare_spare_integer())
        self.template = [recording.text(fused._checks), tensors, integers, reals]

    def run(self, values: list[Any]) -> Any:
        """`values` are the leaves, and then the captured arrays."""
        return self.assemble(as_outputs(self.op(*_fill(self.template, values))))


def _overloads_of(fused: Fused) -> list[NamedOp]:
    """TorchScript stores no overload's name, and runs the first that takes the arguments."""
    ops = [op for op in NAMED if op.function is fused]
    if not _compat.is_jit_tracing():
        return ops
    types = [[str(parameter.type) for parameter in op.parameters] for op in ops]
    return [op for position, op in enumerate(ops) if types[position] not in types[:position]]


def _keep_reals_free(recording: Recording) -> None:
    """An op takes a real as a constant, under a guard, and a conversion to ONNX drops the guard.

    So in an exported program, a real that depends on free sizes or on data goes in as a tensor.
    """
    for position, argument in enumerate(recording.arguments):
        if isinstance(argument, torch.SymFloat) and _compat.is_exporting():
            recording.declared[position] = recording.declared[position]._replace(kind="size")


def _fill(template: Any, values: list[Any]) -> Any:
    if isinstance(template, _Slot):
        value = values[template.source]
        if template.as_tensor:
            return torch.scalar_tensor(value, dtype=torch.float64, device="cpu")
        return value if template.device is None else value.to(template.device)
    if isinstance(template, list):
        return [_fill(item, values) for item in template]
    return template


def call_as_op(fused: Fused, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    key, leaves = take_apart(args, kwargs)
    leaves = [plain(leaf) for leaf in leaves]
    recording = Recording(fused._function, fused._name, key, leaves, may_autocast=True)
    if recording.effect is not None:
        raise ArgumentError(
            f"PyTorch cannot record {fused._name}, whose Python code must run at each call: "
            f"{recording.effect}"
        )
    if has_library_calls(recording.journal) and not fused._padded:
        # PyTorch sees each part as an op, and its own calls as they are.
        parts = Parts(recording, recording.outputs, fused._checks, fuse_part)
        return recording.assemble(parts.run(Exchange(recording.device, True), recording.arguments))
    return Invocation(fused, key, leaves, recording).run(leaves + recording.captured_arguments())


class _DoesNotFitError(Exception):
    pass


def _named_template(
    op: NamedOp, key: Sequence[Any], leaves: Sequence[Any], recording: Recording
) -> list[Any] | None:
    """The arguments of `op`, if its schema can take those of the call."""
    kinds = {s: p.kind for s, p in zip(recording.sources, recording.declared, strict=True)}
    proxies = (_Slot(source) if source in kinds else leaf for source, leaf in enumerate(leaves))
    args, kwargs = rebuild(op.function._function, key, lambda _: next(proxies))
    bound = inspect.signature(op.function._function).bind(*args, **kwargs)
    bound.apply_defaults()

    def fit(item: Any, schema_type: Any) -> Any:
        if isinstance(schema_type, torch.OptionalType):
            return None if item is None else fit(item, schema_type.getElementType())
        if isinstance(schema_type, torch.ListType) and isinstance(item, list | tuple):
            return [fit(part, schema_type.getElementType()) for part in item]
        kind = kinds[item.source] if isinstance(item, _Slot) else type(item)
        if kind not in _ACCEPTED.get(schema_type.kind(), ()):
            raise _DoesNotFitError
        return item

    given = dict(bound.arguments)
    template = []
    try:
        for parameter in op.parameters:
            item = given.pop(parameter.name)
            if parameter.N and not isinstance(item, list | tuple):
                item = [item] * parameter.N
            template.append(fit(item, parameter.type))
    except _DoesNotFitError:
        return None
    return template if given == op.implied else None


# The kinds of parameter, and the types of constant, that each type of a schema takes.
_ACCEPTED: dict[str, tuple[Any, ...]] = {
    "TensorType": ("tensor",),
    "IntType": ("integer", int),
    "FloatType": ("integer", "real", int, float),
    "BoolType": (bool,),
    "StringType": (str,),
}
