"""Deformable DETR around its layers: positions, reference points and first-stage proposals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..geometry import Sizes, cell_centres, flattened
from ..shared.rows import picked
from . import deformable_detr_loss
from .layers import Refinement
from .parts import Part, WithFusedLoss, for_models, recorded, returns_objects


def _waves(angles: Operand, features: int, temperature: float) -> Operand:
    """[...] gives [..., features]: a sine and a cosine for each of some falling frequencies."""
    periods = temperature ** (2 * df.arange(int(features) // 2).to(angles.dtype) / features)
    phases = angles[..., None] / periods
    return df.stack([phases.sin(), phases.cos()], -1).flatten(-2)


@df.fuse
def sine_positions(
    mask: Operand, dtype: Any, features: int, temperature: float, scale: float | None
) -> Operand:
    """[B, H, W, 2 * features], for a `mask` of the cells that are not padding."""
    rows, columns = mask.to(dtype).cumsum(1), mask.to(dtype).cumsum(2)
    if scale is not None:
        rows = (rows - 0.5) / (rows[:, -1:] + 1e-6) * scale
        columns = (columns - 0.5) / (columns[:, :, -1:] + 1e-6) * scale
    return _waves(df.stack([rows, columns], -1), features, temperature).flatten(3)


class SinePositions(Part):
    summary = "the position embedding"
    methods = {
        "forward": "b1fb8495e4",
        "build_sine_position_embedding": "b814d21332",
    }

    def forward(self, shape: Any, device: Any, dtype: torch.dtype, mask: Any = None) -> Tensor:
        features = self.num_position_features
        if not (self.fuses(mask) and mask.ndim == 3 and features % 2 == 0):
            return super().forward(shape, device, dtype, mask)
        scale = self.scale if self.normalize else None
        return sine_positions(mask, dtype, features, self.temperature, scale).permute(0, 3, 1, 2)


@df.fuse
def reference_points(shares: Operand, sizes: Sizes) -> Operand:
    """Each cell's centre on each level [B, S, L, 2], of which the image covers `shares`."""
    centres = [
        cell_centres(h, w, shares) / (shares[:, None, level] * df.tensor([w, h]))
        for level, (h, w) in enumerate(sizes)
    ]
    return df.cat(centres, 1)[:, :, None] * shares[:, None]


class Encoder(Part):
    summary = "the reference points"
    methods = {"get_reference_points": "c7351e1f33"}

    def get_reference_points(self, spatial_shapes_list: Any, valid_ratios: Any, device: Any) -> Any:
        if not self.fuses(valid_ratios):
            return super().get_reference_points(spatial_shapes_list, valid_ratios, device)
        return reference_points(valid_ratios, spatial_shapes_list)


def _covered(mask: Operand) -> Operand:
    """[B, 2]: the columns and rows of a `mask` [B, H, W] that are not padding."""
    return df.stack([mask[:, 0].sum(1), mask[:, :, 0].sum(1)], -1)


@df.fuse
def encoder_inputs(
    maps: Sequence[Operand], masks: Sequence[Operand], positions: Sequence[Operand], levels: Operand
) -> tuple[Operand, ...]:
    """What `flattened` gives, the cells' mask and positions, and the image's share of each map."""
    cells, sizes, starts = flattened(maps)
    marked = [x + levels[level][:, None, None] for level, x in enumerate(positions)]
    shares = [_covered(x).to(cells.dtype) / df.tensor([x.shape[2], x.shape[1]]) for x in masks]
    mask = df.cat([x.flatten(1) for x in masks], 1)
    return cells, sizes, starts, mask, flattened(marked)[0], df.stack(shares, 1)


@df.fuse
def cell_proposals(cells: Operand, masks: Sequence[Operand]) -> tuple[Operand, Operand]:
    """`cells`, and a box for each as logits. They are zeros and infinite where there is no box."""
    boxes = []
    for level, mask in enumerate(masks):
        centres = cell_centres(mask.shape[1], mask.shape[2], cells) / _covered(mask)[:, None]
        boxes.append(df.cat([centres, df.full_like(centres, 0.05) * 2.0**level], -1))
    box = df.cat(boxes, 1)
    in_image = df.cat([mask.flatten(1) for mask in masks], 1)[..., None]
    usable = in_image & ((box > 0.01) & (box < 0.99)).all(-1, keepdim=True)
    return df.where(usable, cells, 0), df.where(usable, (box / (1 - box)).log(), math.inf)


@df.fuse
def best_proposals(
    logits: Operand, boxes: Operand, count: int, features: int
) -> tuple[Operand, Operand]:
    """The `boxes` whose first class is likeliest, no longer as logits, and their embeddings."""
    best = picked(boxes, logits[..., 0].topk(count, 1).indices).sigmoid()
    return best, _waves(best.float() * (2 * math.pi), features, 10000).flatten(2).to(best.dtype)


