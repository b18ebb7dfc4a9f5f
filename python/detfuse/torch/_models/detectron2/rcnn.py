"""The replacement for the forward pass of detectron2's Faster, Mask and Keypoint R-CNN."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor

from ..layers import features_in_any_layout
from ..shared.parts import Model, Part
from ..shared.rows import Found
from ..stock import first_replaced
from .inputs import Batch, are_images, make_batch, output_sizes
from .ledger import Ledger
from .results import to_instances
from .roi_heads import RoiHeads
from .rpn import ProposalNetwork
from .selection import fit
from .targets import Truth, are_plain

_PASTING = {
    "detectron2.modeling.postprocessing": ("ROIMasks.to_bitmasks",),
    "detectron2.structures": ("Boxes.scale",),
    "detectron2.layers": ("paste_masks_in_image",),
    "detectron2.layers.mask_ops": ("_do_paste_mask",),
}
"""What `detector_postprocess` calls, by the module in which each is looked up."""


class Rcnn(Model):
    target = "detectron2.modeling.meta_arch.rcnn.GeneralizedRCNN"
    skips = ("forward", "inference")
    whole_skips = ("preprocess_image", "_postprocess")
    whole_skips_functions = ("ImageList.from_tensors", "detector_postprocess")
    stages: ClassVar[dict[str, type[Part]]] = {
        "proposal_generator": ProposalNetwork,
        "roi_heads": RoiHeads,
    }
    summary = "the whole forward pass, with one wait"

    def unsupported_whole(self) -> str | None:
        if self.proposal_generator is None:
            return "its proposals are given"
        if any(getattr(self.backbone, "padding_constraints", {}).values()):
            return "its backbone has padding_constraints"  # As in detectron2's later commits.
        if self.training and self.vis_period > 0:
            return "it has a vis_period"
        for home, functions in () if self.training else _PASTING.items():
            if function := first_replaced(home, functions):
                return f"the library's {function} has been replaced"
        return super().unsupported_whole()

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        """In inference, detectron2's own goes straight to `inference`."""
        images = self._images_in(batched_inputs) if self.training else None
        if images is None:
            return super().forward(batched_inputs)
        targets = [x.get("instances") for x in batched_inputs]
        if not are_plain(targets, with_masks=self.roi_heads.mask_on):
            return super().forward(batched_inputs)
        batch, _ = make_batch(self, images)
        truth = Truth(targets, batch.pixels.device, int(self.roi_heads.num_classes))
        features, ledger = self._features_of(batch), Ledger(len(images))
        first = self.proposal_generator.train_whole(features, batch.sizes, truth, ledger)
        losses = self.roi_heads.train_whole(features, first[0].rows, truth, ledger) | first[1]
        ledger.settle()
        return losses

    def inference(
        self,
        batched_inputs: list[dict[str, Any]],
        detected_instances: list[Any] | None = None,
        do_postprocess: bool = True,
    ) -> Any:
        is_plain = detected_instances is None and not self.training
        images = self._images_in(batched_inputs) if is_plain else None
        if images is None or (outputs := output_sizes(batched_inputs)) is None:
            return super().inference(batched_inputs, detected_instances, do_postprocess)
        batch, shapes = make_batch(self, images, outputs)
        fits = bool(do_postprocess)
        results = self.replayed(
            lambda *inputs: self._find(Batch(*inputs), fits),
            batch,
            lambda found: to_instances(found, outputs if fits else shapes, pastes=fits),
            fits,
        )
        return [{"instances": x} for x in results] if fits else results

    def _images_in(self, inputs: Any) -> list[Tensor] | None:
        """None if the call is left to detectron2."""
        if not (isinstance(inputs, list | tuple) and all(isinstance(x, dict) for x in inputs)):
            return None
        images, mean, std = [x.get("image") for x in inputs], self.pixel_mean, self.pixel_std
        if self.fuses(mean, std) and mean.shape == std.shape and are_images(images, mean):
            return None if self.whole_obstacle() else images
        return None

    def _find(self, batch: Batch, fits: bool) -> Found:
        """Inference, up to the wait."""
        features = self._features_of(batch)
        proposals = self.proposal_generator.find(features, batch.sizes)
        found = self.roi_heads.find(features, proposals.rows, batch.sizes)
        return fit(found, batch.sizes) if fits else found

    def _features_of(self, batch: Batch) -> Any:
        if self.proposal_generator.hides_features() and self.roi_heads.hides_features():
            return features_in_any_layout(self.backbone, batch.pixels)
        return self.backbone(batch.pixels)
