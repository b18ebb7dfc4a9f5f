"""Replacements for the parts of torchvision's detectors."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .... import ops
from ...._fuse import fuse
from ...._resample import interpolate, pad
from ...._types import DType, Operand
from ..replacement import Replacement, is_pyramid
from ..stock import is_stock

_Size: TypeAlias = tuple[int, int]
_Target: TypeAlias = dict[str, Any]


class _Part(Replacement):
    def fuses(self, *tensors: Any) -> bool:
        # For torch.jit.trace, torchvision has other code, in which sizes are tensors.
        return not torch.jit.is_tracing() and super().fuses(*tensors)


def _is_count(value: object) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= 0


def _per_image(*results: Tensor) -> tuple[list[Tensor], ...]:
    """Splits each of the results of an op by the last one, which counts the rows of each image."""
    counts = results[-1].tolist()
    # Copies, since autograd refuses changes in place to the views that `split` gives.
    return tuple(list(torch.split_with_sizes_copy(rows, counts)) for rows in results[:-1])


def _used_scales(pooler: Any) -> list[float]:
    """Maps past the last level get no box, as does the second of MobileNet's two at stride 32."""
    return list(pooler.scales[: pooler.map_levels.k_max - pooler.map_levels.k_min + 1])


class Pooler(_Part):
    target = "torchvision.ops.poolers.MultiScaleRoIAlign"
    skips = ("forward",)
    summary = "ROIAlign of all levels at once"

    scales: Any
    map_levels: Any

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        mapper = module.map_levels
        if module.scales is None or mapper is None:
            return None
        stock = is_stock(mapper, "torchvision.ops.poolers.LevelMapper", "__call__")
        if not stock or mapper.eps != 1e-6 or not _is_count(mapper.lvl0):
            return "it has its own rule for a box's level"
        if not is_pyramid(_used_scales(module), mapper.k_min, mapper.k_max):
            return f"its scales {module.scales} are not consecutive powers of two"
        return None

    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[_Size]
    ) -> Tensor:
        from torchvision.ops.poolers import _setup_scales

        features = [level for name, level in x.items() if name in self.featmap_names]
        if self.scales is None or self.map_levels is None:
            canonical = self.canonical_scale, self.canonical_level
            self.scales, self.map_levels = _setup_scales(features, image_shapes, *canonical)
        if not (
            self.fuses(*features, *boxes)
            and len(features) == len(self.scales)
            and features[0].shape[0] == len(boxes) > 0
        ):
            return super().forward(x, boxes, image_shapes)
        scales = _used_scales(self)
        pooled = ops.multiscale_roi_align(
            features[: len(scales)],
            list(boxes),
            self.output_size,
            scales,
            self.sampling_ratio,
            canonical_scale=self.map_levels.s0,
            canonical_level=self.map_levels.lvl0,
            level_rule="torchvision",
        )
        return pooled.to(features[0].dtype)


class ProposalFilter(_Part):
    target = "torchvision.models.detection.rpn.RegionProposalNetwork"
    skips = ("filter_proposals", "_get_top_n_idx")
    summary = "top-k, clipping and NMS of the proposals"

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        if not (_is_count(module.pre_nms_top_n()) and _is_count(module.post_nms_top_n())):
            return "pre_nms_top_n or post_nms_top_n is not a count"
        return None

    def filter_proposals(
        self,
        proposals: Tensor,
        objectness: Tensor,
        image_shapes: list[_Size],
        num_anchors_per_level: list[int],
    ) -> Any:
        if not self.fuses(proposals, objectness):
            arguments = proposals, objectness, image_shapes, num_anchors_per_level
            return super().filter_proposals(*arguments)
        kept = ops.filter_proposals(
            proposals,
            objectness.detach().reshape(proposals.shape[:2]),
            # As a tensor, so that one compilation serves every batch size.
            torch.tensor(image_shapes, device=proposals.device),
            num_anchors_per_level,
            self.pre_nms_top_n(),
            self.post_nms_top_n(),
            float(self.nms_thresh),
            float(self.score_thresh),
            float(self.min_size),
        )
        return _per_image(*kept)


