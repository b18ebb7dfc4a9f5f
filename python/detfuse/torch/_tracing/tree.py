"""Walks the arguments and results of PyTorch's functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from detfuse._tracing.proxies import TracedList

from .proxies import Size

_SEQUENCES = (list, tuple)


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """`tree`, with `change` applied to all that is no list, tuple, dict or slice."""
    cls = type(tree)
    if issubclass(cls, _SEQUENCES):
        items = [mapped(change, item) for item in tree]
        if cls is Size or cls is torch.Size:
            return torch.Size(items) if all(type(x) is int for x in items) else Size(items)
        if hasattr(cls, "n_fields"):  # One of `torch.return_types`.
            return cls(items)
        return (
            cls(*items)
            if hasattr(cls, "_make")
            else items
            if isinstance(tree, list)
            else tuple(items)
        )
    if cls is dict:
        return {key: mapped(change, item) for key, item in tree.items()}
    if cls is slice:
        return slice(*mapped(change, (tree.start, tree.stop, tree.step)))
    return change(tree)


def leaves(tree: Any) -> list[Any]:
    """What `mapped` would change, in order."""
    found, pending = [], [tree]
    while pending:
        cls = type(item := pending.pop())
        if cls is dict:
            pending += reversed(item.values())
        elif cls is slice:
            pending += item.step, item.stop, item.start
        elif issubclass(cls, _SEQUENCES):
            pending += reversed(item)
        else:
            found.append(item)
    return found


def with_lists_opened(tree: Any) -> Any:
    """A list argument that is still one table has the function traced again, with its items."""
    return mapped(lambda item: list(item) if type(item) is TracedList else item, tree)
