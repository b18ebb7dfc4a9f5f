"""Runs the ATen nodes of one region as a fused function."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from detfuse import _api as df

from ._log import FusionLog, RegionRecord
from ._reductions import inverse, permuted
from ._saving import is_equated
from ._sizes import with_sizes_tied
from ._support import device_of, example, is_free, is_item, lowering_of, memory_order, name_of

_logger = logging.getLogger(__package__)


class _Untraceable(Exception):
    """A lowering failed, or did not give what PyTorch's graph says."""


class Region:
    """Takes the values of `inputs`, and gives those of `outputs`, which follow `nodes` in order.

    It is traced at its first call. If detfuse refuses what PyTorch accepts, PyTorch runs it from
    then on.
    """

    def __init__(
        self,
        inputs: Sequence[Node],
        nodes: Sequence[Node],
        outputs: Sequence[Node],
        log: FusionLog | None,
    ) -> None:
        self._inputs, self._nodes, self._outputs, self._log = inputs, nodes, outputs, log
        self.record = RegionRecord([name_of(n) for n in nodes if not (is_free(n) or is_item(n))])
        self._device = device_of(nodes[-1])
        self._orders = {node: memory_order(example(node)) for node in outputs}
        self._permuted_outputs = [
            (position, inverse(order))
            for position, order in enumerate(self._orders.values())
            if order != sorted(order)
        ]
        tensors = {i: x for i, x in enumerate(map(example, inputs)) if isinstance(x, torch.Tensor)}
        # The schedule of a float sum takes each input to be row-major, so make that true.
        self._permuted_inputs = [
            (i, order) for i, x in tensors.items() if (order := memory_order(x)) != sorted(order)
        ]
        self._on_host = [i for i, x in tensors.items() if x.device != self._device]
        self._has_tensor = len(tensors) > len(self._on_host)
        self._fused = df.fuse(self.region)
        self._eager: Callable[..., Any] | None = None

    def run(self, *arguments: Any) -> Any:
        if self._eager is not None:
            return self._eager(*arguments)
        try:
            return self._run_fused(list(arguments))
        except (df.BoundsError, df.DeviceError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            reason = str(error)
        eager = self._as_module()
        # If the arguments are at fault, this raises PyTorch's error, and the region stays fused.
        results = eager(*arguments)
        self._eager, self.record.fallback = eager, reason
        _logger.warning("a region falls back to PyTorch, since %s", reason)
        return results

    def _run_fused(self, arguments: list[Any]) -> list[Any]:
        for position in self._on_host:
            arguments[position] = arguments[position].item()
        for position, order in self._permuted_inputs:
            arguments[position] = arguments[position].permute(order)
        if not self._has_tensor:
            # Results take their library and their device from an argument.
            arguments.append(torch.empty(0, device=self._device))
        if self._log is not None and self.record.plan is None:
            self.record.plan = self._fused.explain(*arguments, target=self._log.target)
        results: list[Any] = self._fused(*arguments)
        for position, axes in self._permuted_outputs:
            # Autograd would take the result of `permute` for a view, and refuse writes to it.
            x = results[position]
            x.as_strided_([x.shape[axis] for axis in axes], [x.stride(axis) for axis in axes])
        return results

    def region(self, *arguments: Any) -> list[Any]:
        """The function to trace. Arguments and results have their axes in the order of memory."""
        examples = list(map(example, self._inputs))
        traced = list(arguments[: len(examples)])
        for position in self._on_host:
            traced[position] = df.full((), traced[position], dtype=examples[position].dtype)
        for position, order in self._permuted_inputs:
            traced[position] = traced[position].permute(inverse(order))
        values = dict(zip(self._inputs, with_sizes_tied(examples, traced), strict=True))
        results = []
        for node in self._nodes:
            values[node] = _lower(node, values)
            if node in self._orders:
                results.append(permuted(values[node], self._orders[node]))
                if is_equated(node):
                    # Its readers must see the very bits that are saved, and not sum them again.
                    values[node] = permuted(results[-1], inverse(self._orders[node]))
        return results

    def _as_module(self) -> Any:
        graph = Graph()
        copies = {node: graph.placeholder(node.name) for node in self._inputs}
        for node in self._nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in self._outputs])
        return GraphModule({}, graph)


def _lower(node: Node, values: dict[Node, Any]) -> Any:
    lowering, keywords = lowering_of(node)
    args, kwargs = map_arg((node.args, keywords), values.__getitem__)
    try:
        result = lowering(*args, **kwargs)
    except Exception as error:
        raise _Untraceable(f"{name_of(node)} cannot be traced: {error}") from error
    wanted = example(node)
    if isinstance(wanted, torch.Tensor) and not (
        isinstance(result, df.Tensor)
        and not isinstance(result, int | float)
        and (result.dtype, result.ndim) == (wanted.dtype, wanted.ndim)
    ):
        raise _Untraceable(f"{name_of(node)} gives {result!r}, where PyTorch has {wanted!r}")
    return result
