"""Splits an ATen graph into regions to fuse and nodes for PyTorch, in time near linear in its size.

Views and tensors made from numbers are *free*. They belong to no region: each region repeats those
that it needs, and PyTorch repeats those that it needs. So a region returns only new tensors, and
all aliasing is PyTorch's own.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable

from torch.fx import Graph, Node

from detfuse.torch import _compat

from ._profit import is_lone, is_never_faster, slow_ops_to_leave
from ._support import device_of, is_free, is_item, why_not

MAX_REGION_NODES = 512
"""This bounds the time to schedule a region, and what falls back with it."""
_FASTER = "PyTorch's kernel is faster"


@dataclasses.dataclass(eq=False)
class _Group:
    nodes: list[Node]
    anchor: Node
    """It runs where this op stood, which is before anything outside reads it."""
    open: bool = True
    """Nothing outside has read it yet, so it can grow without making a cycle."""


class Partition:
    """Running `steps` in order is valid, and keeps PyTorch's nodes in their own order."""

    def __init__(self, graph: Graph) -> None:
        self.position = {node: position for position, node in enumerate(graph.nodes)}
        self.reasons: dict[Node, str] = {}
        """Why each call that is left to PyTorch is."""
        self.free: set[Node] = set()
        self._fusable: set[Node] = set()
        self._sources: dict[Node, set[Node]] = {}
        self._classify(graph)

        regions = self._regions()
        if slow := [node for region in regions.values() for node in slow_ops_to_leave(region)]:
            self._leave(slow, _FASTER)
            regions = self._regions()
        lone = [anchor for anchor, region in regions.items() if is_lone(region)]
        self._leave(lone, "there is nothing to fuse it with")
        self.steps: list[Node | list[Node]] = [
            regions[node] if node in self._fusable else node
            for node in graph.nodes
            if node in regions or not (node in self._fusable or node in self.free)
        ]

    def sources(self, nodes: Iterable[Node]) -> set[Node]:
        """`nodes`, with each free one replaced by what it is made from."""
        return set().union(*(self._sources.get(node, (node,)) for node in nodes))

    def free_ancestors(self, nodes: Iterable[Node], wanted: Callable[[Node], bool]) -> list[Node]:
        """In order, the free nodes that are `wanted` among `nodes` or behind another such."""
        found: set[Node] = set()
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if node in self.free and node not in found and wanted(node):
                found.add(node)
                pending += node.all_input_nodes
        return sorted(found, key=self.position.__getitem__)

    def _classify(self, graph: Graph) -> None:
        calls = [node for node in graph.nodes if node.op == "call_function"]
        schemas = (_compat.schema_of(node.target) for node in calls)
        if any(schema is not None and schema.is_mutable for schema in schemas):
            self.reasons = dict.fromkeys(calls, "the graph changes a tensor in place")
            return
        for node in calls:
            if (
                is_item(node)
                and node.args[0] not in self.free
                and node.args[0] not in self._fusable
            ):
                continue
            if not is_item(node) and (reason := why_not(node)):
                self.reasons[node] = reason
            elif is_never_faster(node):
                self.reasons[node] = _FASTER
            elif is_free(node):
                self.free.add(node)
                self._sources[node] = self.sources(node.all_input_nodes)
            else:
                self._fusable.add(node)

    def _leave(self, nodes: Iterable[Node], reason: str) -> None:
        for node in nodes:
            self.reasons[node] = reason
            self._fusable -= {node, *filter(is_item, node.users)}

    def _regions(self) -> dict[Node, list[Node]]:
        """The nodes of each region in order, by its anchor."""
        owners = self._grow_groups()
        for group in sorted(set(owners.values()), key=lambda group: self.position[group.anchor]):
            self._hoist(group, owners)
        return {
            group.anchor: sorted(group.nodes, key=self.position.__getitem__)
            for group in dict.fromkeys(owners.values())
        }

    def _grow_groups(self) -> dict[Node, _Group]:
        """Each op joins the open groups that it reads. Whatever else reads a group closes it."""
        owners: dict[Node, _Group] = {}
        for node in self.position:
            if node in self.free or node in owners:
                continue
            read = {owners[x] for x in self.sources(node.all_input_nodes) if x in owners}
            groups = [group for group in read if group.open]
            for group in groups:
                group.open = False
            if node in self._fusable:
                own = _Group([node, *filter(is_item, node.users)], node)
                owners |= dict.fromkeys(own.nodes, own)
                alike = [group for group in groups if device_of(group.anchor) == device_of(node)]
                whole = _merge([own, *alike], node, owners) or own
                whole.open = True
        return owners

    def _hoist(self, group: _Group, owners: dict[Node, _Group]) -> None:
        """Lets a group that only makes results of the graph join the last one that it waits for.

        What the backward pass wants saved, such as a ReLU's mask, stands at the graph's end.
        """
        nodes = set(group.nodes)
        if any(user not in nodes and user.op != "output" for node in nodes for user in node.users):
            return
        read = self.sources(x for node in nodes for x in node.all_input_nodes) - nodes
        places = [owners[x].anchor if x in owners else x for x in read]
        last = max(places, key=self.position.__getitem__, default=None)
        if last in owners and device_of(last) == device_of(group.anchor):
            _merge([owners[last], group], last, owners)


def _merge(groups: list[_Group], anchor: Node, owners: dict[Node, _Group]) -> _Group | None:
    """Into the largest, so that a node changes hands O(log n) times. None if it is too large."""
    if sum(len(group.nodes) for group in groups) > MAX_REGION_NODES:
        return None
    *others, largest = sorted(groups, key=lambda group: len(group.nodes))
    largest.anchor = anchor
    for group in others:
        largest.nodes += group.nodes
        owners |= dict.fromkeys(group.nodes, largest)
    return largest
