"""Rebuilds an ATen graph with one call in place of each region."""

from __future__ import annotations

import logging
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch.fx import Graph, GraphModule, Node

from detfuse.torch import _compat

from ._log import FusionLog, GraphRecord, RegionRecord
from ._partition import Partition
from ._region import Region
from ._sizes import compute_sizes_from_numbers
from ._support import device_of, is_item, name_of, tensors_of

_logger = logging.getLogger(__package__)


def rewrite(
    kind: str, log: FusionLog | None, module: GraphModule, example_inputs: Sequence[Any]
) -> Callable[[list[Any]], Any]:
    """A compiler for AOTAutograd."""
    try:
        forward, regions, left = _fused(module, log)
    except Exception as error:
        record_failure(kind, log, module, error)
        return _boxed(lambda arguments: module.forward(*arguments))
    _record(GraphRecord(kind, regions, left), log)
    return _boxed(forward)


def _boxed(forward: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """Tells AOTAutograd that `forward` takes its arguments as one list."""

    def boxed(arguments: list[Any]) -> Any:
        return forward(arguments)

    return _compat.mark_boxed(boxed)


def _record(graph: GraphRecord, log: FusionLog | None) -> None:
    _logger.info("%s", graph)
    if log is not None:
        log.graphs.append(graph)


def record_failure(kind: str, log: FusionLog | None, module: GraphModule, error: Exception) -> None:
    """Says that PyTorch runs a whole graph, because of `error`."""
    reason = f"compiling it raised {error!r}"
    ops = [name_of(node) for node in module.graph.nodes if node.op.startswith("call_")]
    _logger.warning("a graph falls back to PyTorch, since %s", reason, exc_info=error)
    _record(GraphRecord(kind, [RegionRecord(ops, fallback=reason)], []), log)


def _fused(
    module: GraphModule, log: FusionLog | None
) -> tuple[Callable[[list[Any]], Any], list[RegionRecord], list[tuple[str, str]]]:
    """The new function, its regions, and the ops that are left. `module` stays as it is."""
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    compute_sizes_from_numbers(graph)
    partition = Partition(graph)
    writer = _Writer(partition, log)
    left = [
        (name_of(node), partition.reasons[node])
        for node in graph.nodes
        if node in partition.reasons and tensors_of(node) and not is_item(node)
    ]
    regions = [region.record for region in writer.regions]
    return GraphModule(module, writer.graph).forward, regions, left


class _Writer:
    """Writes a graph that takes one list and empties it, so each value dies at its last use."""

    def __init__(self, partition: Partition, log: FusionLog | None) -> None:
        self.graph = Graph()
        self.regions: list[Region] = []
        self._partition = partition
        self._log = log

        arguments = self.graph.placeholder("arguments")
        placeholders = [node for node in partition.position if node.op == "placeholder"]
        self._copies = self._unpack(arguments, placeholders)
        self.graph.call_method("clear", (arguments,))

        self._read_outside: set[Node] = set()
        for step in partition.steps:
            nodes = step if isinstance(step, list) else [step]
            self._read_outside |= partition.sources(_inputs_of(nodes)) - set(nodes)
        for step in partition.steps:
            if isinstance(step, list):
                self._add_region(step)
            elif step.op != "placeholder":
                self._add_free(step.all_input_nodes)
                self._add(step)

    def _unpack(self, sequence: Node, nodes: Sequence[Node]) -> dict[Node, Node]:
        return {
            node: self.graph.create_node(
                "call_function", operator.getitem, (sequence, position), name=node.name
            )
            for position, node in enumerate(nodes)
        }

    def _add(self, node: Node) -> None:
        self._copies[node] = self.graph.node_copy(node, self._copies.__getitem__)

    def _add_free(self, nodes: Iterable[Node]) -> None:
        for node in self._partition.free_ancestors(nodes, lambda x: x not in self._copies):
            self._add(node)

    def _add_region(self, ops: list[Node]) -> None:
        device = device_of(ops[0])
        free = self._partition.free_ancestors(_inputs_of(ops), lambda x: device_of(x) == device)
        nodes = sorted(ops + free, key=self._partition.position.__getitem__)
        inputs = _inputs_of(nodes)
        outputs = [node for node in ops if node in self._read_outside]
        self.regions.append(Region(inputs, nodes, outputs, self._log))
        self._add_free(inputs)
        call = self.graph.call_function(
            _as_target(self.regions[-1]), tuple(self._copies[node] for node in inputs)
        )
        self._copies |= self._unpack(call, outputs)


def _inputs_of(nodes: Sequence[Node]) -> list[Node]:
    """What `nodes` read besides each other, in order of first use."""
    own = set(nodes)
    return list(dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in own))


def _as_target(region: Region) -> Callable[..., Any]:
    """FX calls only functions."""

    def fused_region(*arguments: Any) -> Any:
        return region.run(*arguments)

    return fused_region
