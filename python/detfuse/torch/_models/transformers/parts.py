"""What the replacements for transformers have in common."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

import torch

from ..replacement import Replacement
from ..stock import library_class
from ..versions import OfKnownCode

_PREFIXES = {
    "d_fine": "DFine",
    "deformable_detr": "DeformableDetr",
    "deimv2": "Deimv2",
    "lw_detr": "LwDetr",
    "rf_detr": "RfDetr",
    "rt_detr": "RTDetr",
    "rt_detr_v2": "RTDetrV2",
}
"""How the names of each model's classes start."""

_Class = TypeVar("_Class", bound=type)


class Namesake(OfKnownCode):
    """An accelerated class takes the name of the library's.

    transformers writes that name into saved configs, and looks up by it which outputs to record.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if original := vars(cls).get("library_class"):
            for name in ("__name__", "__qualname__", "__module__"):
                setattr(cls, name, getattr(original, name))
        super().__init_subclass__(**kwargs)


class Part(Namesake, Replacement):
    """A replacement for a module."""


def for_target(replacement: _Class, target: str) -> _Class:
    members = {"target": target, "__module__": replacement.__module__}
    return type(replacement.__name__, (replacement,), members)  # type: ignore[return-value]


def for_models(replacement: _Class, suffix: str, *models: str) -> list[_Class]:
    """`replacement` for one class of each model. The library repeats its code in their files."""
    paths = (f"transformers.models.{x}.modeling_{x}.{_PREFIXES[x]}{suffix}" for x in models)
    return [for_target(replacement, path) for path in paths]


def _with_globals(function: Any, substitutes: Mapping[str, Any]) -> Any:
    """A copy of `function`, and of its decorators, that sees `substitutes` among its globals."""
    if not inspect.isfunction(function):
        return function
    names, closure = function.__globals__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        copied = types.CellType(_with_globals(inner, substitutes))
        closure = tuple(copied if x.cell_contents is inner else x for x in closure or ())
    else:
        names = {**names, **substitutes}
    copy = types.FunctionType(function.__code__, names, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class WithFusedFunctions(Part):
    """Runs a copy of the library's own `forward`, in which some free functions are fused ones."""

    substitutes: ClassVar[Mapping[str, Callable[..., Any]]]
    """By the names in `functions`. Each takes the library's function, and then its arguments."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if original := vars(cls).get("library_class"):
            # Trainer and torch.export read the signature.
            @functools.wraps(original.forward)
            def forward(self: WithFusedFunctions, /, *args: Any, **kwargs: Any) -> Any:
                return self._own_forward()(self, *args, **kwargs)

            cls.forward = forward
        super().__init_subclass__(**kwargs)

    @classmethod
    def obstacle(cls, module: Any) -> str | None:
        original: Any = library_class(module)
        written_in = getattr(inspect.unwrap(original.forward), "__globals__", None)
        if written_in is not vars(cls.home()) or "forward" in vars(module):
            return "it overrides forward"
        return super().obstacle(module)

    def _own_forward(self) -> Any:
        forward = self.library_class.forward  # type: ignore[attr-defined]
        # Dynamo cannot make a function, and fuses such code itself.
        if torch.compiler.is_dynamo_compiling() or not self.fuses():
            return forward
        fused = {
            name: functools.partial(substitute, getattr(self.home(), name))
            for name, substitute in self.substitutes.items()
        }
        return _with_globals(forward, fused)


def returns_objects(model: Any, kwargs: Mapping[str, Any]) -> bool:
    """Whether a model and its parts give their results by name, and not as tuples."""
    return bool(model.config.return_dict) and kwargs.get("return_dict") in (None, True)


def recorded(encoded: Any, decoded: Any) -> dict[str, Any]:
    """The fields of a model's output that come from what its encoder and decoder have recorded."""
    fields = {
        f"{part}_{name}": getattr(output, name)
        for part, output in (("encoder", encoded), ("decoder", decoded))
        for name in ("hidden_states", "attentions")
    }
    fields["encoder_last_hidden_state"] = encoded.last_hidden_state
    return {**fields, "cross_attentions": decoded.cross_attentions}


class WithFusedLoss(Part):
    """A model whose `loss_function` is fused for as long as it is the library's own."""

    fused_loss: ClassVar[Any]
    """A Python module with `obstacle(function)`, and `loss(function, *arguments)`."""

    @property
    def loss_function(self) -> Any:
        original = super().loss_function
        # Dynamo would cut the fused one into many graphs, around SciPy.
        if torch.compiler.is_dynamo_compiling() or self.fused_loss.obstacle(original):
            return original
        return functools.partial(self.fused_loss.loss, original)

    @loss_function.setter
    def loss_function(self, function: Any) -> None:
        self.library_class.loss_function.fset(self, function)  # type: ignore[attr-defined]

    @staticmethod
    def limits(module: Any) -> dict[str, str]:
        reason = module.fused_loss.obstacle(module.library_class.loss_function.fget(module))
        return {"loss_function": reason} if reason else {}
