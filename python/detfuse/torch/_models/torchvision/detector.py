"""What the forward passes of torchvision's whole detectors share."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..layers import features_in_any_layout
from ..shared.parts import Model
from .parts import Part, Size, Target
from .results import Found, to_dicts
from .targets import Truth, are_plain
from .transform import Batch, InputTransform


class Detector(Model):
    """A subclass says what lies between the transform and the wait."""

    skips = ("forward", "eager_outputs")
    stages: ClassVar[dict[str, type[Part]]] = {"transform": InputTransform}

    def find(self, batch: Batch, image_shapes: list[Size]) -> Found:
        """Inference, up to the wait. Boxes and keypoints are scaled to the photos.

        It may use `image_shapes` only to pass them to modules that run their own code.
        """
        raise NotImplementedError

    def losses(self, batch: Batch, image_shapes: list[Size], truth: Truth) -> dict[str, Tensor]:
        raise NotImplementedError

    def hides_features(self) -> bool:
        """Whether no user's code sees the images' sizes or the maps, which may have any layout."""
        return False

    def takes_targets(self, targets: Any, photos: list[Tensor]) -> bool:
        return are_plain(targets, len(photos), photos[0].device)

    def forward(self, images: list[Tensor], targets: list[Target] | None = None) -> Any:
        if not isinstance(images, list | tuple | Tensor) or self.whole_obstacle():
            return super().forward(images, targets)
        photos, transform = list(images), self.transform
        if not (
            self.fuses()
            and transform.takes_photos(photos)
            and (self.takes_targets(targets, photos) if self.training else targets is None)
        ):
            return super().forward(images, targets)
        batch, image_shapes = transform.make_batch(photos, transform.draw_factors(photos))
        if not self.training:
            photo_sizes = [(x.shape[1], x.shape[2]) for x in photos]
            return self.replayed(
                lambda *inputs: self.find(Batch(*inputs), image_shapes),
                batch,
                lambda found: to_dicts(found, photo_sizes),
                None if self.hides_features() else tuple(image_shapes),
            )
        truth = Truth(targets or (), batch.to_image)
        losses = self.losses(batch, image_shapes, truth)
        has_nan = truth.check()
        # In torchvision such a box spoils some loss, by which training loops notice it.
        return {name: loss * math.nan for name, loss in losses.items()} if has_nan else losses

    def features_of(self, batch: Batch) -> Mapping[str, Tensor]:
        if self.hides_features():
            features = features_in_any_layout(self.backbone, batch.pixels)
        else:
            features = self.backbone(batch.pixels)
        return {"0": features} if isinstance(features, torch.Tensor) else features


def image_list(batch: Batch, image_shapes: list[Size]) -> Any:
    from torchvision.models.detection.image_list import ImageList

    return ImageList(batch.pixels, image_shapes)
