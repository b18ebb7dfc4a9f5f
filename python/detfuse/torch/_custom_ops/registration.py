"""Registers `torch.ops.detfuse`. This is imported as soon as both packages are.

The library of hosts/libtorch/ registers the same ops, for programs that have no Python. If it is
loaded later, it does nothing. If it was loaded earlier, this takes over its definitions. Either way
the kernels here serve the calls, since they raise detfuse's own errors.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from detfuse import _core, ops
from detfuse._calls.encoding import Parameter
from detfuse._calls.fused import Fused
from detfuse._calls.record import decode
from detfuse.errors import ArgumentError, GradientError, ShapeError
from detfuse.torch import _autograd, _compat
from detfuse.torch._tensors import is_recorded, refuse_transformed

from . import schemas
from .recording import EXAMPLE_OF, Recording, by_kind, by_name, take_apart

_LIBRARY = torch.library.Library("detfuse", "FRAGMENT")
_DEFINES = _core.claim_torch_ops()


class Op:
    """One overload, and its kernels. Each takes the schema's arguments."""

    def __init__(self, schema: str) -> None:
        self.name = schema.partition("(")[0]
        if _DEFINES:
            _LIBRARY.define(schema, tags=_compat.CUSTOM_OP_TAGS)
        packet, _, overload = self.name.partition(".")
        self.overload = getattr(getattr(torch.ops.detfuse, packet), overload or "default")
        if not _DEFINES:
            _compat.add_tags(self.overload, _compat.CUSTOM_OP_TAGS)
        # The library's kernel has the general key, and a device's own comes before that.
        for key in ["CompositeExplicitAutograd"] if _DEFINES else ["CPU", "CUDA"]:
            _LIBRARY.impl(self.name, self.real, key)
        _LIBRARY.impl(self.name, self.autograd, "Autograd")
        torch.library.register_fake(self.overload, self.fake, lib=_LIBRARY)

    def real(self, *args: Any) -> Any:
        """It takes part in autograd by itself."""
        raise NotImplementedError

    def fake(self, *args: Any) -> Any:
        raise NotImplementedError

    def traced(self, *args: Any) -> Any:
        """`below_autograd`, with a backward pass that PyTorch can trace as well."""
        raise NotImplementedError

    def autograd(self, *args: Any) -> Any:
        tensors = _autograd.tensors_in(args)
        if _compat.has_forward_ad():
            for tensor in tensors:
                refuse_transformed(tensor)
        if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)):
            return self.below_autograd(*args)
        if _compat.dispatch_mode_count() > 0 or any(map(is_recorded, tensors)):
            return self.traced(*args)
        return self.real(*args)

    def below_autograd(self, *args: Any) -> Any:
        with _compat.below_autograd():
            return self.overload(*args)


class ForwardOp(Op):
    """An op that calls a fused function."""

    def bind(self, *args: Any) -> tuple[Fused, dict[str, Any]]:
        raise NotImplementedError

    def returned(self, outputs: Sequence[Any]) -> Any:
        """`outputs` in the schema's form."""
        raise NotImplementedError

    def real(self, *args: Any) -> Any:
        fused, arguments = self.bind(*args)
        return self.returned(as_outputs(fused(**arguments)))

    def fake(self, *args: Any) -> Any:
        from .fake import fake_outputs

        return self.returned(fake_outputs(self._record(*args)))

    def traced(self, *args: Any) -> Any:
        recording = self._record(*args)
        with torch.no_grad():
            results = as_outputs(self.below_autograd(*args))
        outputs = _autograd.follow(
            recording.graph.compile(recording.outputs),
            recording.arguments,
            results,
            functools.partial(_traced_gradients, recording.text("immediate"), recording.declared),
        )
        return self.returned(outputs)

    def _record(self, *args: Any) -> Recording:
        fused, arguments = self.bind(*args)
        examples = {
            name: example
            for name in arguments
            if not math.isnan(example := arguments.get(EXAMPLE_OF + name, math.nan))
        }
        recording = Recording(
            fused._function, fused._name, *take_apart((), arguments | examples), may_autocast=False
        )
        if examples:  # They only guide the replay. Sizes must not follow from them.
            recording.arguments[:] = arguments.values()
        return recording


