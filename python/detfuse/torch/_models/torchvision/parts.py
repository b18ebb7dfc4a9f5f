"""What the replacements for torchvision's detectors share."""

from __future__ import annotations

from typing import Any, TypeAlias

from ..shared.matching import Matching
from ..shared.parts import Part, Size, floats, is_count, why_called
from ..shared.sampling import Sampling
from ..stock import first_replaced, is_stock

__all__ = ["Part", "Size", "floats", "is_count", "why_called"]

Target: TypeAlias = dict[str, Any]

_UTILS = "torchvision.models.detection._utils"
SMOOTH_L1_BETA = 1 / 9
NMS_FUNCTIONS = ("box_ops.batched_nms", "box_ops.nms", "box_ops.clip_boxes_to_image")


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
