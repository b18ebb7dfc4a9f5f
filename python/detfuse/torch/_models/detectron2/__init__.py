"""Replacements for the parts of detectron2's detectors."""

from .poolers import Pooler, RoiAlignRotated

REPLACEMENTS = (Pooler, RoiAlignRotated)