class Model(Part):
    summary = "flattening of the maps, and the first stage's proposals"
    methods = {
        "forward": "7f21579e31",
        "get_valid_ratio": "5c49114229",
        "get_proposal_pos_embed": "6097821d2a",
        "gen_encoder_output_proposals": "a9fefd2125",
    }

    def forward(
        self,
        pixel_values: Tensor,
        pixel_mask: Tensor | None = None,
        decoder_attention_mask: Any = None,
        encoder_outputs: Any = None,
        inputs_embeds: Any = None,
        decoder_inputs_embeds: Any = None,
        **kwargs: Any,
    ) -> Any:
        if not (
            encoder_outputs is None and self.fuses(pixel_values) and returns_objects(self, kwargs)
        ):
            others = decoder_attention_mask, encoder_outputs, inputs_embeds, decoder_inputs_embeds
            return super().forward(pixel_values, pixel_mask, *others, **kwargs)
        kwargs.pop("return_dict", None)

        maps, masks, embeddings = self._levels(pixel_values, pixel_mask)
        cells, sizes, starts, mask, positions, shares = encoder_inputs(
            maps, masks, embeddings, self.level_embed
        )
        layout = {
            "spatial_shapes": sizes,
            "spatial_shapes_list": [(level.shape[2], level.shape[3]) for level in maps],
            "level_start_index": starts,
            "valid_ratios": shares.detach(),
        }
        encoded = self.encoder(
            inputs_embeds=cells,
            attention_mask=mask,
            spatial_position_embeddings=positions,
            **layout,
            **kwargs,
        )
        memory = encoded.last_hidden_state
        logits = box_logits = None
        if self.config.two_stage:
            logits, box_logits, reference, joined = self._first_stage(memory, masks)
        else:
            joined = self.query_position_embeddings.weight.expand(memory.shape[0], -1, -1)
        query_positions, queries = joined.split(memory.shape[2], 2)
        if not self.config.two_stage:
            reference = self.reference_points(query_positions).sigmoid()
        decoded = self.decoder(
            inputs_embeds=queries,
            object_queries_position_embeddings=query_positions,
            encoder_hidden_states=memory,
            encoder_attention_mask=mask,
            reference_points=reference,
            **layout,
            **kwargs,
        )
        return self.home().DeformableDetrModelOutput(
            init_reference_points=reference,
            last_hidden_state=decoded.last_hidden_state,
            intermediate_hidden_states=decoded.intermediate_hidden_states,
            intermediate_reference_points=decoded.intermediate_reference_points,
            **recorded(encoded, decoded),
            enc_outputs_class=logits,
            enc_outputs_coord_logits=box_logits,
        )

    def _levels(self, pixels: Tensor, mask: Tensor | None) -> tuple[tuple[Tensor, ...], ...]:
        """The maps of all levels, their masks and their position embeddings."""
        if mask is None:
            mask = pixels.new_ones((pixels.shape[0], *pixels.shape[2:]), dtype=torch.long)
        stages = self.backbone(pixels, mask)
        maps = [self.input_proj[level](x) for level, (x, _) in enumerate(stages)]
        masks, source = [own for _, own in stages], stages[-1][0]
        for level in range(len(maps), self.config.num_feature_levels):
            source = self.input_proj[level](source)
            maps.append(source)
            resized = torch.nn.functional.interpolate(mask[None].to(pixels.dtype), source.shape[2:])
            masks.append(resized[0].bool())
        kind = {"device": pixels.device, "dtype": pixels.dtype}
        embeddings = [
            self.position_embedding(shape=x.shape, **kind, mask=own).to(x.dtype)
            for x, own in zip(maps, masks, strict=True)
        ]
        return tuple(maps), tuple(masks), tuple(embeddings)

    def _first_stage(self, memory: Tensor, masks: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """All cells' logits of classes and boxes, and the best cells' boxes and queries."""
        cells, proposals = cell_proposals(memory, masks)
        features = self.enc_output_norm(self.enc_output(cells))
        logits = self.decoder.class_embed[-1](features)
        boxes = self.decoder.bbox_embed[-1](features) + proposals.detach()
        options = self.config.two_stage_num_proposals, self.config.d_model // 2
        best, embedded = best_proposals(logits.detach(), boxes.detach(), *options)
        return logits, boxes, best, self.pos_trans_norm(self.pos_trans(embedded))


class Detector(WithFusedLoss, Refinement):
    summary = "inverse_sigmoid; matching costs and losses of all layers, with one wait"
    fused_loss: ClassVar[Any] = deformable_detr_loss


REPLACEMENTS = (
    *for_models(SinePositions, "SinePositionEmbedding", "deformable_detr"),
    *for_models(Encoder, "Encoder", "deformable_detr"),
    *for_models(Model, "Model", "deformable_detr"),
    *for_models(Detector, "ForObjectDetection", "deformable_detr"),
)