class BoxPostprocessing(_Part):
    target = "torchvision.models.detection.roi_heads.RoIHeads"
    skips = ("postprocess_detections",)
    summary = "softmax, decoding and NMS of the detections"

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        coder = module.box_coder
        methods = "decode", "decode_single"
        if not is_stock(coder, "torchvision.models.detection._utils.BoxCoder", *methods):
            return "it has its own box coder"
        if coder.bbox_xform_clip != math.log(1000 / 16):
            return "its box coder's bbox_xform_clip is not log(1000 / 16)"
        if not _is_count(module.detections_per_img):
            return "detections_per_img is not a count"
        return None

    def postprocess_detections(
        self,
        class_logits: Tensor,
        box_regression: Tensor,
        proposals: list[Tensor],
        image_shapes: list[_Size],
    ) -> Any:
        if not self.fuses(class_logits, box_regression, *proposals):
            arguments = class_logits, box_regression, proposals, image_shapes
            return super().postprocess_detections(*arguments)
        kept = ops.postprocess_detections(
            class_logits,
            box_regression.flatten(1),
            list(proposals),
            torch.tensor(image_shapes, device=class_logits.device),
            score_thresh=float(self.score_thresh),
            nms_thresh=float(self.nms_thresh),
            detections_per_img=self.detections_per_img,
            weights=[float(weight) for weight in self.box_coder.weights],
        )
        return _per_image(*kept)


@fuse
def network_input(
    image: Operand, mean: Operand, std: Operand, size: _Size, padded: Sequence[int]
) -> Operand:
    normalised = (image - mean[:, None, None]) / std[:, None, None]
    resized = interpolate(normalised[None], size, mode="bilinear")
    return pad(resized, (0, padded[1] - size[1], 0, padded[0] - size[0]))


@fuse
def resized_masks(masks: Operand, size: _Size) -> Operand:
    return interpolate(masks[:, None], size)[:, 0].to(DType.UINT8)


class InputTransform(_Part):
    target = "torchvision.models.detection.transform.GeneralizedRCNNTransform"
    skips = ("forward", "normalize", "resize", "batch_images", "max_by_axis")
    summary = "normalising, resizing and padding of each image"

    def forward(self, images: list[Tensor], targets: list[_Target] | None = None) -> Any:
        from torchvision.models.detection.image_list import ImageList

        images = list(images)
        masks = [target["masks"] for target in targets or () if "masks" in target]
        if not (self.fuses(*images, *masks) and _is_batch(images)):
            return super().forward(images, targets)

        targets = None if targets is None else [dict(target) for target in targets]
        sizes = [
            self._resize_target(image, None if targets is None else targets[number])
            for number, image in enumerate(images)
        ]
        step = self.size_divisible
        padded = [math.ceil(max(sides) / step) * step for sides in zip(*sizes, strict=True)]
        mean, std = (
            torch.as_tensor(values, dtype=images[0].dtype, device=images[0].device)
            for values in (self.image_mean, self.image_std)
        )
        # A call for each image, so that one compilation serves every batch size.
        batch = [
            network_input(image, mean, std, size, padded)
            for image, size in zip(images, sizes, strict=True)
        ]
        return ImageList(batch[0] if len(batch) == 1 else torch.cat(batch), sizes), targets

    def _resize_target(self, image: Tensor, target: _Target | None) -> _Size:
        """Picks the image's new size, which it returns, and brings `target` to it in place."""
        from torchvision.models.detection.transform import resize_boxes, resize_keypoints

        old = image.shape[1], image.shape[2]
        if self.training and self._skip_resize:
            return old
        shorter = self.torch_choice(self.min_size) if self.training else self.min_size[-1]
        factor = min(shorter / min(old), self.max_size / max(old))

        def size_of(planes: Tensor) -> _Size:
            if self.fixed_size is not None:
                return self.fixed_size[1], self.fixed_size[0]
            return int(planes.shape[1] * factor), int(planes.shape[2] * factor)

        new = size_of(image)
        if target is not None:
            target["boxes"] = resize_boxes(target["boxes"], old, new)
            if "masks" in target:
                target["masks"] = resized_masks(target["masks"], size_of(target["masks"]))
            if "keypoints" in target:
                target["keypoints"] = resize_keypoints(target["keypoints"], old, new)
        return new


def _is_batch(images: list[Tensor]) -> bool:
    """Whether these are float [C, H, W] that differ in H and W alone."""
    if not all(image.ndim == 3 and image.is_floating_point() for image in images):
        return False
    kinds = [(image.shape[0], image.dtype, image.device) for image in images]
    return bool(kinds) and all(kind == kinds[0] for kind in kinds)
