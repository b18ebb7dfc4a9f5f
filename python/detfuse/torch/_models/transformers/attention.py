"""Deformable attention: all that lies between its linear layers is one fused call."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detfuse import _api as df
from detfuse._arrays.dtypes import Operand

from ..geometry import Sizes, level_starts
from ..shared.rows import wide
from ..versions import can_skip, first_unknown
from .parts import Part, for_models

_SAMPLER = "0d0f13bc52"
_SAMPLER_V2 = "d54b0b5778"


def _sampled(
    value: Operand, mask: Operand, sizes: Sizes, locations: Operand, weights: Operand
) -> Operand:
    if mask is not None:
        value = df.where(mask[..., None], value, 0)
    heads = int(weights.shape[2])
    maps = value.unflatten(2, (heads, int(value.shape[2]) // heads))
    tables = df.tensor(list(sizes)), df.tensor(level_starts(sizes)[:-1])
    return df.ops.deformable_attention(maps, *tables, locations, weights)


@df.fuse
def attended(
    value: Operand,
    mask: Operand,
    offsets: Operand,
    logits: Operand,
    reference: Operand,
    sizes: Sizes,
    heads: int,
    points: int,
) -> tuple[Operand, Operand]:
    """The samples [B, Q, D] and their weights, around `reference` points or boxes [B, Q, L, *]."""
    shape = int(heads), len(sizes), int(points)
    weights = logits.unflatten(2, (shape[0], shape[1] * shape[2])).softmax(-1)
    weights = weights.unflatten(3, shape[1:])
    offsets = wide(offsets).unflatten(2, (*shape, 2))
    reference = wide(reference)[:, :, None, :, None]
    if reference.shape[-1] == 2:
        locations = reference + offsets / df.tensor([(w, h) for h, w in sizes])[:, None]
    else:
        locations = reference[..., :2] + offsets / shape[2] * reference[..., 2:] * 0.5
    return _sampled(value, mask, sizes, locations, weights), weights


def _by_level(x: Operand, counts: list[int], fill: float) -> Operand:
    """Splits axis 3, of the points of all levels, into [level, point]. `fill` evens them out."""
    most = max(counts)
    if min(counts) == most:
        return x.unflatten(3, (len(counts), most))
    levels = [
        df.pad(
            x.narrow(3, end - count, count), (0, 0) * (x.ndim - 4) + (0, most - count), value=fill
        )
        for count, end in zip(counts, itertools.accumulate(counts), strict=True)
    ]
    return df.stack(levels, 3)


@df.fuse
def attended_v2(
    value: Operand,
    mask: Operand,
    offsets: Operand,
    logits: Operand,
    boxes: Operand,
    sizes: Sizes,
    heads: int,
    points: Sequence[int],
    point_scales: Operand,
    offset_scale: float,
    widen: bool,
) -> tuple[Operand, Operand]:
    """The same where each level has its own number of `points`, around `boxes` [B, Q, 1, 4]."""
    counts = [int(count) for count in points]
    shape = int(heads), sum(counts)
    weights = logits.unflatten(2, shape).softmax(-1)
    offsets, boxes = wide(offsets).unflatten(2, (*shape, 2)), wide(boxes)[:, :, None]
    locations = boxes[..., :2] + offsets * point_scales[:, None] * boxes[..., 2:] * offset_scale
    points_by_level = _by_level(locations, counts, -1.0), _by_level(weights, counts, 0.0)
    return _sampled(wide(value) if widen else value, mask, sizes, *points_by_level), weights


class _Attention(Part):
    summary = "softmax, sampling locations and sampling of deformable attention"

    def _takes(
        self, queries: Tensor, keys: Any, mask: Any, reference: Any, sizes: Any, levels: int
    ) -> bool:
        return (
            self.fuses(queries, keys, reference)
            and (mask is None or (mask.dtype == torch.bool and mask.ndim == 2))
            and reference.ndim == 4
            and isinstance(sizes, list | tuple)
            and len(sizes) == levels
            and level_starts(sizes)[-1] == keys.shape[1]
        )


class _Projecting(_Attention):
    """One with linear layers for its values and its result."""

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        encoder_hidden_states: Any = None,
        encoder_attention_mask: Any = None,
        position_embeddings: Tensor | None = None,
        reference_points: Any = None,
        spatial_shapes: Any = None,
        spatial_shapes_list: Any = None,
        level_start_index: Any = None,
        **kwargs: Any,
    ) -> Any:
        inputs = hidden_states, encoder_hidden_states, attention_mask, reference_points
        if not (
            self._takes(*inputs, spatial_shapes_list, self.n_levels)
            and reference_points.shape[-1] in self._coordinates
        ):
            return super().forward(
                hidden_states,
                attention_mask,
                encoder_hidden_states,
                encoder_attention_mask,
                position_embeddings,
                reference_points,
                spatial_shapes,
                spatial_shapes_list,
                level_start_index,
                **kwargs,
            )
        if position_embeddings is not None:
            hidden_states = hidden_states + position_embeddings
        samples, weights = self._attend(
            self.value_proj(encoder_hidden_states),
            attention_mask,
            self.sampling_offsets(hidden_states),
            self.attention_weights(hidden_states),
            reference_points,
            spatial_shapes_list,
            self.n_heads,
        )
        return self.output_proj(samples), weights


class Attention(_Projecting):
    methods = {"forward": "6ed3efc449"}
    _coordinates = (2, 4)

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        return None if can_skip(module.attn, _SAMPLER) else "its attn has hooks, or other code"

    def _attend(self, *inputs: Any) -> Any:
        return attended(*inputs, self.n_points)


def _unsupported_method(method: str) -> str | None:
    return None if method == "default" else f"it samples by the method {method!r}"


class AttentionV2(_Projecting):
    methods = {"forward": "0a5fb6da34"}
    functions = {"multi_scale_deformable_attention_v2": _SAMPLER_V2}
    _coordinates = (4,)

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        return _unsupported_method(module.method)

    def _attend(self, *inputs: Any) -> Any:
        scales = self.n_points_scale, self.offset_scale
        return attended_v2(*inputs, self.n_points_list, *scales, False)


class DFineAttention(_Attention):
    methods = {"forward": "4a62ecf48d"}

    @staticmethod
    def unsupported_setting(module: Any) -> str | None:
        unknown = first_unknown(module, {"ms_deformable_attn_core": _SAMPLER_V2})
        return unknown or _unsupported_method(module.decoder_method)

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        reference_points: Any = None,
        encoder_hidden_states: Any = None,
        spatial_shapes: Any = None,
        spatial_shapes_list: Any = None,
        **kwargs: Any,
    ) -> Any:
        keys, points = encoder_hidden_states, self.num_points_list
        inputs = hidden_states, keys, attention_mask, reference_points, spatial_shapes_list
        takes_inputs = attention_mask is None and self._takes(*inputs, len(points))
        if not (takes_inputs and reference_points.shape[-1] == 4):
            tables = spatial_shapes, spatial_shapes_list
            return super().forward(
                hidden_states, attention_mask, reference_points, keys, *tables, **kwargs
            )
        return attended_v2(
            keys,
            None,
            self.sampling_offsets(hidden_states),
            self.attention_weights(hidden_states),
            reference_points,
            spatial_shapes_list,
            self.n_heads,
            points,
            self.num_points_scale,
            self.offset_scale,
            # Under autocast the library's samples are float32, and no linear layer follows.
            torch.is_autocast_enabled(keys.device.type),
        )


_NAME = "MultiscaleDeformableAttention"
REPLACEMENTS = (
    *for_models(Attention, _NAME, "deformable_detr", "lw_detr", "rf_detr", "rt_detr"),
    *for_models(AttentionV2, _NAME, "rt_detr_v2"),
    *for_models(DFineAttention, _NAME, "d_fine", "deimv2"),
)
