"""The decoding of ultralytics' `Detect` head, and of the heads that derive from it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..geometry import Sizes, cell_centres, to_centres
from ..replacement import Replacement
from ..shared.rows import wide
from ..stock import has_hooks, library_class
from ..versions import OfKnownCode, can_skip, first_unknown_method

_DFL = "e3281b6cb9"
_INFERENCE = {"_inference": "dcfa88dfdd"}


@df.fuse
def anchors_and_strides(like: Operand, strides: Operand, sizes: Sizes) -> tuple[Operand, Operand]:
    """[2, A] and [1, A] for the A cells of all levels, in the type of `like`."""
    centres = df.cat([cell_centres(height, width, like) for height, width in sizes])
    steps = [strides[level].expand(height * width) for level, (height, width) in enumerate(sizes)]
    return centres.t(), df.cat(steps)[None].to(like.dtype)


@df.fuse
def decoded(
    sides: Operand,
    logits: Operand,
    bin_values: Operand,
    anchors: Operand,
    strides: Operand,
    as_corners: bool,
) -> Operand:
    """Boxes in pixels [B, 4, A], and after them the scores of the classes, if there are `logits`.

    `sides` [B, 4 * bins, A] has the distances from each anchor to its box's four sides: as logits
    over `bin_values`, or if there are none, as they are.
    """
    distances = wide(sides)
    if bin_values is not None:
        chances = distances.unflatten(1, (4, int(bin_values.shape[1]))).softmax(2)
        distances = (chances * bin_values.flatten()[:, None]).sum(2)
    corners = df.cat([anchors - distances[:, :2], anchors + distances[:, 2:4]], 1)
    boxes = (corners if as_corners else to_centres(corners, 1)) * strides
    if sides.dtype == anchors.dtype:
        boxes = boxes.to(sides.dtype)
    return boxes if logits is None else df.cat([boxes, logits.sigmoid()], 1)


class Head(OfKnownCode, Replacement):
    target = "ultralytics.nn.modules.head.Detect"
    summary = "anchors, DFL, boxes and scores"
    methods = {
        "_get_decode_boxes": "e4e1f6e3ee",
        "decode_bboxes": "9d44a1f5f9",
    }
    functions = {"make_anchors": "cd0874aee8", "dist2bbox": "5870280d03"}

    shape: Any

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        if module.export:
            return "it is set for export"
        dfl = module.dfl
        if library_class(dfl) is torch.nn.Identity:
            is_plain = not has_hooks(dfl)
        else:
            is_plain = can_skip(dfl, _DFL) and _is_weighted_sum(dfl.conv)
        return None if is_plain else "its dfl has hooks, or other code"

    def _inference(self, x: dict[str, Any]) -> Tensor:
        # A head for masks or poses has its own, which comes to `_get_decode_boxes`.
        if first_unknown_method(self, _INFERENCE) or not self._takes(x):
            return super()._inference(x)
        return self._decoded(x, x["scores"])

    def _get_decode_boxes(self, x: dict[str, Any]) -> Tensor:
        return self._decoded(x, None) if self._takes(x) else super()._get_decode_boxes(x)

    def _takes(self, x: dict[str, Any]) -> bool:
        is_usual = isinstance(x, dict) and isinstance(x.get("feats"), list)
        return is_usual and self.fuses(x["boxes"], x["feats"][0], self.stride)

    def _decoded(self, x: dict[str, Any], logits: Tensor | None) -> Tensor:
        first = x["feats"][0]
        # The library keeps these for as long as the size stays, and its other heads read them.
        if self.dynamic or self.shape != first.shape:
            sizes = [(level.shape[2], level.shape[3]) for level in x["feats"]]
            strides = self.stride.to(first.device)
            self.anchors, self.strides = anchors_and_strides(first.detach(), strides, sizes)
            self.shape = first.shape
        bin_values = None if isinstance(self.dfl, torch.nn.Identity) else self.dfl.conv.weight
        as_corners = bool(self.end2end or self.xyxy)
        return decoded(x["boxes"], logits, bin_values, self.anchors, self.strides, as_corners)


def _is_weighted_sum(conv: Any) -> bool:
    if library_class(conv) is not torch.nn.Conv2d or has_hooks(conv) or "forward" in conv.__dict__:
        return False
    return conv.bias is None and conv.weight.numel() == conv.weight.shape[1]
