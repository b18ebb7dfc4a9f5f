"""A random sample of each image's positive and negative boxes."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from .rows import lookup

_NO_KEY = 2**31 - 1


class Sampling(NamedTuple):
    size: int
    most_positives: int

    @classmethod
    def of(cls, size: int, positive_fraction: float) -> Sampling:
        return cls(size, int(size * positive_fraction))


class Sample(NamedTuple):
    positions: Operand
    """[B, min(size, N)]: the positives, then the negatives, then -1."""
    positives: Operand
    counts: Operand
    """[B] each: how many are positive, and how many there are in all."""


def random_keys(like: Tensor, images: int, boxes: int) -> Tensor:
    """What `sample` draws by, from PyTorch's generator."""
    return torch.randint(_NO_KEY, (images, boxes), dtype=torch.int32, device=like.device)


def sample(is_positive: Operand, is_negative: Operand, keys: Operand, how: Sampling) -> Sample:
    """Inside a fused function. All three are [B, N].

    The boxes with the least keys are taken, so each subset of a kind is as likely as any other.
    """
    slots = df.minimum(how.size, keys.shape[1])
    kinds = df.stack([df.where(kind, keys, _NO_KEY) for kind in (is_positive, is_negative)], 1)
    least, order = kinds.topk(slots, 2, largest=False)
    found = (least < _NO_KEY).sum(2)
    positives = found[:, 0].clamp(max=how.most_positives)
    counts = (positives + found[:, 1]).clamp(max=slots)

    def position(image: Operand, slot: Operand) -> Operand:
        is_late = slot >= positives[image]
        place = df.where(is_late, slot - positives[image], slot)
        return df.where(slot < counts[image], lookup(order, (image, is_late.long(), place)), -1)

    positions = df.compute((keys.shape[0], slots), position, "sample")
    return Sample(positions, positives, counts)
