"""The replacement for the transform at both ends of torchvision's detectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import DType, Operand
from detfuse._tracing.tracer import apply

from ..shared.rows import rounded_up, table_on, wide
from ..stock import first_overridden
from .parts import Part, Size, Target, floats

_MOST_STATISTICS = 1024
"""The longest table that `df.tensor` takes."""

Factors: TypeAlias = tuple[float, float] | None
"""A photo is scaled by the smaller of the two, or with None, left as it is."""


class Batch(NamedTuple):
    """A network's input. Only `pixels`' shape is fixed in a CUDA graph: the rest is data."""

    pixels: Tensor
    sizes: Tensor
    """[B, 2]: each image's height and width, once resized."""
    to_image: Tensor
    to_photo: Tensor
    """[B, 2] each: the factors of x and y from a photo to its resized image, and back."""


@df.fuse
def _batch_of(
    photos: Sequence[Operand],
    table: Operand,
    canvas: Size,
    mean: Sequence[float],
    std: Sequence[float],
) -> Batch:
    """`table` has each photo's new height and width, and then its own."""
    df.require(table.shape[1] == 4, "the table has two sizes for each photo")
    sizes, new, old = table[:, :2], table[:, :2].flip(1).float(), table[:, 2:].flip(1).float()
    resized = apply("resize_images", photos, sizes, canvas)
    shift, scale = (df.tensor(list(x), dtype=resized.dtype)[:, None, None] for x in (mean, std))
    height, width = sizes[:, :, None, None, None].unbind(1)
    inside = (df.arange(canvas[0])[:, None] < height) & (df.arange(canvas[1]) < width)
    return Batch(df.where(inside, (resized - shift) / scale, 0), sizes, new / old, old / new)


@df.fuse
def _resized_masks(masks: Operand, size: Size) -> Operand:
    return df.interpolate(masks[:, None], size)[:, 0].to(DType.UINT8)


@df.fuse
def _pasted(masks: Operand, boxes: Operand, size: Size) -> Operand:
    return apply("paste_soft_masks", masks[:, 0], wide(boxes), size)[:, None]


