"""`accelerate`: finds the modules of a model that have a fused replacement, and swaps it in."""

from __future__ import annotations

import dataclasses
import functools

import torch

from . import _detectron2, _mmcv, _mmdet3d, _torchvision
from ._replacement import Replacement, name_of

_REPLACEMENTS = {
    replacement.target: replacement
    for library in (_detectron2, _mmcv, _mmdet3d, _torchvision)
    for replacement in library.REPLACEMENTS
}


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `accelerate` did. The keys are modules' names, as `named_modules` gives them."""

    changed: dict[str, str]
    """What is now fused in each."""
    left: dict[str, str]
    """The reason, for each module that is of a kind with a replacement but was not changed."""

    def __repr__(self) -> str:
        rows = [
            (verb, name or "(the model)", text)
            for verb, modules in (("changed", self.changed), ("left", self.left))
            for name, text in modules.items()
        ]
        if not rows:
            return "no module of this model has a fused replacement"
        width = max(len(name) for _, name, _ in rows)
        return "\n".join(f"{verb:7}  {name:{width}}  {text}" for verb, name, text in rows)


def _replacement_for(cls: type) -> type[Replacement] | None:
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


def _reduce(module: Replacement, protocol: int) -> tuple[object, ...]:
    """For pickle, which could not find by its name a class that was made at run time."""
    return new_module, (module.library_class,), module.__getstate__()


def _require_module(function: str, model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{function} takes a torch.nn.Module, got {type(model).__qualname__}")


def accelerate(model: torch.nn.Module) -> Report:
    """Gives fused methods, in place, to the modules of `model` that detfuse has equivalents for.

    Those are torchvision's, detectron2's, mmcv's and mmdetection3d's: docs/accelerate.md lists
    them. Parameters, buffers, hooks and settings stay as they are, and so do all other models.
    """
    _require_module("accelerate", model)
    report = Report({}, {})
    for name, module in model.named_modules():
        replacement = _replacement_for(type(module))
        if replacement is None:
            continue
        if obstacle := replacement.obstacle(module):
            report.left[name] = obstacle
        elif isinstance(module, Replacement):
            report.left[name] = "it is already accelerated"
        else:
            module.__class__ = _accelerated_class(module.__class__)
            report.changed[name] = replacement.summary
    return report


def restore(model: torch.nn.Module) -> None:
    """Undoes `accelerate`, in place."""
    _require_module("restore", model)
    accelerated = [item for item in model.named_modules() if isinstance(item[1], Replacement)]
    for name, module in accelerated:
        if "library_class" not in vars(type(module)):
            raise TypeError(
                f"restore: since accelerate, something else has made module {name!r} a "
                f"{type(module).__qualname__}, and that would be lost"
            )
    for _, module in accelerated:
        module.__class__ = module.library_class
