"""The replacement for torchvision's region proposal network."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from detfuse import _api as df

from ..shared.proposals import Filter, proposal_losses, propose, sample_anchors
from ..shared.rows import Rows, read_counts, table_on, to_list, to_lists
from ..shared.sampling import random_keys
from ..stock import is_libraries
from . import parts
from .anchors import anchors_of, is_stock_generator
from .parts import Part, Size, Target, floats, is_count
from .targets import Truth, are_plain


class ProposalNetwork(Part):
    target = "torchvision.models.detection.rpn.RegionProposalNetwork"
    skips = ("filter_proposals", "_get_top_n_idx")
    skips_functions = (*parts.NMS_FUNCTIONS, "box_ops.remove_small_boxes")
    whole_skips = ("forward", "assign_targets_to_anchors", "compute_loss")
    whole_skips_functions = ("concat_box_prediction_layers", "permute_and_flatten")
    summary = "anchors, decoding, top-k and NMS; matching, sampling and losses"

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        if not (is_count(module.pre_nms_top_n()) and is_count(module.post_nms_top_n())):
            return "pre_nms_top_n or post_nms_top_n is not a count"
        return None

    def unsupported_whole(self) -> str | None:
        if not parts.is_stock_coder(self.box_coder):
            return "it has its own box coder"
        if not self.training:
            return None
        if not is_libraries(self.box_similarity, "torchvision", "box_iou"):
            return "it has its own box_similarity"
        return parts.unsupported_training(self)

    @staticmethod
    def limits(module: Any) -> dict[str, str]:
        found = Part.limits(module)
        if not found and not is_stock_generator(module.anchor_generator):
            found["anchor_generator"] = "it runs its own code, since it has that or a hook"
        return found

    def forward(
        self, images: Any, features: dict[str, Tensor], targets: list[Target] | None = None
    ) -> Any:
        maps = list(features.values())
        if not (
            maps
            and self.fuses(*maps)
            and self.whole_obstacle() is None
            and len(images.image_sizes) == maps[0].shape[0] > 0
            and (not self.training or are_plain(targets, maps[0].shape[0], maps[0].device, False))
        ):
            return super().forward(images, features, targets)
        truth = Truth(targets or (), with_labels=False) if self.training else None
        rows, losses = self.run_whole(images, maps, table_on(maps[0], images.image_sizes), truth)
        return to_list(rows.boxes, read_counts(rows.counts, rows.boxes.shape[1])), losses

    def run_whole(
        self, images: Any, maps: list[Tensor], sizes: Tensor, truth: Truth | None
    ) -> tuple[Rows, dict[str, Tensor]]:
        """The proposals, and with `truth` the losses. It does not wait."""
        logits, deltas = map(list, self.head(maps))
        anchors = anchors_of(self.anchor_generator, images, maps)
        weights = floats(self.box_coder.weights)
        growth = float(self.box_coder.bbox_xform_clip)
        with torch.no_grad():
            rows = Rows(*propose(logits, deltas, anchors, sizes, weights, growth, self._filter()))
        if truth is None:
            return rows, {}
        keys = random_keys(anchors, maps[0].shape[0], anchors.shape[1])
        how = parts.matching_of(self.proposal_matcher), parts.sampling_of(self.fg_bg_sampler)
        chosen = sample_anchors(anchors, truth.objects, keys, *how, weights)
        objectness, boxes = proposal_losses(logits, deltas, chosen, parts.SMOOTH_L1_BETA)
        return rows, {"loss_objectness": objectness, "loss_rpn_box_reg": boxes}

    def filter_proposals(
        self,
        proposals: Tensor,
        objectness: Tensor,
        image_shapes: list[Size],
        num_anchors_per_level: list[int],
    ) -> Any:
        if not self.fuses(proposals, objectness):
            arguments = proposals, objectness, image_shapes, num_anchors_per_level
            return super().filter_proposals(*arguments)
        logits = objectness.detach().reshape(proposals.shape[:2])
        sizes = table_on(proposals, image_shapes)
        return to_lists(
            *df.ops.filter_proposals(
                proposals, logits, sizes, num_anchors_per_level, *self._filter()
            )
        )

    def _filter(self) -> Filter:
        limits = int(self.pre_nms_top_n()), int(self.post_nms_top_n())
        return Filter(*limits, *floats((self.nms_thresh, self.score_thresh, self.min_size)))
