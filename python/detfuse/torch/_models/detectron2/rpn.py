"""The replacement for detectron2's region proposal network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand
from detfuse.torch import _compat

from ..shared.anchors import grid_anchors
from ..shared.padding import leak_through
from ..shared.parts import Part, floats, is_count
from ..shared.proposals import sample_anchors
from ..shared.rows import Found, table_on
from ..shared.sampling import random_keys
from ..stock import first_replaced, is_stock
from . import settings
from .ledger import Ledger
from .losses import anchor_losses
from .results import to_instances
from .selection import Filter, Proposals, propose
from .targets import Truth, are_plain

_ANCHORS = "detectron2.modeling.anchor_generator"
_SELECTION = "detectron2.modeling.proposal_generator.proposal_utils"
_LOSSES = "loss_rpn_cls", "loss_rpn_loc"
_TRAINING_FUNCTIONS = (
    "pairwise_iou", "subsample_labels", "_dense_box_regression_loss", "Boxes.inside_box",
)  # fmt: skip


@df.fuse
def _are_inside(anchors: Operand, sizes: Operand, margin: float) -> Operand:
    """bool [B, N]."""
    limits = (sizes.flip(1).double() + margin).float()[:, None]
    return ((anchors[:, :, :2] >= -margin) & (anchors[:, :, 2:] < limits)).all(2)


def _is_stock_generator(generator: Any) -> bool:
    is_own = is_stock(generator, f"{_ANCHORS}.DefaultAnchorGenerator", "forward", "_grid_anchors")
    return is_own and first_replaced(_ANCHORS, ["_create_grid_offsets"]) is None


class ProposalNetwork(Part):
    target = "detectron2.modeling.proposal_generator.rpn.RPN"
    skips = ("forward", "predict_proposals", "_decode_proposals")
    skips_functions = ("find_top_rpn_proposals", "Boxes.clip", "Boxes.nonempty")
    summary = "anchors, decoding, top-k and NMS; matching, sampling and losses"

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        if not settings.is_stock_transform(module.box2box_transform):
            return "it has its own box2box_transform"
        if first_replaced(_SELECTION, ["batched_nms"]):
            return "the library's batched_nms has been replaced"
        if not all(map(is_count, (*module.pre_nms_topk.values(), *module.post_nms_topk.values()))):
            return "pre_nms_topk or post_nms_topk is not a count"
        return None

    def unsupported_whole(self) -> str | None:
        if not self.training:
            return None
        methods = "losses", "_subsample_labels"
        return (
            settings.first_changed(self, "label_and_sample_anchors", methods, _TRAINING_FUNCTIONS)
            or settings.unsupported_sampling(self, self.anchor_matcher)
            or settings.unsupported_losses(self)
        )

    @staticmethod
    def limits(module: Any) -> dict[str, str]:
        found = Part.limits(module)
        if not found and not _is_stock_generator(module.anchor_generator):
            found["anchor_generator"] = "it runs its own code, since it has that or a hook"
        return found

    def hides_features(self) -> bool:
        return _is_stock_generator(self.anchor_generator) and not (
            leak_through(self.rpn_head, settings.ROW_WISE)
            or settings.own_function_in(self.rpn_head)
        )

    def forward(
        self, images: Any, features: Mapping[str, Tensor], gt_instances: list[Any] | None = None
    ) -> Any:
        maps, shapes = [features[name] for name in self.in_features], images.image_sizes
        if not (
            maps
            and self.fuses(*maps)
            and self.whole_obstacle() is None
            and len(shapes) == maps[0].shape[0] > 0
            and all(is_count(side) for shape in shapes for side in shape)
            and (
                not self.training
                or (len(gt_instances or ()) == len(shapes) and are_plain(gt_instances, False))
            )
        ):
            return super().forward(images, features, gt_instances)
        sizes = table_on(maps[0], [tuple(map(int, shape)) for shape in shapes])
        if self.training:
            truth, ledger = Truth(gt_instances or (), maps[0].device, None), Ledger(len(shapes))
            proposals, losses = self.train_whole(features, sizes, truth, ledger)
            ledger.settle()
        else:
            proposals, losses = self.find(features, sizes), {}
        fields = {"proposal_boxes": proposals.rows.boxes, "objectness_logits": proposals.logits}
        return to_instances(Found(fields, proposals.rows.counts), shapes), losses

    def find(self, features: Mapping[str, Tensor], sizes: Tensor) -> Proposals:
        """It does not wait."""
        return self._propose(*self._predict(features), sizes)

    def train_whole(
        self, features: Mapping[str, Tensor], sizes: Tensor, truth: Truth, ledger: Ledger
    ) -> tuple[Proposals, dict[str, Tensor]]:
        """Nor does this."""
        logits, deltas, anchors = self._predict(features)
        allowed, margin = None, float(self.anchor_boundary_thresh)
        if margin >= 0:
            own = [tuple(map(int, target.image_size)) for target in truth.targets]
            allowed = _are_inside(anchors, table_on(anchors, own), margin)
        keys = random_keys(anchors, ledger.images, anchors.shape[1])
        how = settings.sampling_of(self, self.anchor_matcher)
        sample = sample_anchors(anchors, truth.objects, keys, *how, None, allowed)
        divisor = int(self.batch_size_per_image) * ledger.images
        factors = [weight / divisor for weight in settings.weights_of(self, _LOSSES)]
        box_loss = settings.box_loss_of(self)
        *losses, tallies = anchor_losses(logits, deltas, anchors, sample, box_loss, factors)
        proposals = self._propose(logits, deltas, anchors, sizes)
        ledger.add(tallies, Ledger.anchors)
        ledger.add(proposals.not_finite, Ledger.proposals)
        return proposals, dict(zip(_LOSSES, losses, strict=True))

    def _predict(self, features: Mapping[str, Tensor]) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """The head's logits and deltas for each level, and the anchors, [1, N, 4]."""
        maps = [features[name] for name in self.in_features]
        anchors = self._anchors(maps)
        logits, deltas = self.rpn_head(maps)
        return list(logits), list(deltas), anchors

    def _anchors(self, maps: list[Tensor]) -> Tensor:
        generator = self.anchor_generator
        if not (_is_stock_generator(generator) and len(generator.strides) == len(maps)):
            return torch.cat([level.tensor for level in generator(maps)])[None]
        cells = [x.float() for x in _compat.own_buffers(generator.cell_anchors).values()]
        grids = [(level.shape[-2], level.shape[-1]) for level in maps]
        strides = [(stride, stride) for stride in generator.strides]
        return grid_anchors(cells, grids, strides, float(generator.offset))

    def _propose(
        self, logits: Sequence[Tensor], deltas: Sequence[Tensor], anchors: Tensor, sizes: Tensor
    ) -> Proposals:
        limits = int(self.pre_nms_topk[self.training]), int(self.post_nms_topk[self.training])
        thresholds = float(self.nms_thresh), float(self.min_box_size)
        transform = self.box2box_transform
        how = Filter(*limits, *thresholds, floats(transform.weights), float(transform.scale_clamp))
        with torch.no_grad():
            return propose(logits, deltas, anchors, sizes, how, self.training)
