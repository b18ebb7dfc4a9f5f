"""`accelerate`: finds the modules of a model that have a fused replacement, and swaps it in."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ._models import REPLACEMENTS
from ._models.graphs import Replayable
from ._models.layers.replacements import Layers
from ._models.replacement import Methods
from ._models.stock import name_of
from ._report import Report as Report  # Pickles name it here.

_REPLACEMENTS = {replacement.target: replacement for replacement in REPLACEMENTS}


def _replacement_for(cls: type) -> type[Methods] | None:
    names = map(name_of, cls.__mro__)
    return next((_REPLACEMENTS[name] for name in names if name in _REPLACEMENTS), None)


@functools.cache
def _accelerated_class(cls: type) -> type:
    replacement = _replacement_for(cls)
    if replacement is None:
        raise TypeError(f"{name_of(cls)} has no fused replacement")
    members = {"library_class": cls, "__module__": replacement.__module__, "__reduce_ex__": _reduce}
    return type(f"Fused{cls.__name__}", (replacement, cls), members)


def new_module(cls: type) -> object:
    """An accelerated `cls` with no state yet. Pickles name this function, so it must not move."""
    return object.__new__(_accelerated_class(cls))


def _reduce(module: Any, protocol: int) -> tuple[object, ...]:
    """For pickle, which could not find by its name a class that was made at run time."""
    state = module.__getstate__() if hasattr(module, "__getstate__") else vars(module)
    return new_module, (module.library_class,), state


def _named_parts(function: str, model: Any) -> list[tuple[str, Any]]:
    if isinstance(model, torch.nn.Module):
        return list(model.named_modules())
    if _replacement_for(type(model)) is None:
        raise TypeError(
            f"{function} takes a torch.nn.Module or an image processor that it knows, "
            f"got {type(model).__qualname__}"
        )
    return [("", model)]


def accelerate(model: object, *, graphs: bool | None = None) -> Report:
    """Gives fused methods, in place, to the modules of `model` that detfuse has equivalents for.

    docs/guide/accelerate.md lists them. `model` may also be an image processor of transformers.
    With `graphs=True`, a detector's inference on a GPU is replayed as a CUDA graph. False turns
    that off again, and by default it stays as it is.

    Each such module gets a new class that derives from the one it had. Its parameters, buffers and
    hooks stay, and its settings and mode are read at each call. No global is patched, and other
    models are untouched. A copy or a pickle of the model is accelerated too. A second call changes
    only the modules that were added since.

    A whole ResNet with its FPN runs in channels-last where cuDNN uses tensor cores, but your hooks
    and modules see the library's layout. Calls under `torch.func`, on quantized tensors, or on
    devices other than the CPU and CUDA go to the library's code.
    """
    report = Report({}, {})
    parts = _named_parts("accelerate", model)
    # Quantizable models find the layers that they join by their exact classes.
    owners = [module for _, module in parts if hasattr(type(module), "fuse_model")]
    quantizable = {id(inner) for module in owners for inner in module.modules()}
    for name, module in parts:
        replacement = _replacement_for(type(module))
        if replacement is None or not replacement.applies_to(module):
            continue
        if id(module) in quantizable and issubclass(replacement, Layers):
            continue
        if obstacle := replacement.obstacle(module):
            report.left[name] = obstacle
        elif isinstance(module, Methods):
            report.left[name] = "it is already accelerated"
        else:
            module.__class__ = _accelerated_class(module.__class__)
            report.changed[name] = replacement.summary
    for name, module in parts:
        if isinstance(module, Replayable) and graphs is not None:
            module.use_graphs(graphs)
        if isinstance(module, Methods):
            for part, reason in module.limits(module).items():
                report.limited[".".join(filter(None, (name, part)))] = reason
    if graphs and not any(isinstance(module, Replayable) for _, module in parts):
        report.limited[""] = "it uses no CUDA graph, since it is not a detector that runs whole"
    return report


def restore(model: object) -> None:
    """Undoes `accelerate`, in place."""
    accelerated = [item for item in _named_parts("restore", model) if isinstance(item[1], Methods)]
    for name, module in accelerated:
        if "library_class" not in vars(type(module)):
            raise TypeError(
                f"restore: since accelerate, something else has made module {name!r} a "
                f"{type(module).__qualname__}, and that would be lost"
            )
    for _, module in accelerated:
        if isinstance(module, Replayable):
            module.use_graphs(False)
        module.__class__ = module.library_class
