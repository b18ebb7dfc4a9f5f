"""ultralytics' `non_max_suppression` for all images at once, with one wait. `patched` uses it."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Sequence
from typing import Any

import torch

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..geometry import to_corners
from ..replacement import takes
from ..shared.rows import lookup, picked, read_counts, to_list, wide
from ..versions import first_unknown

_HOME = "ultralytics.utils.nms"
_DIGESTS = {"non_max_suppression": "0844457de7", "xywh2xyxy": "ff44353920"}


def _is_wanted(labels: Operand, classes: Sequence[int] | None) -> Operand:
    return True if classes is None else (labels[..., None] == df.tensor(list(classes))).any(-1)


def _best_labels(scores: Operand, passes: Operand) -> Operand:
    """`scores.argmax(2)` for the anchors that pass, which are usually few, and 0 for the others."""

    def label(image: Operand, anchor: Operand) -> Operand:
        end = df.where(passes[image, anchor], scores.shape[2], 0)
        return df.reduce(0, end, lambda c: lookup(scores, (image, anchor, c)), "argmax")

    return df.compute(passes.shape, label)


def _most_in_an_image(passes: Operand) -> int:
    """The most that any row of `passes` [B, N] holds, but at least 1, as a size from data."""
    most = passes.sum(1).amax().clamp(min=1)
    return (df.arange(passes.shape[1]) < most).nonzero().shape[0]


@df.fuse
def suppressed(
    prediction: Operand,
    labels: int,
    classes: Sequence[int] | None,
    multi_label: bool,
    thresholds: tuple[float, float],
    limits: tuple[int, int],
    spacing: float,
    narrows: bool,
) -> tuple[Operand, Operand, Operand]:
    """Rows [B, K, 6 + E] of a box, a score, a label and E extras; their anchors; and the counts.

    `prediction` is [B, 4 + labels + E, A]. `thresholds` are those of scores and of IoUs, and
    `limits` are the most rows that go into NMS and that come out. If it `narrows`, sizes follow the
    number of candidates, which saves most of the work.
    """
    df.require(prediction.shape[1] > 4, "the prediction has no classes")
    rows = prediction.transpose(1, 2)
    scores = rows.narrow(2, 4, labels).detach()
    best = scores.amax(2)
    likely = None
    if multi_label:
        if narrows:
            passes = best > thresholds[0]
            likely = passes.int().topk(_most_in_an_image(passes), 1).indices
            scores, best = picked(scores, likely), picked(best, likely)
        passes = (scores > thresholds[0]) & ~best.isnan()[..., None]
        passes = (passes & _is_wanted(df.arange(labels), classes)).flatten(1)
        ranks = df.where(passes, scores.flatten(1), -1)
    else:
        label = _best_labels(scores, best > thresholds[0])
        ranks = df.where((best > thresholds[0]) & _is_wanted(label, classes), best, -1)
    candidates = _most_in_an_image(ranks >= 0) if narrows else ranks.shape[1]
    ranks, order = ranks.topk(df.minimum(limits[0], candidates), 1)
    anchor = order // labels if multi_label else order
    anchor = anchor if likely is None else picked(likely, anchor)
    label = order % labels if multi_label else picked(label, order)

    # As in the library, classes are kept apart by a shift, whose rounding can decide an IoU.
    boxes = wide(to_corners(picked(rows.narrow(2, 0, 4), anchor)))
    shifted = boxes.detach() + (label.to(boxes.dtype) * spacing)[..., None]
    ranks = df.where(ranks >= 0, ranks, math.nan)
    kept, counts = df.ops.batched_nms(
        shifted, ranks, df.zeros_like(order), thresholds[1], limits[1]
    )

    anchor, label = picked(anchor, kept), picked(label, kept)[..., None]
    chosen = picked(rows, anchor)
    score = chosen.gather(2, (label + 4).clamp(0, chosen.shape[2] - 1))
    extras = chosen.narrow(2, 4 + labels, chosen.shape[2] - 4 - labels)
    columns = to_corners(chosen), score, label.float(), extras
    return df.cat(columns, 2), anchor, counts


@df.fuse
def confident(
    rows: Operand, classes: Sequence[int] | None, threshold: float, limit: int
) -> tuple[Operand, Operand, Operand]:
    """The same for the `rows` [B, N, 6 + E] of a model that needs no NMS. They keep their order."""
    passes = (rows[..., 4] > threshold) & _is_wanted(rows[..., 5], classes)
    kept = passes.int().topk(df.minimum(limit, rows.shape[1]), 1).indices
    return picked(rows, kept).float(), kept, passes.sum(1).clamp(max=limit)


def _are_counts(*values: Any) -> bool:
    return all(isinstance(value, numbers.Integral) and int(value) >= 0 for value in values)


def _narrows(prediction: Any) -> bool:
    """Sizes from data would take waits on a GPU, and symbols of their own in a compiled graph."""
    return prediction.is_cpu and not torch.compiler.is_compiling()


def non_max_suppression(*args: Any, **kwargs: Any) -> Any:
    """As the library's function, but it returns None to leave a call to that."""
    if torch.jit.is_tracing() or first_unknown(sys.modules[_HOME], _DIGESTS):
        return None
    return _detections(*args, **kwargs)


def _detections(
    prediction: Any,
    conf_thres: float = 0.25,
    iou_thres: float = 0.45,
    classes: Any = None,
    agnostic: bool = False,
    multi_label: bool = False,
    max_det: int = 300,
    nc: int = 0,
    max_time_img: float = 0.05,
    max_nms: int = 30000,
    max_wh: int = 7680,
    rotated: bool = False,
    end2end: bool = False,
    return_idxs: bool = False,
) -> Any:
    if isinstance(prediction, list | tuple):
        prediction = prediction[0]
    if isinstance(classes, int):
        classes = [classes]
    if not (
        takes(prediction)
        and prediction.dtype in (torch.float32, torch.float16, torch.bfloat16)
        and prediction.ndim == 3
        and prediction.numel() > 0
        and all(isinstance(x, int | float) and 0 <= x <= 1 for x in (conf_thres, iou_thres))
        and _are_counts(nc, max_det - 1, max_nms - 1, max_wh)
        and (classes is None or (isinstance(classes, list | tuple) and _are_counts(*classes)))
    ):
        return None
    classes = None if classes is None else [int(label) for label in classes] or [-1]

    labels = int(nc) or prediction.shape[1] - 4
    has_nms = not (end2end or prediction.shape[2] == 6)
    if has_nms and not rotated and 0 < labels <= prediction.shape[1] - 4:
        thresholds, limits = (float(conf_thres), float(iou_thres)), (int(max_nms), int(max_det))
        options = (
            bool(multi_label) and labels > 1,
            thresholds,
            limits,
            0.0 if agnostic else float(max_wh),
            _narrows(prediction),
        )
        rows, anchors, counts = suppressed(prediction, labels, classes, *options)
    elif not has_nms and prediction.shape[2] >= 6:
        rows, anchors, counts = confident(prediction, classes, float(conf_thres), int(max_det))
    else:
        return None

    counts = read_counts(counts, rows.shape[1])
    found = to_list(rows, counts)
    if not return_idxs:
        return found
    # After NMS, the library gives an image with no detection its anchors as floats [0, 1].
    kept = zip(found, to_list(anchors, counts), strict=True)
    return found, [own[:, :1] if has_nms and len(own) == 0 else cells for own, cells in kept]
