"""Reads the settings of detectron2's parts, and tells those that are not followed."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Sequence
from typing import Any

from torch import nn

from detfuse.torch import _compat

from ..shared.matching import Matching
from ..shared.parts import floats, is_count
from ..shared.sampling import Sampling
from ..stock import first_overridden, first_replaced, is_libraries, is_stock, library_class, name_of
from .losses import BOX_LOSSES, BoxLoss

_REGRESSION = "detectron2.modeling.box_regression"
_LEAST_BETA = 1e-5
"""Below it, fvcore's smooth L1 loss is the L1 loss."""
_MATCH_LABELS = [0, 1], [0, -1, 1]
_CONV = "detectron2.layers.wrappers.Conv2d"

ROW_WISE = frozenset(
    f"detectron2.{name}"
    for name in (
        "layers.batch_norm.FrozenBatchNorm2d",
        "layers.wrappers.Conv2d",
        "modeling.proposal_generator.rpn.StandardRPNHead",
        "modeling.roi_heads.box_head.FastRCNNConvFCHead",
        "modeling.roi_heads.fast_rcnn.FastRCNNOutputLayers",
        "modeling.roi_heads.keypoint_head.KRCNNConvDeconvUpsampleHead",
        "modeling.roi_heads.mask_head.MaskRCNNConvUpsampleHead",
    )
)


def own_function_in(head: nn.Module) -> str | None:
    """What `leak_through` cannot see: a head's `layers`, and a `Conv2d`'s plain functions."""
    if hasattr(head, "layers") and first_overridden(head, name_of(library_class(head)), ["layers"]):
        return "it overrides layers"
    pending = [head]
    for module in pending:
        if name_of(library_class(module)) == _CONV:
            for name in "norm", "activation":
                function = module.__dict__.get(name)
                if not (function is None or function in (nn.functional.relu, nn.functional.relu_)):
                    return f"the {name} of a Conv2d is a function that may mix rows"
        pending += [child for child in _compat.children(module).values() if child is not None]
    return None


def first_changed(
    part: Any, decorated: str, methods: Sequence[str], functions: Sequence[str]
) -> str | None:
    """For what only training skips. `decorated` is a method under detectron2's `torch.no_grad`."""
    home, method = part.target.rpartition(".")[0], getattr(library_class(part), decorated)
    inner = getattr(getattr(method, "__wrapped__", None), "__globals__", {}).get("__name__")
    if decorated in vars(part) or inner != home or not is_libraries(method, "torch", decorated):
        return f"it overrides {decorated}"
    if name := first_overridden(part, part.target, methods):
        return f"it overrides {name}"
    name = first_replaced(home, functions)
    return name and f"the library's {name} has been replaced"


def is_stock_transform(transform: Any) -> bool:
    return is_stock(transform, f"{_REGRESSION}.Box2BoxTransform", "apply_deltas", "get_deltas")


def unsupported_sampling(module: Any, matcher: Any) -> str | None:
    methods = "__call__", "set_low_quality_matches_"
    if not is_stock(matcher, "detectron2.modeling.matcher.Matcher", *methods):
        return "it has its own matcher"
    bounds = list(matcher.thresholds)
    if list(matcher.labels) not in _MATCH_LABELS or bounds != [
        -math.inf,
        *sorted(bounds[1 : len(matcher.labels)]),
        math.inf,
    ]:
        return f"its matcher has the labels {matcher.labels} between {bounds}"
    size = module.batch_size_per_image
    if not (is_count(size) and size > 0 and 0 <= module.positive_fraction <= 1):
        return "batch_size_per_image or positive_fraction is out of range"
    return None


def sampling_of(module: Any, matcher: Any) -> tuple[Matching, Sampling]:
    low, high = floats((matcher.thresholds[1], matcher.thresholds[-2]))
    sampling = Sampling.of(int(module.batch_size_per_image), module.positive_fraction)
    return Matching(low, high, bool(matcher.allow_low_quality_matches)), sampling


def unsupported_losses(module: Any, home: str = _REGRESSION) -> str | None:
    """For an RPN or a box predictor, whose loss of boxes is called in the module `home`."""
    kind, weights = module.box_reg_loss_type, module.loss_weight
    if kind not in BOX_LOSSES:
        return f"its box_reg_loss_type is {kind!r}"
    name = f"{kind}_loss"
    function = getattr(sys.modules[home], name, None)
    if not is_libraries(function, "fvcore", name) and first_replaced(home, [name]):
        return f"the library's {name} has been replaced"
    if not (isinstance(weights, dict) and all(map(is_number, weights.values()))):
        return "its loss_weight is not a dict of numbers"
    return None


def box_loss_of(module: Any) -> BoxLoss:
    transform, beta = module.box2box_transform, float(module.smooth_l1_beta)
    coding = floats(transform.weights), float(transform.scale_clamp)
    return BoxLoss(module.box_reg_loss_type, beta if beta >= _LEAST_BETA else 0.0, *coding)


def weights_of(module: Any, names: tuple[str, ...]) -> tuple[float, ...]:
    return floats([module.loss_weight.get(name, 1) for name in names])


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real)
