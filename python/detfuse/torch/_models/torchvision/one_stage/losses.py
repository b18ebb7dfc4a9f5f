"""What the losses of one-stage detectors share. All of this runs inside fused functions."""

from __future__ import annotations

from typing import NamedTuple

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ...shared.matching import IGNORED, Objects
from ...shared.rows import picked
from .outputs import Outputs

FOCAL_DEFAULTS = (0.25, 2)
"""`alpha` and `gamma` of `sigmoid_focal_loss`, which the models call it with."""


class Regression(NamedTuple):
    """Each is [B, N, 4]. A negative anchor has no deltas and is its own target, so that all that
    follows is finite for it, and passes no gradient."""

    moves: Operand
    anchors: Operand
    boxes: Operand

    @classmethod
    def of(
        cls, outputs: Outputs, anchors: Operand, objects: Objects, matches: Operand
    ) -> Regression:
        anchors, is_positive = outputs.fitted(anchors), (matches >= 0)[:, :, None]
        boxes = df.where(is_positive, picked(objects.boxes, matches), anchors)
        return cls(df.where(is_positive, outputs.moves(), 0), anchors, boxes)


def focal_losses(outputs: Outputs, labels: Operand) -> Operand:
    """[B, any]: parts of each image's sum. Of `labels` [B, N], a negative one is from `match`."""
    alpha, parts = FOCAL_DEFAULTS[0], []
    for level in outputs.levels():
        own = level.spread(labels.int())
        is_target, counts = own == level.classes().int(), own != IGNORED
        logits = df.where(counts, level.logits, 0)
        errors = df.where(is_target, -logits, logits)
        chances = errors.sigmoid()
        each = -df.logsigmoid(-errors) * (chances * chances)
        each = df.where(is_target, alpha * each, (1 - alpha) * each)
        parts.append(df.where(counts, each, 0).sum(3).flatten(1))
    return df.cat(parts, 1)