class InputTransform(Part):
    target = "torchvision.models.detection.transform.GeneralizedRCNNTransform"
    skips = ("forward", "normalize", "resize", "batch_images", "max_by_axis")
    skips_functions = ("_resize_image_and_masks",)
    whole_skips = ("postprocess",)
    whole_skips_functions = ("resize_boxes", "resize_keypoints", "paste_masks_in_image")
    summary = "normalising, resizing and padding of the batch; pasting of masks"

    def takes_photos(self, photos: Sequence[Tensor]) -> bool:
        """Whether these are float [C, H, W] that differ in H and W alone."""
        if not (photos and self.fuses(*photos)):
            return False
        first = photos[0]
        return all(_are_numbers(x) for x in (self.image_mean, self.image_std)) and all(
            x.ndim == 3
            and x.is_floating_point()
            and (x.shape[0], x.dtype, x.device) == (first.shape[0], first.dtype, first.device)
            and not (type(x.numel()) is int and x.numel() == 0)
            for x in photos
        )

    def forward(self, images: list[Tensor], targets: list[Target] | None = None) -> Any:
        from torchvision.models.detection.image_list import ImageList

        images = list(images)
        masks = [target["masks"] for target in targets or () if "masks" in target]
        if not (
            self.takes_photos(images) and self.fuses(*masks) and all(x.ndim == 3 for x in masks)
        ):
            return super().forward(images, targets)
        factors = self.draw_factors(images)
        batch, sizes = self.make_batch(images, factors, is_own=False)
        if targets is not None:
            targets = [dict(target) for target in targets]
            for number, (image, factor) in enumerate(zip(images, factors, strict=True)):
                self._resize_target(targets[number], image, factor)
        return ImageList(batch.pixels, sizes), targets

    def draw_factors(self, photos: Sequence[Tensor]) -> list[Factors]:
        if self.training and self._skip_resize:
            return [None] * len(photos)
        factors: list[Factors] = []
        for photo, shorter in zip(photos, self._draw_shorter_sides(len(photos)), strict=True):
            sides = photo.shape[1], photo.shape[2]
            factors.append((shorter / torch.sym_min(*sides), self.max_size / torch.sym_max(*sides)))
        return factors

    def _draw_shorter_sides(self, count: int) -> list[int]:
        choices = self.min_size
        if not self.training:
            return [choices[-1]] * count
        if first_overridden(self, self.target, ["torch_choice"]):
            return [self.torch_choice(choices) for _ in range(count)]
        # These are torchvision's own draws, made at once.
        draws = torch.empty(count).uniform_(0, len(choices))
        return [choices[int(x)] for x in (draws.tolist() if len(choices) > 1 else [0] * count)]

    def make_batch(
        self, photos: list[Tensor], factors: Sequence[Factors], is_own: bool = True
    ) -> tuple[Batch, list[Size]]:
        """With the sizes on the host too. `is_own` unless torchvision's code is to take it."""
        sizes = [self._size_of(x, factor) for x, factor in zip(photos, factors, strict=True)]
        height, width = sizes[0]
        for size in sizes[1:]:
            height, width = torch.sym_max(height, size[0]), torch.sym_max(width, size[1])
        step = int(self.size_divisible)
        canvas = tuple(rounded_up(photos[0], side, step, is_own) for side in (height, width))
        rows = [(*size, x.shape[1], x.shape[2]) for size, x in zip(sizes, photos, strict=True)]
        statistics = floats(self.image_mean), floats(self.image_std)
        return _batch_of(photos, table_on(photos[0], rows), canvas, *statistics), sizes

    def _size_of(self, planes: Tensor, factor: Factors) -> Size:
        if factor is None:
            return planes.shape[1], planes.shape[2]
        if self.fixed_size is not None:
            return self.fixed_size[1], self.fixed_size[0]
        size = _scaled(planes.shape[1], factor), _scaled(planes.shape[2], factor)
        if any(type(side) is int and side < 1 for side in size):
            raise df.ShapeError(f"an image of {list(planes.shape)} would be resized to {size}")
        return size

    def _resize_target(self, target: Target, photo: Tensor, factor: Factors) -> None:
        from torchvision.models.detection.transform import resize_boxes, resize_keypoints

        if factor is None:
            return
        old, new = (photo.shape[1], photo.shape[2]), self._size_of(photo, factor)
        target["boxes"] = resize_boxes(target["boxes"], old, new)
        if "masks" in target:
            masks = target["masks"]
            target["masks"] = _resized_masks(masks, self._size_of(masks, factor))
        if "keypoints" in target:
            target["keypoints"] = resize_keypoints(target["keypoints"], old, new)

    def postprocess(
        self, result: list[Target], image_shapes: list[Size], original_image_sizes: list[Size]
    ) -> Any:
        pairs = [(item["masks"], item["boxes"]) for item in result if "masks" in item]
        if self.training or not (
            len(pairs) == len(result) == len(original_image_sizes)
            and self.whole_obstacle() is None
            and all(self.fuses(*pair) and _are_square(pair[0]) for pair in pairs)
        ):
            return super().postprocess(result, image_shapes, original_image_sizes)
        rest = [{k: v for k, v in item.items() if k != "masks"} for item in result]
        rest = super().postprocess(rest, image_shapes, original_image_sizes)
        for item, resized, size in zip(result, rest, original_image_sizes, strict=True):
            item.update(resized, masks=_pasted(item["masks"], resized["boxes"], tuple(size)))
        return result


def _scaled(side: int, factors: tuple[float, float]) -> int:
    """The minimum comes last, since AOTInductor 2.10 would round one of floats to an integer."""
    least: int = torch.sym_min(torch.sym_int(side * factors[0]), torch.sym_int(side * factors[1]))
    return least


def _are_numbers(statistics: Any) -> bool:
    """A tensor on a GPU could be read only by waiting, and an array is left to torchvision too."""
    return isinstance(statistics, list | tuple) and 0 < len(statistics) <= _MOST_STATISTICS


def _are_square(masks: Tensor) -> bool:
    return masks.ndim == 4 and masks.shape[1] == 1 and masks.shape[2] == masks.shape[3]
