"""What the backend tells its user."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable

from detfuse._core import Plan


@dataclasses.dataclass
class RegionRecord:
    """ATen ops that run as one fused function."""

    ops: list[str]
    """In order, without views."""
    plan: Plan | None = None
    """That of its first call."""
    fallback: str | None = None
    """Why PyTorch runs it after all."""


@dataclasses.dataclass
class GraphRecord:
    """One graph that PyTorch handed to the backend."""

    kind: str
    """Either "forward" or "backward"."""
    regions: list[RegionRecord]
    left: list[tuple[str, str]]
    """Each op that is left to PyTorch, and why."""

    def __str__(self) -> str:
        lines = [f"{self.kind} graph"]
        for region in self.regions:
            verdict = f"fell back, since {region.fallback}" if region.fallback else "fused"
            lines.append(f"  {verdict}: {_counted(region.ops)}")
        for reason in dict.fromkeys(why for _, why in self.left):
            ops = _counted(op for op, why in self.left if why == reason)
            lines.append(f"  left to PyTorch, since {reason}: {ops}")
        return "\n".join(lines)


class FusionLog:
    """Collects what the backend does for one `torch.compile(..., options={"log": log})`.

    Plans are for `target`, which is "cpu" or "sm_NN", and by default the tensors' device.
    """

    def __init__(self, target: str | None = None) -> None:
        self.target = target
        self.graphs: list[GraphRecord] = []

    def __str__(self) -> str:
        return "\n".join(map(str, self.graphs))


def _counted(ops: Iterable[str]) -> str:
    counts = collections.Counter(ops)
    return ", ".join(op if count == 1 else f"{op} x{count}" for op, count in counts.items())
