"""RT-DETR between its encoder and its decoder: flattening the maps, and selecting the queries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..geometry import flattened
from ..shared.rows import picked
from . import denoising, rt_detr_loss
from .parts import Part, WithFusedFunctions, WithFusedLoss, for_models, recorded, returns_objects


@df.fuse
def encoder_memory(maps: Sequence[Operand], has_anchor: Operand) -> tuple[Operand, ...]:
    cells, sizes, starts = flattened(maps)
    return cells, sizes, starts, cells * has_anchor.to(cells.dtype)


@df.fuse
def best_queries(
    logits: Operand, deltas: Operand, anchors: Operand, features: Operand, count: int
) -> tuple[Operand, ...]:
    """All cells' boxes as logits; and the best cells' logits, boxes, box logits and features."""
    box_logits = deltas + anchors
    best = logits.detach().amax(-1).topk(count, 1).indices
    chosen = picked(box_logits, best)
    starts = chosen.detach(), picked(features.detach(), best)
    return box_logits, picked(logits, best), chosen.sigmoid(), *starts


class Model(Part):
    summary = "flattening of the maps, denoising queries and selection of the queries"
    methods = {"forward": "b68a0d9b14 d15b126e00"}
    functions = denoising.DIGESTS

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        return "it learns its first queries" if module.config.learn_initial_query else None

    def forward(
        self,
        pixel_values: Tensor,
        pixel_mask: Tensor | None = None,
        encoder_outputs: Any = None,
        inputs_embeds: Any = None,
        labels: Any = None,
        **kwargs: Any,
    ) -> Any:
        skips_encoder = encoder_outputs is not None or inputs_embeds is not None
        if skips_encoder or not (self.fuses(pixel_values) and returns_objects(self, kwargs)):
            others = pixel_mask, encoder_outputs, inputs_embeds, labels
            return super().forward(pixel_values, *others, **kwargs)
        kwargs.pop("return_dict", None)

        encoded, maps = self._encode(pixel_values, pixel_mask, kwargs)
        sizes = [(level.shape[2], level.shape[3]) for level in maps]
        anchors, has_anchor = self._anchors_for(sizes, maps[0])
        cells, size_table, starts, anchored = encoder_memory(tuple(maps), has_anchor)
        noisy_features, noisy_boxes, mask, layout = self._denoising_queries(labels)

        features = self.enc_output(anchored)
        logits, deltas = self.enc_score_head(features), self.enc_bbox_head(features)
        box_logits, best_logits, best_boxes, first_boxes, queries = best_queries(
            logits, deltas, anchors, features, self.config.num_queries
        )
        first_boxes, queries = first_boxes.detach(), queries.detach()
        if layout is not None:
            first_boxes = torch.cat([noisy_boxes, first_boxes], 1).detach()
            queries = torch.cat([noisy_features, queries], 1)
        decoded = self.decoder(
            inputs_embeds=queries,
            encoder_hidden_states=cells,
            encoder_attention_mask=mask,
            reference_points=first_boxes,
            spatial_shapes=size_table,
            spatial_shapes_list=sizes,
            level_start_index=starts,
            **kwargs,
        )
        return getattr(self.home(), self.target.rpartition(".")[2] + "Output")(
            last_hidden_state=decoded.last_hidden_state,
            intermediate_hidden_states=decoded.intermediate_hidden_states,
            intermediate_logits=decoded.intermediate_logits,
            intermediate_reference_points=decoded.intermediate_reference_points,
            intermediate_predicted_corners=decoded.intermediate_predicted_corners,
            initial_reference_points=decoded.initial_reference_points,
            **recorded(encoded, decoded),
            init_reference_points=first_boxes,
            enc_topk_logits=best_logits,
            enc_topk_bboxes=best_boxes,
            enc_outputs_class=logits,
            enc_outputs_coord_logits=box_logits,
            denoising_meta_values=layout,
        )

    def _encode(self, pixels: Tensor, mask: Tensor | None, kwargs: Any) -> tuple[Any, list[Tensor]]:
        """The encoder's output, and the maps that the decoder attends to."""
        if mask is None:
            mask = torch.ones((pixels.shape[0], *pixels.shape[2:]), device=pixels.device)
        stages = enumerate(self.backbone(pixels, mask))
        encoded = self.encoder([self.encoder_input_proj[n](x) for n, (x, _) in stages], **kwargs)
        maps = list(encoded.last_hidden_state)
        maps += maps[-1:] * (self.config.num_feature_levels - len(maps))
        return encoded, [self.decoder_input_proj[n](x) for n, x in enumerate(maps)]

    def _anchors_for(self, sizes: list[tuple[int, int]], like: Tensor) -> Any:
        """The library keeps them from call to call."""
        if self.training or self.config.anchor_image_size is None:
            kept = self.generate_anchors(tuple(sizes), device=like.device, dtype=like.dtype)
            # A backward pass cannot keep those that a call under `inference_mode` has made.
            is_kept = torch.is_grad_enabled() and not torch.compiler.is_compiling()
            return [x.clone() if is_kept and x.is_inference() else x for x in kept]
        return self.anchors.to(like), self.valid_mask.to(like)

    def _denoising_queries(self, labels: Any) -> Any:
        config = self.config
        if not (self.training and config.num_denoising > 0 and labels is not None):
            return None, None, None, None
        return denoising.denoising_group(
            self.home().get_contrastive_denoising_training_group,
            labels,
            config.num_labels,
            config.num_queries,
            self.denoising_class_embed,
            config.num_denoising,
            config.label_noise_ratio,
            config.box_noise_scale,
        )


class SinePositions(Part):
    """The library keeps this embedding from call to call, so there is nothing to fuse."""

    summary = "its sizes stay free under torch.export"
    methods = {"forward": "94ce2bce7a"}

    def forward(self, width: int, height: int, device: Any, dtype: torch.dtype) -> Tensor:
        if not (torch.compiler.is_compiling() and self.fuses()):
            return super().forward(width, height, device, dtype)
        settings = {"embed_dim": self.embed_dim, "temperature": self.temperature}
        build = self._cached_build_2d_sinusoidal_position_embedding
        return build(height=height, width=width, **settings, device=device, dtype=dtype)[None]


class Denoising(WithFusedFunctions):
    summary = "denoising queries"
    functions = denoising.DIGESTS
    substitutes = {"get_contrastive_denoising_training_group": denoising.denoising_group}


class Detector(WithFusedLoss):
    summary = "matching costs and losses of all layers, with one wait"
    fused_loss: ClassVar[Any] = rt_detr_loss


REPLACEMENTS = (
    *for_models(Model, "Model", "rt_detr", "rt_detr_v2"),
    *for_models(SinePositions, "SinePositionEmbedding", "d_fine", "rt_detr", "rt_detr_v2"),
    *for_models(Denoising, "Model", "d_fine"),
    *for_models(Detector, "ForObjectDetection", "rt_detr", "rt_detr_v2"),
)
