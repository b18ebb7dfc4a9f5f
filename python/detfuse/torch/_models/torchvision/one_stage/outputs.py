"""A head's outputs, read where its convolutions left them.

torchvision copies them twice, to put them in the order of the anchors. RetinaNet's logits take
66 MB for each image.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ...shared.anchors import by_anchor
from ...shared.rows import wide


class Outputs(NamedTuple):
    """Each list has a map for each level: [B, A * fields, H, W], or else [B, H, W, A * fields]."""

    logits: Sequence[Operand]
    deltas: Sequence[Operand]
    centerness: Sequence[Operand] | None
    classes: int
    channels_last: bool
    lacks_relu: bool
    """Whether the deltas have yet to go through one."""

    @classmethod
    def of_maps(
        cls,
        classes: int,
        logits: list[Tensor],
        deltas: list[Tensor],
        centerness: list[Tensor] | None = None,
        lacks_relu: bool = False,
    ) -> Outputs:
        """From [B, A * fields, H, W]. Axes follow memory, so that gradients are laid out alike."""
        if torch.compiler.is_compiling() or logits[0].stride(1) != 1:
            return cls(logits, deltas, centerness, int(classes), False, lacks_relu)

        def permuted(levels: list[Tensor]) -> list[Tensor]:
            return [level.permute(0, 2, 3, 1) for level in levels]

        maps = permuted(logits), permuted(deltas), centerness and permuted(centerness)
        return cls(*maps, int(classes), True, lacks_relu)

    @classmethod
    def of_rows(
        cls, named: Mapping[str, Tensor | Sequence[Tensor]], keys: Sequence[str]
    ) -> Outputs:
        """From what a head's `forward` returns, [B, N, fields], whole or split into levels."""
        logits, deltas, *rest = (
            [rows[:, :, None] for rows in ([x] if isinstance(x, Tensor) else x)]
            for x in (named[key] for key in keys)
        )
        return cls(logits, deltas, rest[0] if rest else None, logits[0].shape[3], True, False)

    # These are for use inside fused functions.

    def rows(self, levels: Sequence[Operand], fields: int) -> Operand:
        """[B, N, fields], in the order of the anchors."""
        if not self.channels_last:
            return wide(by_anchor(levels, fields))
        return wide(df.cat([x.unflatten(3, (-1, fields)).flatten(1, 3) for x in levels], 1))

    def moves(self) -> Operand:
        """The deltas, [B, N, 4]."""
        moves = self.rows(self.deltas, 4)
        return moves.relu() if self.lacks_relu else moves

    def centerness_logits(self) -> Operand:
        """[B, N]."""
        assert self.centerness is not None
        return self.rows(self.centerness, 1)[:, :, 0]

    def fitted(self, anchors: Operand) -> Operand:
        """[1, N, 4] or [B, N, 4] as the latter. It requires one for each of the head's rows."""
        (images, count, _), moves = self.rows(self.logits, self.classes).shape, self.moves()
        df.require(
            (count == anchors.shape[1]) & (count == moves.shape[1]),
            "the head must give one row of logits and one of deltas for each anchor",
        )
        df.require(anchors.shape[2] == 4, "an anchor has 4 columns")
        return anchors.expand(images, -1, -1)

    def levels(self) -> list[Level]:
        levels, start = [], 0
        for logits in self.logits:
            if self.channels_last:
                level = Level(wide(logits).unflatten(3, (-1, self.classes)).flatten(1, 2), 3, start)
            else:
                level = Level(wide(logits).unflatten(1, (-1, self.classes)).flatten(3), 2, start)
            levels.append(level)
            start = start + level.anchors()
        return levels


class Level(NamedTuple):
    """Inside a fused function: one level's logits, with their axes in the order of memory."""

    logits: Operand
    """[B, A, C, H W] or [B, H W, A, C]."""
    class_axis: int
    start: int
    """The number of its first anchor."""

    def anchors(self) -> int:
        places, shapes = self._grid()
        return places * shapes

    def _grid(self) -> tuple[int, int]:
        shape = self.logits.shape
        return (shape[1], shape[2]) if self.class_axis == 3 else (shape[3], shape[1])

    def classes(self) -> Operand:
        """The class of each logit, to be broadcast."""
        numbers = df.arange(self.logits.shape[self.class_axis])
        return numbers if self.class_axis == 3 else numbers[:, None]

    def spread(self, values: Operand) -> Operand:
        """This level's part of [B, N], to be broadcast against its logits."""
        own = values.narrow(1, self.start, self.anchors()).unflatten(1, self._grid())
        return (own if self.class_axis == 3 else own.transpose(1, 2)).unsqueeze(self.class_axis)

    def by_anchor(self, reduced: Operand) -> Operand:
        """What is left of its logits without their classes, as [B, anchors]."""
        return (reduced if self.class_axis == 3 else reduced.transpose(1, 2)).flatten(1)
