"""Replays a model's inference as a CUDA graph, for as long as nothing that it read has changed."""

from .cache import Replayable

__all__ = ["Replayable"]
