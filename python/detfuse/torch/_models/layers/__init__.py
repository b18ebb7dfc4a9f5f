"""Fuses what lies between convolutions: frozen norms, biases, activations and adds.

A library's file says how its modules are read (`reading`) as common `parts`, which run each
convolution by PyTorch and all that follows it as one call (`finishing`, `kernels`).
"""

from . import detectron2, torchvision, transformers
from .replacements import features_in_any_layout

__all__ = ["REPLACEMENTS", "features_in_any_layout"]

REPLACEMENTS = (*detectron2.REPLACEMENTS, *torchvision.REPLACEMENTS, *transformers.REPLACEMENTS)
