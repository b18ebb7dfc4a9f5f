"""What the replacements for torchvision's detectors share."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import torch

from ...._tracing import ACTIVE
from ..replacement import Replacement
from ..shared.matching import Matching
from ..shared.sampling import Sampling
from ..stock import first_overridden, first_replaced, has_hooks, is_stock

Size: TypeAlias = tuple[int, int]
Target: TypeAlias = dict[str, Any]

_UTILS = "torchvision.models.detection._utils"
SMOOTH_L1_BETA = 1 / 9
NMS_FUNCTIONS = ("box_ops.batched_nms", "box_ops.nms", "box_ops.clip_boxes_to_image")


class Part(Replacement):
    """Besides the methods that it always replaces, a part may run whole, on padded rows."""

    whole_skips: ClassVar[tuple[str, ...]] = ()
    whole_skips_functions: ClassVar[tuple[str, ...]] = ()
    """What then no longer runs, on top of `skips` and `skips_functions`."""

    def fuses(self, *tensors: Any) -> bool:
        # For torch.jit.trace, torchvision has other code, in which sizes are tensors.
        if torch.jit.is_tracing():
            return False
        # Inside a fused function, torchvision's own code is traced.
        return (torch.compiler.is_compiling() or ACTIVE.get() is None) and super().fuses(*tensors)

    def unsupported_whole(self) -> str | None:
        return None

    def whole_obstacle(self) -> str | None:
        """Why it cannot run whole, besides any `obstacle`."""
        if method := first_overridden(self, self.target, self.whole_skips):
            return f"it overrides {method}"
        if function := first_replaced(self.target.rpartition(".")[0], self.whole_skips_functions):
            return f"the library's {function} has been replaced"
        return self.unsupported_whole()

    @staticmethod
    def limits(module: Any) -> dict[str, str]:
        reason = module.whole_obstacle()
        return {"": f"it runs torchvision's steps, since {reason}"} if reason else {}


def why_called(module: Any, cls: type[Part]) -> str | None:
    """Why its owner must call `module` as torchvision does, and cannot pass it padded rows."""
    if not isinstance(module, cls):
        return "is not accelerated"
    if has_hooks(module):
        return "has a hook"
    reason = module.obstacle(module) or module.whole_obstacle()
    return reason and f"runs torchvision's steps ({reason})"


def is_count(value: object) -> bool:
    return (type(value) is int or isinstance(value, numbers.Integral)) and int(value) >= 0


def floats(values: Sequence[Any]) -> tuple[float, ...]:
    return tuple(float(value) for value in values)


def is_stock_coder(coder: object) -> bool:
    methods = "decode", "decode_single", "encode", "encode_single"
    is_own = is_stock(coder, f"{_UTILS}.BoxCoder", *methods)
    return is_own and first_replaced(_UTILS, ["encode_boxes"]) is None


def is_stock_matcher(matcher: Any) -> bool:
    return is_stock(matcher, f"{_UTILS}.Matcher", "__call__", "set_low_quality_matches_")


def matching_of(matcher: Any) -> Matching:
    thresholds = float(matcher.low_threshold), float(matcher.high_threshold)
    return Matching(*thresholds, bool(matcher.allow_low_quality_matches))


def unsupported_training(module: Any) -> str | None:
    """For a module that matches boxes to objects, and samples them."""
    sampler = module.fg_bg_sampler
    if not is_stock_matcher(module.proposal_matcher):
        return "it has its own matcher"
    if not (
        is_stock(sampler, f"{_UTILS}.BalancedPositiveNegativeSampler", "__call__")
        and is_count(sampler.batch_size_per_image)
        and 0 <= sampler.positive_fraction <= 1
    ):
        return "it has its own sampler"
    return None


def sampling_of(sampler: Any) -> Sampling:
    return Sampling.of(int(sampler.batch_size_per_image), sampler.positive_fraction)
