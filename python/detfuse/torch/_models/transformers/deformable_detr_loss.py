"""Deformable DETR's loss: a focal loss on classes and two on boxes, for each decoder layer."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..versions import digest_of, first_unknown
from .matching import (
    BOX_DIGESTS,
    Costs,
    Padded,
    Predictions,
    best_matches,
    can_match,
    matched,
    padded,
)
from .targets import NO_OBJECT, objects_of

_HOME = "transformers.loss.loss_deformable_detr"
_LOSS = "bf38e4419b"
_DIGESTS = {
    **BOX_DIGESTS,
    "sigmoid_focal_loss": "892553d358",
    "_set_aux_loss": "a8e12f6fd6",
    "DeformableDetrHungarianMatcher.__init__": "ded955704b",
    "DeformableDetrHungarianMatcher.forward": "2f332f8994 d922751434",
    "DeformableDetrImageLoss.__init__": "913de3a09a",
    "DeformableDetrImageLoss.forward": "9e0a324208",
    "DeformableDetrImageLoss.get_loss": "813b21a43d",
    "DeformableDetrImageLoss.loss_boxes": "f3bad12847",
    "DeformableDetrImageLoss.loss_cardinality": "db4ad7b6b5",
    "DeformableDetrImageLoss.loss_labels": "7748b3b0d4",
    "DeformableDetrImageLoss._get_source_permutation_idx": "7a99bb07a6",
}
_TERMS = ("loss_ce", "loss_bbox", "loss_giou", "cardinality_error")


def obstacle(function: Any) -> str | None:
    """Why `loss` cannot stand in for a model's `loss_function`, if it cannot."""
    if (digest := digest_of(function)) not in _LOSS:
        return f"it is not code that detfuse knows ({digest})"
    state = getattr(sys.modules.get("accelerate"), "PartialState", None)
    if state is not None and state._shared_state and state().num_processes > 1:
        return "it counts the objects of several processes"
    return first_unknown(sys.modules[_HOME], _DIGESTS)


@df.fuse
def layer_losses(
    predictions: Predictions,
    objects: Padded,
    matches: Operand,
    alpha: float,
    count: int,
    box_weights: tuple[float, float],
) -> tuple[Operand, Operand, Operand]:
    """The weighted total, each layer's three losses [L, 3], and its error in the count."""
    logits, is_label, _, distance, overlap = matched(predictions, objects, matches)
    chances = logits.sigmoid()
    misses = df.where(is_label, 1 - chances, chances)
    label = df.binary_cross_entropy_with_logits(logits, is_label.to(logits.dtype), reduction="none")
    label = label * misses * misses
    if alpha >= 0:
        label = df.where(is_label, label * alpha, label * (1 - alpha))
    terms = df.stack([label.sum((0, 2, 3)), distance, overlap], 1) / count
    total = (terms[:, 0] + terms[:, 1] * box_weights[0] + terms[:, 2] * box_weights[1]).sum()
    found = (chances > 0.5).any(3).sum(2)
    surplus = found - (objects.labels != NO_OBJECT).sum(1, keepdim=True)
    return total, terms, surplus.abs().float().mean(0)


def loss(
    original: Any,
    logits: Tensor,
    labels: Any,
    device: torch.device,
    pred_boxes: Tensor,
    config: Any,
    outputs_class: Any = None,
    outputs_coord: Any = None,
    **kwargs: Any,
) -> Any:
    """As the library's function, which is `original`."""

    def by_library() -> Any:
        layers = outputs_class, outputs_coord
        return original(logits, labels, device, pred_boxes, config, *layers, **kwargs)

    groups, auxiliary = [Predictions(logits[:, None], pred_boxes[:, None])], None
    if config.auxiliary_loss:
        if len(outputs_class) != config.decoder_layers:
            return by_library()
        auxiliary = sys.modules[_HOME]._set_aux_loss(outputs_class, outputs_coord)
    if auxiliary:
        groups.append(
            Predictions(*(x[:-1].transpose(0, 1) for x in (outputs_class, outputs_coord)))
        )
    objects = objects_of(labels, logits.device)
    if objects is None or not can_match(groups, objects, config.num_labels):
        return by_library()

    table = padded(objects, config.num_labels)
    costs = Costs(config.class_cost, config.bbox_cost, config.giou_cost, (0.25, 2.0))
    matches = best_matches(groups, table, objects.counts, costs) if any(costs[:3]) else None
    if matches is None:
        return by_library()

    weights = config.bbox_loss_coefficient, config.giou_loss_coefficient
    options = config.focal_alpha, max(1, sum(objects.counts)), weights
    totals, values = [], []
    for group, own in zip(groups, matches, strict=True):
        total, terms, errors = layer_losses(group, table, own, *options)
        totals.append(total)
        for layer in range(terms.shape[0]):
            values += [*(terms[layer, term] for term in range(3)), errors.detach()[layer]]
    suffixes = ["", *(f"_{layer}" for layer in range(len(auxiliary or ())))]
    names = (term + suffix for suffix in suffixes for term in _TERMS)
    return sum(totals[1:], totals[0]), dict(zip(names, values, strict=True)), auxiliary
