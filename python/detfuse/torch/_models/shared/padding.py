"""When a head may run on padded rows, which spares a wait for their counts.

Padding must not leak into a norm's statistics, a loss, a gradient or a hook. So a head is padded
only if it is made of layers that are known to treat each row apart.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand
from detfuse.torch import _compat

from ..stock import first_overridden, has_hooks, library_class, name_of
from .rows import Rows, is_filled, lookup, read_counts, to_list

MOST_PADDED_CELLS = 2048 * 7 * 7
"""For each image and channel, in a head's pooled input. Past it, padding costs more than a wait."""
_OFF_THE_MAP = -1e9
"""A box here pools zeros, reads nothing, and is in no gradient's way."""

_ROW_WISE = {
    nn.AdaptiveAvgPool2d, nn.AvgPool2d, nn.Conv2d, nn.ConvTranspose2d, nn.Dropout, nn.GELU,
    nn.GroupNorm, nn.Hardswish, nn.Identity, nn.LeakyReLU, nn.Linear, nn.MaxPool2d, nn.ReLU,
    nn.ReLU6, nn.Sequential, nn.SiLU,
}  # fmt: skip
_BATCH_NORMS = {nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm}

_is_forced = False


@contextlib.contextmanager
def forced() -> Iterator[None]:
    """For tests: inside it, models treat CPU tensors as they do a GPU's."""
    global _is_forced
    before, _is_forced = _is_forced, True
    try:
        yield
    finally:
        _is_forced = before


def avoids_waits(tensor: Tensor) -> bool:
    """On the CPU a wait is free, so exact sizes cost less. A traced graph needs fixed ones."""
    return bool(tensor.is_cuda or _is_forced or torch.compiler.is_compiling())


def leak_through(head: nn.Module, row_wise: frozenset[str]) -> str | None:
    """How padded rows could be seen in `head`. `row_wise` names a library's own safe classes."""
    pending = [head]
    for module in pending:
        cls = library_class(module)
        if has_hooks(module):
            return f"a hook on its {cls.__name__} would see the padding"
        if cls in _BATCH_NORMS:
            if module.training or module.running_mean is None:
                return f"the padding would enter the statistics of its {cls.__name__}"
        elif cls is nn.Flatten:
            if module.start_dim < 1:
                return "its Flatten joins rows"
        elif cls not in _ROW_WISE and name_of(cls) not in row_wise:
            return f"its {cls.__name__} may mix rows"
        if _has_other_forward(module, cls):
            return f"its {cls.__name__} overrides forward"
        pending += [child for child in _compat.children(module).values() if child is not None]
    return None


def _has_other_forward(module: nn.Module, cls: type) -> bool:
    owner = next(base for base in cls.__mro__ if "forward" in base.__dict__)
    return first_overridden(module, name_of(owner), ("forward",)) is not None


def too_many(slots: int, pooled_size: Sequence[int]) -> str | None:
    if slots * pooled_size[0] * pooled_size[1] > MOST_PADDED_CELLS:
        return f"{slots} padded rows for each image would cost more than a wait"
    return None


@df.fuse
def pool_rows(features: Sequence[Operand], rows: Rows, *settings: Any) -> Operand:
    """`multiscale_roi_align`, which gives zeros for the padding."""
    filled = is_filled(rows.counts, rows.boxes.shape[1])
    boxes = df.where(filled[:, :, None], rows.boxes, _OFF_THE_MAP)
    return df.ops.multiscale_roi_align(features, boxes, *settings)


class Layout(NamedTuple):
    """How the rows that went through a head lie in its results."""

    counts: Operand
    slots: int
    is_padded: bool
    """Whether each image has `slots` rows, or just its own."""

    @classmethod
    def padded(cls, rows: Rows) -> Layout:
        return cls(rows.counts, rows.boxes.shape[1], True)

    @classmethod
    def exact(cls, rows: Rows, counts: list[int] | None = None) -> tuple[Layout, list[Tensor]]:
        """With each image's own boxes. Unless the host has their `counts`, it waits for the GPU."""
        counts = counts or read_counts(rows.counts, rows.boxes.shape[1])
        slots = max(counts) if all(type(n) is int for n in counts) else rows.boxes.shape[1]
        return cls(rows.counts, slots, False), to_list(rows.boxes, counts)

    # These are for use inside fused functions.

    def filled(self) -> Operand:
        return is_filled(self.counts, self.slots)

    def fitted(self, padded: Operand) -> Operand:
        """[B, L, ...] of the rows before the head, as [B, slots, ...]."""
        return padded.narrow(1, 0, self.slots)

    def by_image(self, results: Operand) -> Operand:
        """A head's [R, ...] as [B, slots, ...], with zeros for padding, which gets no gradient."""
        shape = self.counts.shape[0], self.slots, *results.shape[1:]
        if self.is_padded:
            filled = self.filled()[(..., *[None] * (results.ndim - 1))]
            return df.where(filled, results.reshape(shape), 0)
        ends = self.counts.cumsum(0)

        def element(image: Operand, slot: Operand, *inner: Any) -> Operand:
            count = self.counts[image]
            return lookup(results, (df.where(slot < count, ends[image] - count + slot, -1), *inner))

        return df.compute(shape, element, "by_image")
