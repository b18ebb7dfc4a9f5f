"""Resizing and augmenting photos."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from .job import Tensor, job, random_boxes, scaled_side


def photo(height: int, width: int) -> Tensor:
    """[3, height, width] bytes: smooth, with a little noise."""
    scene = F.interpolate(torch.rand(1, 3, 24, 40), (height, width), mode="bilinear")[0]
    return (230 * scene + 25 * torch.rand_like(scene)).byte()


def _frame(scale: float) -> tuple[Tensor, ...]:
    return (photo(scaled_side(900, scale), scaled_side(1600, scale)),)


def _halved(image: Tensor) -> Tensor:
    size = image.shape[1] // 2, image.shape[2] // 2
    return F.interpolate(image[None], size, mode="bilinear", antialias=True)[0]


@job(_frame)
def aug_resize_antialias(image: Tensor) -> Tensor:
    mirrored = _halved(image.float()).flip(2) / 255
    mean = mirrored.new_tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
    return (mirrored - mean) / mirrored.new_tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


@job(_frame, tolerance=1)
def aug_resize_antialias_uint8(image: Tensor) -> Tensor:
    return _halved(image).flip(2)


def _four_photos(scale: float) -> tuple[Tensor, ...]:
    height, width = scaled_side(480, scale), scaled_side(640, scale)
    return random_boxes(40, height).view(4, 10, 4), *(photo(height, width) for _ in range(4))


@job(_four_photos)
def aug_mosaic(boxes: Tensor, *photos: Tensor) -> tuple[Tensor, Tensor]:
    """The photos meet at a point off the canvas's centre, so some are cut."""
    side = 2 * photos[0].shape[2]
    meet_x, meet_y = side * 7 // 16, side * 35 // 64
    canvas = photos[0].new_full((3, side, side), 114)
    placed = []
    for quarter, image in enumerate(photos):
        _, height, width = image.shape
        x = meet_x if quarter in (1, 3) else meet_x - width
        y = meet_y if quarter in (2, 3) else meet_y - height
        left, right = max(x, 0), min(x + width, side)
        top, bottom = max(y, 0), min(y + height, side)
        canvas[:, top:bottom, left:right] = image[:, top - y : bottom - y, left - x : right - x]
        placed.append(boxes[quarter] + boxes.new_tensor([x, y, x, y]))
    return canvas, torch.cat(placed).clamp(0, side)
