"""The post-processing of the DETRs' image processors, for all images at once and with one wait."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..geometry import to_corners
from ..shared.rows import picked, read_counts, to_list
from ..transfers import uploaded
from .parts import Namesake, for_target


@df.fuse
def best_detections(
    logits: Operand, boxes: Operand, sizes: Operand, count: int, threshold: float
) -> tuple[Operand, ...]:
    """The scores, labels and corners of the best `count` pairs of a query and a class.

    Those that pass the threshold come first, and the last result counts them.
    """
    scores, pairs = logits.sigmoid().flatten(1).topk(count, 1)
    # A NaN takes one of the first places, and does not pass.
    places = df.arange(count) + scores.isnan().sum(1, keepdim=True)
    counts, scores, pairs = (
        (scores > threshold).sum(1),
        picked(scores, places),
        picked(pairs, places),
    )
    corners = picked(to_corners(boxes), pairs // logits.shape[2])
    if sizes is not None:
        corners = corners * sizes.flip(1).tile(1, 2)[:, None]
    return scores, pairs % logits.shape[2], corners, counts


class _Processor(Namesake):
    summary = "post_process_object_detection, with one wait"
    functions = {"center_to_corners_format": "f2769f2b3a"}

    def _takes(self, outputs: Any, threshold: Any, sizes: Any) -> bool:
        logits, boxes = outputs.logits, outputs.pred_boxes
        return (
            self.fuses(logits, boxes)
            and logits.ndim == 3
            and logits.numel() > 0
            and boxes.shape == (*logits.shape[:2], 4)
            and isinstance(threshold, int | float)
            and (sizes is None or (isinstance(sizes, Tensor) and sizes.shape == (len(logits), 2)))
        )


def _detections(outputs: Any, threshold: float, sizes: Any, count: int) -> list[dict[str, Tensor]]:
    if sizes is not None:
        sizes = uploaded(sizes, outputs.logits.device)
    *columns, counts = best_detections(outputs.logits, outputs.pred_boxes, sizes, count, threshold)
    numbers = read_counts(counts, count)
    images = zip(*(to_list(column, numbers) for column in columns), strict=True)
    return [dict(zip(("scores", "labels", "boxes"), image, strict=True)) for image in images]


def _as_tensor(sizes: Any, dtype: torch.dtype | None = None) -> Any:
    """A list of pairs of numbers as a tensor on the host. Anything else stays as it is."""
    is_table = isinstance(sizes, list) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in sizes
    )
    return torch.tensor(sizes, dtype=dtype, device="cpu") if is_table else sizes


class RtDetrProcessor(_Processor):
    methods = {"post_process_object_detection": "4bf9964346 263e8a6b4e"}

    def post_process_object_detection(
        self,
        outputs: Any,
        threshold: float = 0.5,
        target_sizes: Any = None,
        use_focal_loss: bool = True,
    ) -> Any:
        sizes = _as_tensor(target_sizes)
        if use_focal_loss and self._takes(outputs, threshold, sizes):
            return _detections(outputs, threshold, sizes, outputs.logits.shape[1])
        arguments = outputs, threshold, target_sizes, use_focal_loss
        return super().post_process_object_detection(*arguments)  # type: ignore[misc]


class DeformableDetrProcessor(_Processor):
    methods = {"post_process_object_detection": "7fd9e11b95 81d21cd3a2"}

    def post_process_object_detection(
        self, outputs: Any, threshold: float = 0.5, target_sizes: Any = None, top_k: int = 100
    ) -> Any:
        sizes = _as_tensor(target_sizes, torch.get_default_dtype())
        if isinstance(top_k, int) and top_k > 0 and self._takes(outputs, threshold, sizes):
            return _detections(
                outputs, threshold, sizes, min(top_k, outputs.logits.shape[1:].numel())
            )
        arguments = outputs, threshold, target_sizes, top_k
        return super().post_process_object_detection(*arguments)  # type: ignore[misc]


REPLACEMENTS = tuple(
    for_target(
        replacement, f"transformers.models.{model}.image_processing_{file}{model}.{name}{kind}"
    )
    for replacement, model, name in (
        (RtDetrProcessor, "rt_detr", "RTDetrImageProcessor"),
        (DeformableDetrProcessor, "deformable_detr", "DeformableDetrImageProcessor"),
    )
    for file, kind in (("", ""), ("pil_", "Pil"))
)
