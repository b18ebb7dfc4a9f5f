"""What one call of a fused function has learnt and done, over the traces that it tries.

A trace with library calls may turn out not to fit halfway through. The call then starts again on
another, which has the same library calls up to there.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


class BranchMismatch(Exception):
    """A call leaves its trace. The argument is how the trace's branches go, up to that one."""


class Progress:
    def __init__(self) -> None:
        self.wrong_branches: list[tuple[bool, ...]] = []
        """No trace fits whose branches on data start as one of these does."""
        self.refused: list[Any] = []
        """The `Parts` that do not fit for another reason."""
        self.made: dict[tuple[int, str], Any] = {}
        """By number and op: the results of the library calls that must not be made twice."""

    def rules_out(self, parts: Any) -> bool:
        return parts in self.refused or any(
            parts.branches[: len(x)] == x for x in self.wrong_branches
        )

    def run(self, number: int, call: Any, inputs: Sequence[Any], exchange: Any) -> Any:
        """A library call, in a run that may not be the last."""
        made = self.made.get((number, call.op))
        if made is None:
            before = call.states(exchange)
            made = call.make(inputs, exchange)
            if call.may_have_effects or call.states(exchange) != before:
                self.made[number, call.op] = made
        return call.accept(*made, exchange)
