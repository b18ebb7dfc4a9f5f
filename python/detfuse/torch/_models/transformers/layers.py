"""The DETRs' encoder layers, which in training wait to see if all is finite, and their decoders."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import dropout

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..replacement import takes
from .parts import Part, WithFusedFunctions, for_models

INVERSE_SIGMOID = "938d81d338"


@df.fuse
def logits_of(shares: Operand, eps: float = 1e-5) -> Operand:
    """The inverse of the sigmoid, with neither side of the odds below `eps`."""
    shares = shares.clamp(0, 1)
    return (shares.clamp(min=eps) / (1 - shares).clamp(min=eps)).log()


def inverse_sigmoid(original: Any, x: Tensor, eps: float = 1e-5) -> Tensor:
    return logits_of(x, eps) if takes(x) else original(x, eps)


@df.fuse
def clamped_on_overflow(x: Operand, limit: float) -> Operand:
    return df.where(x.isfinite().all(), x, x.clamp(-limit, limit))


def _without_overflow(x: Tensor) -> Tensor:
    return clamped_on_overflow(x, torch.finfo(x.dtype).max - 1000)


class _EncoderLayer(Part):
    summary = "the test for overflow in training, with no wait"


class RtDetrEncoderLayer(_EncoderLayer):
    methods = {"forward": "6b6ed8dc8c"}

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | None,
        spatial_position_embeddings: Tensor | None = None,
        **kwargs: Any,
    ) -> Tensor:
        x, positions = hidden_states, spatial_position_embeddings
        if not (self.training and self.fuses(x)):
            return super().forward(x, attention_mask, positions, **kwargs)

        def attend(queries: Tensor) -> Tensor:
            inputs = {"attention_mask": attention_mask, "position_embeddings": positions}
            return dropout(
                self.self_attn(hidden_states=queries, **inputs, **kwargs)[0], self.dropout
            )

        if self.normalize_before:
            x = self.final_layer_norm(x + attend(self.self_attn_layer_norm(x)))
            return _without_overflow(x + self.mlp(x))
        x = self.self_attn_layer_norm(x + attend(x))
        return _without_overflow(self.final_layer_norm(x + self.mlp(x)))


class DeformableEncoderLayer(_EncoderLayer):
    methods = {"forward": "e633252910"}

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | None,
        spatial_position_embeddings: Tensor | None = None,
        reference_points: Any = None,
        spatial_shapes: Any = None,
        spatial_shapes_list: Any = None,
        level_start_index: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        x, positions = hidden_states, spatial_position_embeddings
        where = {
            "reference_points": reference_points,
            "spatial_shapes": spatial_shapes,
            "spatial_shapes_list": spatial_shapes_list,
            "level_start_index": level_start_index,
        }
        if not (self.training and self.fuses(x)):
            return super().forward(x, attention_mask, positions, **where, **kwargs)
        attended, _ = self.self_attn(
            hidden_states=x,
            attention_mask=attention_mask,
            encoder_hidden_states=x,
            encoder_attention_mask=attention_mask,
            position_embeddings=positions,
            **where,
        )
        x = self.self_attn_layer_norm(x + dropout(attended, self.dropout))
        return _without_overflow(self.final_layer_norm(x + self.mlp(x)))


class Refinement(WithFusedFunctions):
    summary = "inverse_sigmoid, in the refinement of boxes"
    functions = {"inverse_sigmoid": INVERSE_SIGMOID}
    substitutes = {"inverse_sigmoid": inverse_sigmoid}


REPLACEMENTS = (
    *for_models(RtDetrEncoderLayer, "EncoderLayer", "d_fine", "rt_detr", "rt_detr_v2"),
    *for_models(DeformableEncoderLayer, "EncoderLayer", "deformable_detr"),
    *for_models(Refinement, "Decoder", "deformable_detr", "rt_detr", "rt_detr_v2"),
)
