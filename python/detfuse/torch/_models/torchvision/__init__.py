"""Replacements for the parts of torchvision's detectors."""

from .two_stage import BoxPostprocessing, InputTransform, Pooler, ProposalFilter

REPLACEMENTS = (Pooler, ProposalFilter, BoxPostprocessing, InputTransform)
