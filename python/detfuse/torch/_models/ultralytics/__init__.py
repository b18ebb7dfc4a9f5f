"""Replacements for the end of ultralytics' detectors: the head's decoding, and NMS."""

from .head import Head

REPLACEMENTS = (Head,)