def as_outputs(result: Any) -> list[Any]:
    return [result] if isinstance(result, torch.Tensor) else list(result)


def _traced_gradients(
    record: str,
    declared: list[Parameter],
    arguments: list[Any],
    outputs: _autograd.Positions,
    grads: list[Any],
    parameters: _autograd.Positions,
) -> Any:
    return _BACKWARD.overload(record, *by_kind(declared, arguments), outputs, grads, parameters)


class NamedOp(ForwardOp):
    def __init__(self, schema: str) -> None:
        super().__init__(schema)
        self.function: Fused = getattr(ops, self.name.partition(".")[0])
        self.implied = schemas.IMPLIED.get(self.name, {})
        self.parameters = _compat.schema_of(self.overload).arguments
        self.output_count = len(_compat.schema_of(self.overload).returns)
        self._names = [parameter.name for parameter in self.parameters]
        # The dispatcher leaves out last arguments that have their defaults.
        self._defaults = {p.name: p.default_value for p in self.parameters if p.has_default_value()}

    def bind(self, *args: Any) -> tuple[Fused, dict[str, Any]]:
        given = dict(zip(self._names, args, strict=False))
        return self.function, self._defaults | self.implied | given

    def returned(self, outputs: Sequence[Any]) -> Any:
        if len(outputs) != self.output_count:
            raise ShapeError(
                f"detfuse::{self.name} gives {self.output_count} tensors, but arguments of these "
                f"ranks give {len(outputs)}: they need another overload"
            )
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


class _FusedOp(ForwardOp):
    def bind(self, *args: Any) -> tuple[Fused, dict[str, Any]]:
        record = decode(args[0])
        return record.fused, by_name(record, *args[1:])

    def returned(self, outputs: Sequence[Any]) -> Any:
        return list(outputs)


class _BackwardOp(Op):
    """From the `grads` of some `outputs` of `fused`, those of some of its record's `parameters`."""

    def real(self, *args: Any) -> Any:
        fused, named = self._bind(*args)
        outputs, grads, parameters = args[4:]
        arguments = list(named.values())
        pipeline = fused._trace_for(_core.Call((), named)).trace.pipeline
        found = _autograd.gradients(pipeline, arguments, tuple(outputs), grads, tuple(parameters))
        return [
            arguments[parameter].new_zeros(arguments[parameter].shape) if grad is None else grad
            for parameter, grad in zip(parameters, found, strict=True)
        ]

    def fake(self, *args: Any) -> Any:
        arguments = list(self._bind(*args)[1].values())
        return [arguments[p].new_empty(arguments[p].shape) for p in args[-1]]

    def _bind(self, *args: Any) -> tuple[Fused, dict[str, Any]]:
        fused, named = FUSED.bind(*args[:4])
        outputs, grads, parameters = args[4:]
        tensors = {i for i, x in enumerate(named.values()) if isinstance(x, torch.Tensor)}
        if len(outputs) != len(grads) or min(outputs, default=0) < 0 or set(parameters) - tensors:
            raise ArgumentError(
                f"{fused._name} backward: {len(grads)} gradients do not fit the positions of "
                f"outputs {outputs} and of parameters {parameters}"
            )
        return fused, named

    def traced(self, *args: Any) -> Any:
        run = functools.partial(self.below_autograd, *args)
        return list(_Final.apply(run, *_autograd.tensors_in(args)))


class _Final(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, run: Callable[[], list[Any]], *_: Any) -> tuple[Any, ...]:
        return tuple(run())

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise GradientError("detfuse's second gradients work only outside PyTorch's tracers")


NAMED = [NamedOp(schema) for schema in schemas.NAMED]
FUSED = _FusedOp(schemas.FUSED)
_BACKWARD = _BackwardOp(schemas.FUSED_BACKWARD)
_compat.run_natively(
    Fused.__call__, Fused.__get__, Op.autograd, ForwardOp.real, _BackwardOp.real,
    _autograd.Detfuse.backward,
)  # fmt: skip
_compat.shield_callees((Fused, "_run"), (NamedOp, "bind"), (_FusedOp, "bind"))
