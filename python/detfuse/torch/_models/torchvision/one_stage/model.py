"""What the replacements for RetinaNet, FCOS and SSD share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...replacement import takes
from ...shared.box_head import Detections
from ...shared.padding import leak_through
from ...shared.rows import table_on
from ...stock import first_overridden, first_replaced, has_hooks, library_class, name_of
from .. import parts
from ..anchors import anchors_of, is_stock_generator
from ..detector import Detector, image_list
from ..parts import Size, is_count
from ..results import Found, to_dicts
from ..targets import Truth, are_plain
from ..transform import Batch
from .detections import Frame, Selection
from .losses import FOCAL_DEFAULTS
from .outputs import Outputs

HOME = "torchvision.models.detection."
_LAYERS = "torchvision.ops.misc.Conv2dNormActivation", "torchvision.ops.misc.FrozenBatchNorm2d"


def has_own(module: Any, targets: Sequence[str], *methods: str) -> str | None:
    """The first of `methods` that `module` does not have from one of the classes `targets`."""
    for target in map(name_of, library_class(module).__mro__):
        if target in targets:
            return first_overridden(module, target, methods)
    return methods[0]


class OneStage(Detector):
    """Its parts are PyTorch's own modules, so it also fuses what lies between them.

    Where it cannot run whole, torchvision's `forward` still calls its fused steps.
    """

    summary = "the whole forward pass, with one wait"
    head_classes: ClassVar[dict[str, tuple[str, ...]]]
    """The classes of the modules that `_read_head` skips, by their names in the head."""
    head_methods: ClassVar[tuple[str, ...]] = ("forward",)
    """The methods of the head's parts that it skips."""
    head_keys: ClassVar[tuple[str, ...]] = ("cls_logits", "bbox_regression")
    loss_functions: ClassVar[tuple[str, ...]]
    """The functions, as the model's file names them, that `_losses` stands in for."""

    def _read_head(self, maps: list[Tensor]) -> Outputs:
        """Runs the head's layers, in its own order."""
        raise NotImplementedError

    def _detect(self, outputs: Outputs, anchors: Tensor, frame: Frame) -> Detections:
        raise NotImplementedError

    def _match(self, anchors: Tensor, truth: Truth, maps: list[Tensor]) -> Tensor:
        """[B, N]: each anchor's object, `BACKGROUND` or `IGNORED`."""
        raise NotImplementedError

    def _losses(
        self, outputs: Outputs, anchors: Tensor, truth: Truth, matches: Tensor
    ) -> dict[str, Tensor]:
        raise NotImplementedError

    def _has_stock_coder(self) -> bool:
        return parts.is_stock_coder(self.box_coder)

    def _matching_obstacle(self) -> str | None:
        return None

    def _losses_obstacle(self) -> str | None:
        if reason := self._changed("compute_loss", self.loss_functions):
            return reason
        if "sigmoid_focal_loss" in self.loss_functions:
            from torchvision.ops import sigmoid_focal_loss

            if (getattr(sigmoid_focal_loss, "__defaults__", None) or ())[:2] != FOCAL_DEFAULTS:
                return "the library's sigmoid_focal_loss has other defaults"
        return None

    def _detections_obstacle(self) -> str | None:
        functions = *parts.NMS_FUNCTIONS, "det_utils._topk_min"
        if reason := self._changed("postprocess_detections", functions):
            return reason
        if not (is_count(self.topk_candidates) and is_count(self.detections_per_img)):
            return "topk_candidates or detections_per_img is not a count"
        return None if self._has_stock_coder() else "it has its own box coder"

    def _changed(self, method: str, functions: Sequence[str]) -> str | None:
        if first_overridden(self, self.target, [method]):
            return f"it overrides {method}"
        function = first_replaced(self.target.rpartition(".")[0], functions)
        return function and f"the library's {function} has been replaced"

    def unsupported_whole(self) -> str | None:
        if reason := super().unsupported_whole():
            return reason
        if self.training:
            return self._losses_obstacle() or self._matching_obstacle()
        return self._detections_obstacle()

    def _head_obstacle(self) -> str | None:
        """Why the head has to be called."""
        for name, classes in self.head_classes.items():
            module = getattr(self.head, name, None) if name else self.head
            subject = f"its {name}" if name else "it"
            if method := has_own(module, classes, *(self.head_methods if name else ["forward"])):
                return f"{subject} has its own {method}"
            if has_hooks(module):
                return f"{subject} has a hook"
        return None

    def _has_stock_generator(self) -> bool:
        return is_stock_generator(self.anchor_generator)

    def _anchors(self, images: Any, maps: list[Tensor]) -> Tensor:
        return anchors_of(self.anchor_generator, images, maps)

    @staticmethod
    def limits(module: Any) -> dict[str, str]:
        found = Detector.limits(module)
        if module.whole_obstacle():
            return found
        if reason := module._head_obstacle():
            found["head"] = f"it permutes and joins its own outputs, since {reason}"
        if not module._has_stock_generator():
            found["anchor_generator"] = "it runs its own code, since it has that or a hook"
        return found

    def hides_features(self) -> bool:
        known = frozenset([*_LAYERS, *(x for names in self.head_classes.values() for x in names)])
        return self._has_stock_generator() and leak_through(self.head, known) is None

    def find(self, batch: Batch, image_shapes: list[Size]) -> Found:
        maps = list(self.features_of(batch).values())
        outputs = self._run_head(maps)
        anchors = self._anchors(image_list(batch, image_shapes), maps)
        return self._found(outputs, anchors, Frame(batch.sizes, batch.to_photo))

    def losses(self, batch: Batch, image_shapes: list[Size], truth: Truth) -> dict[str, Tensor]:
        maps = list(self.features_of(batch).values())
        outputs = self._run_head(maps)
        anchors = self._anchors(image_list(batch, image_shapes), maps)
        return self._losses(outputs, anchors, truth, self._match(anchors, truth, maps))

    def _run_head(self, maps: list[Tensor]) -> Outputs:
        if self._head_obstacle() is None:
            return self._read_head(maps)
        named = self.head(maps)
        if not self.training:
            named = {key: self._by_level(named[key], maps) for key in self.head_keys}
        return Outputs.of_rows(named, self.head_keys)

    @staticmethod
    def _by_level(rows: Tensor, maps: list[Tensor]) -> Sequence[Tensor]:
        places = [level.shape[2] * level.shape[3] for level in maps]
        shapes = rows.shape[1] // sum(places)
        return list(rows.split([count * shapes for count in places], 1))

    def _found(self, outputs: Outputs, anchors: Tensor, frame: Frame) -> Found:
        rows, scores, labels = self._detect(outputs, anchors, frame)
        return Found({"boxes": rows.boxes, "scores": scores, "labels": labels}, rows.counts)

    def _selection(self) -> Selection:
        thresholds = float(self.score_thresh), float(self.nms_thresh)
        return Selection(*thresholds, int(self.topk_candidates), int(self.detections_per_img))

    # These serve torchvision's `forward`. Each gives None to leave a call to the library.

    def _given(self, named: Any, anchors: Sequence[Tensor]) -> tuple[Outputs, Tensor] | None:
        """A head's outputs and each image's anchors, as the fused steps take them."""
        outputs = Outputs.of_rows(named, self.head_keys)
        tensors = *outputs.logits, *outputs.deltas, *(outputs.centerness or ()), *anchors
        if not (self.fuses() and takes(*tensors) and len(anchors) == tensors[0].shape[0] > 0):
            return None
        stacked = torch.stack(list(anchors))
        return outputs, stacked if stacked.dtype == torch.float64 else stacked.float()

    def _detections_of(self, named: Any, anchors: Sequence[Any], image_shapes: list[Size]) -> Any:
        if self._detections_obstacle() or len(anchors) != len(image_shapes):
            return None
        given = self._given(named, [x if isinstance(x, Tensor) else torch.cat(x) for x in anchors])
        if given is None:
            return None
        return to_dicts(self._found(*given, Frame(table_on(given[1], image_shapes), None)))

    def _losses_of(self, targets: Any, named: Any, anchors: Sequence[Tensor], match: Any) -> Any:
        """`match` takes the anchors and the truth."""
        given = None if self._losses_obstacle() else self._given(named, anchors)
        if given is None or not are_plain(targets, len(anchors), anchors[0].device):
            return None
        truth = Truth(targets)
        losses = self._losses(*given, truth, match(given[1], truth))
        truth.check(boxes_too=False)
        return losses
