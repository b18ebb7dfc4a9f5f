"""What a benchmark run finds. It is saved as JSON, field for field."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path


@dataclasses.dataclass
class Result:
    """One workload in one variant."""

    workload: str
    variant: str
    seconds: float | None = None
    """A call's median time. None if it failed or its result is wrong, which `error` explains."""
    error: str | None = None
    peer_seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    targets: dict[str, float] = dataclasses.field(default_factory=dict)
    """The least speed-up over each peer named."""
    kernel_seconds: list[tuple[str, float]] = dataclasses.field(default_factory=list)
    """On a GPU: each of a call's kernels and copies."""
    peer_device_seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    """On a GPU: the sum of each peer's."""
    moved_bytes: int = 0
    """Of the arguments and results."""
    copy_seconds: float | None = None
    """Of a plain copy that reads and writes `moved_bytes` in all."""
    peak_bytes: dict[str, int] = dataclasses.field(default_factory=dict)
    """Of "detfuse", and of the peers for which it can be measured."""
    empty_cache_seconds: float | None = None
    """What the first call in a process takes beyond the second."""
    warm_cache_seconds: float | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    cliffs: list[str] = dataclasses.field(default_factory=list)

    def speed_up(self, peer: str) -> float:
        assert self.seconds is not None
        return self.peer_seconds[peer] / self.seconds

    def device_seconds(self) -> float:
        return sum(seconds for _, seconds in self.kernel_seconds)

    def fastest_peer(self) -> str | None:
        return min(self.peer_seconds, key=self.peer_seconds.__getitem__, default=None)

    def target_peer(self) -> str | None:
        """Of the peers with a target that ran, the one whose target is hardest to meet."""
        ran = [peer for peer in self.targets if peer in self.peer_seconds]
        return min(ran, key=lambda peer: self.peer_seconds[peer] / self.targets[peer], default=None)


@dataclasses.dataclass
class Run:
    device: str
    machine: str
    """The hardware, the threads and the libraries' versions, as one line."""
    results: list[Result] = dataclasses.field(default_factory=list)
    overhead_seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    """Of a call on 8 elements, by library."""

    def save(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(dataclasses.asdict(self), indent=1) + "\n")
        partial.replace(path)

    @staticmethod
    def load(path: Path) -> Run:
        fields = json.loads(path.read_text())
        return Run(**fields | {"results": [Result(**item) for item in fields["results"]]})
