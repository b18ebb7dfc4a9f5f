"""Replacements for the parts of transformers' detectors, and for their image processors."""

from . import attention, deformable_detr, layers, processors, rt_detr

REPLACEMENTS = (
    *attention.REPLACEMENTS,
    *deformable_detr.REPLACEMENTS,
    *layers.REPLACEMENTS,
    *processors.REPLACEMENTS,
    *rt_detr.REPLACEMENTS,
)
