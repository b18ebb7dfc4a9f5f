"""The replacement for the forward pass of torchvision's Faster, Mask and Keypoint R-CNN."""

from __future__ import annotations

import types
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..shared.padding import leak_through
from ..shared.rows import Rows, on_a_large_canvas
from .anchors import is_stock_generator
from .detector import Detector, image_list
from .parts import Part, Size, why_called
from .pooler import Pooler
from .results import Found
from .roi_heads import RoiHeads, Scene
from .rpn import ProposalNetwork
from .targets import Truth
from .transform import Batch

_RPN_HEAD = frozenset(
    ["torchvision.models.detection.rpn.RPNHead", "torchvision.ops.misc.Conv2dNormActivation"]
)


class Rcnn(Detector):
    target = "torchvision.models.detection.generalized_rcnn.GeneralizedRCNN"
    stages: ClassVar[dict[str, type[Part]]] = {
        **Detector.stages,
        "rpn": ProposalNetwork,
        "roi_heads": RoiHeads,
    }
    summary = "the whole forward pass, with one wait"

    def hides_features(self) -> bool:
        return (
            is_stock_generator(self.rpn.anchor_generator)
            and leak_through(self.rpn.head, _RPN_HEAD) is None
            and all(why_called(pooler, Pooler) is None for pooler in self.roi_heads.poolers())
        )

    def takes_targets(self, targets: Any, photos: list[Tensor]) -> bool:
        if not self.roi_heads.takes_targets(targets, photos):
            return False
        # Masks are read as if they had been resized with their photos, and made bytes.
        return not self.roi_heads.has_mask() or all(
            target["masks"].dtype in (torch.uint8, torch.bool)
            and target["masks"].shape[1:] == photo.shape[1:]
            for target, photo in zip(targets, photos, strict=True)
        )

    def find(self, batch: Batch, image_shapes: list[Size]) -> Found:
        scene, proposals, _ = self._propose(batch, image_shapes, None)
        return self.roi_heads.find(scene, proposals, batch.to_photo)

    def losses(self, batch: Batch, image_shapes: list[Size], truth: Truth) -> dict[str, Tensor]:
        scene, proposals, losses = self._propose(batch, image_shapes, truth)
        return {**self.roi_heads.losses(scene, proposals, truth), **losses}

    def _propose(
        self, batch: Batch, image_shapes: list[Size], truth: Truth | None
    ) -> tuple[Scene, Rows, dict[str, Tensor]]:
        features: Any = self.features_of(batch)
        if any(isinstance(side, torch.SymInt) for side in batch.pixels.shape[2:]):
            self._set_up_poolers(features, batch.pixels)
        images, maps = image_list(batch, image_shapes), list(features.values())
        proposals, losses = self.rpn.run_whole(images, maps, batch.sizes, truth)
        return Scene(features, image_shapes, batch.sizes), proposals, losses

    def _set_up_poolers(self, features: dict[str, Tensor], pixels: Tensor) -> None:
        """A model that is exported before its first call cannot infer scales from free sizes."""

        def sides(x: Tensor) -> Size:
            return on_a_large_canvas(x.shape[2]), on_a_large_canvas(x.shape[3])

        maps = {name: types.SimpleNamespace(shape=sides(x)) for name, x in features.items()}
        for pooler in self.roi_heads.poolers():
            if isinstance(pooler, Pooler):
                pooler.set_up(maps, [sides(pixels)])
