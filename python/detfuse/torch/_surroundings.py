"""What a function takes from PyTorch while it is traced, and which training may then change."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

_READS_DATA = frozenset(
    ["item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__"]
)


class Surroundings(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Watches PyTorch's own functions during one trace."""

    computed_from_parameters = False
    """As by `self.scale.exp()`, which the trace sees only as an array, and one step outdates."""

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if getattr(function, "__name__", "") in _READS_DATA or _tensors_in(result):
            self.computed_from_parameters |= any(
                tensor.requires_grad or isinstance(tensor, torch.nn.Parameter)
                for tensor in _tensors_in((args, kwargs))
            )
        return result

    def attributes(
        self, owner: Any, captured: Sequence[Any]
    ) -> tuple[tuple[Callable[[Any], Any], Any], ...]:
        """`Trace.attributes`. `Module.to` and `functional_call` replace a module's tensors."""
        if not isinstance(owner, torch.nn.Module):
            return ()
        paths = [("training", owner.training), *attribute_paths(owner, captured)]
        return tuple((operator.attrgetter(path), value) for path, value in paths)


def attribute_paths(owner: Any, arrays: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Each dotted path that leads from a module to one of `arrays`, with that array."""
    if not arrays or not isinstance(owner, torch.nn.Module):
        return
    wanted = set(map(id, arrays))
    for prefix, module in owner.named_modules(remove_duplicate=False):
        homes = module._parameters, module._buffers, vars(module)
        for name, value in itertools.chain.from_iterable(home.items() for home in homes):
            if id(value) in wanted:
                yield f"{prefix}.{name}" if prefix else name, value


def _tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
