"""RT-DETR's loss: a varifocal loss on classes and two on boxes, for each layer of predictions."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..shared.rows import lengths, stacked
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
from .targets import objects_of

_HOME = "transformers.loss.loss_rt_detr"
_MATCHES_DENOISING_QUERIES = "19651642f4"
"""In this version of the loss, the last layer's denoising queries take part in the matching."""
_LOSS = f"{_MATCHES_DENOISING_QUERIES} b210f8ee87"
_DIGESTS = {
    **BOX_DIGESTS,
    "box_iou": "e917a6485c",
    "_set_aux_loss": "62866d7ba4",
    "RTDetrHungarianMatcher.__init__": "d167c363da",
    "RTDetrHungarianMatcher.forward": "6123e5b54e 94f26322c4",
    "RTDetrLoss.__init__": "90877bc72d",
    "RTDetrLoss.forward": "15f649474a",
    "RTDetrLoss.get_loss": "71636659e1",
    "RTDetrLoss.get_cdn_matched_indices": "9d5c37cbb4",
    "RTDetrLoss.loss_boxes": "69b9401053",
    "RTDetrLoss.loss_labels_vfl": "a302c49803",
    "RTDetrLoss._get_source_permutation_idx": "7a99bb07a6",
}
_TERMS = ("loss_vfl", "loss_bbox", "loss_giou")


def obstacle(function: Any) -> str | None:
    """Why `loss` cannot stand in for a model's `loss_function`, if it cannot."""
    if (digest := digest_of(function)) not in _LOSS:
        return f"it is not code that detfuse knows ({digest})"
    return first_unknown(sys.modules[_HOME], _DIGESTS)


@df.fuse
def layer_losses(
    predictions: Predictions,
    objects: Padded,
    matches: Operand,
    focal: tuple[float, float],
    weights: Sequence[float],
) -> Operand:
    """[L, 3]: each layer's `_TERMS`, times `weights`."""
    logits, is_label, iou, distance, overlap = matched(predictions, objects, matches)
    quality = df.where(is_label, iou[..., None], 0)
    weight = df.where(is_label, quality, focal[0] * logits.detach().sigmoid() ** focal[1])
    label = df.binary_cross_entropy_with_logits(logits, quality, reduction="none") * weight
    terms = label.sum((0, 2, 3)), distance, overlap
    return df.stack([term * factor for term, factor in zip(terms, weights, strict=True)], 1)


@df.fuse
def denoising_matches(
    positives: Sequence[Operand], labels: Operand, groups: int, count: int
) -> Operand:
    """[B, 1, count]: each query's object, or -1. `positives` lists those with one, by group."""
    turns = df.arange(labels.shape[1] * groups)
    queries = df.where(turns < lengths(positives)[:, None], stacked(positives, turns.shape[0]), -1)
    objects = turns % (labels >= 0).sum(1, keepdim=True).clamp(min=1)
    is_query = queries[:, None] == df.arange(count)[:, None]
    return df.where(is_query, objects[:, None], -1).amax(-1)[:, None].int()


def loss(
    original: Any,
    logits: Tensor,
    labels: Any,
    device: torch.device,
    pred_boxes: Tensor,
    config: Any,
    outputs_class: Any = None,
    outputs_coord: Any = None,
    enc_topk_logits: Any = None,
    enc_topk_bboxes: Any = None,
    denoising_meta_values: Any = None,
    **kwargs: Any,
) -> Any:
    """As the library's function, which is `original`."""

    def by_library() -> Any:
        others = (
            outputs_class,
            outputs_coord,
            enc_topk_logits,
            enc_topk_bboxes,
            denoising_meta_values,
        )
        return original(logits, labels, device, pred_boxes, config, *others, **kwargs)

    layout = denoising_meta_values
    noisy = layout["dn_num_split"][0] if layout else 0
    first = 0 if digest_of(original) == _MATCHES_DENOISING_QUERIES else noisy
    groups = [Predictions(logits[:, None, first:], pred_boxes[:, None, first:])]
    if config.auxiliary_loss:
        pairs = (outputs_class, enc_topk_logits), (outputs_coord, enc_topk_bboxes)
        joined = (
            torch.cat([layers[:, :-1, noisy:], encoder[:, None]], 1) for layers, encoder in pairs
        )
        groups.append(Predictions(*joined))
    objects = objects_of(labels, logits.device)
    if objects is None or not can_match(groups, objects, config.num_labels):
        return by_library()

    table = padded(objects, config.num_labels)
    focal = (config.matcher_alpha, config.matcher_gamma) if config.use_focal_loss else None
    costs = Costs(
        config.matcher_class_cost, config.matcher_bbox_cost, config.matcher_giou_cost, focal
    )
    matches = best_matches(groups, table, objects.counts, costs) if any(costs[:3]) else None
    if matches is None:
        return by_library()

    def terms(predictions: Predictions, matches: Tensor, copies: int = 1) -> Tensor:
        weights = config.weight_loss_vfl, config.weight_loss_bbox, config.weight_loss_giou
        shares = [weight / (max(1, sum(objects.counts)) * copies) for weight in weights]
        focal = config.focal_loss_alpha, config.focal_loss_gamma
        return layer_losses(predictions, table, matches, focal, shares)

    rows, suffixes, auxiliary = list(map(terms, groups, matches)), [""], None
    if config.auxiliary_loss:
        auxiliary = sys.modules[_HOME]._set_aux_loss(*(x.transpose(0, 1) for x in groups[1]))
        suffixes += [f"_aux_{layer}" for layer in range(len(auxiliary))]
    if config.auxiliary_loss and layout:
        copies = layout["dn_num_group"]
        known = denoising_matches(list(layout["dn_positive_idx"]), table.labels, copies, noisy)
        denoised = Predictions(outputs_class[:, :, :noisy], outputs_coord[:, :, :noisy])
        rows.append(terms(denoised, known, copies))
        suffixes += [f"_dn_{layer}" for layer in range(outputs_class.shape[1])]
    values = torch.cat(rows).flatten()
    names = [term + suffix for suffix in suffixes for term in _TERMS]
    return values.sum(), {name: values[at] for at, name in enumerate(names)}, auxiliary
