"""A library call of a `torch.autograd.Function`, whose `forward` is the user's own code.

The trace runs `forward` only in dry runs, whose effects are undone. The real run comes after all
of the fused function's Python. So neither may change an object that the other can read.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from detfuse._arrays.tensor import Proxy
from detfuse._guards.origin import place_of, point_at_origin
from detfuse._tracing.tracer import Tracer
from detfuse.errors import ArgumentError

from .attributes import _requires_grad
from .dry_run import DryRun
from .library_call import LibraryCall
from .shape_inference import Outcome
from .tree import leaves


class AutogradFunctionCall(LibraryCall):
    is_users_code = True

    def __init__(self, active: Tracer, cls: Any, *args: Any) -> None:
        super().__init__(active, cls.apply, *args)
        self._cls = cls
        self._dry_runs: list[DryRun] = []
        self._followed: Sequence[int] = ()
        """The slots whose tensors require grad in a dry run."""

    @staticmethod
    def takes_whole(active: Tracer, argument: Any) -> bool:
        """`backward` may put something in a list or dict from outside."""
        return (
            isinstance(argument, list | dict)
            and active.watch is not None
            and active.watch.reads.step_of(argument) is not None
            and not any(isinstance(x, Proxy) for x in leaves(argument))
        )

    def try_out(self, inputs: Sequence[Any], device: Any) -> Any:
        for slot in self._followed:
            inputs[slot].requires_grad_()
        dry_run = DryRun(self._cls, inputs)
        self._dry_runs.append(dry_run)
        return self.invoke(inputs, device, functools.partial(dry_run.run, self._function))

    def infer(self, active: Tracer, operands: list[Any], device: Any) -> Outcome:
        """A result that is None may be so only since `ctx.needs_input_grad` is False."""
        outcome = super().infer(active, operands, device)
        if all(outcome.results):
            return outcome
        self._followed = [
            slot
            for slot, x in enumerate(operands)
            if isinstance(x, torch.Tensor) and x.is_floating_point()
        ]
        other = super().infer(active, operands, device)
        if [*map(bool, other.results)] == [*map(bool, outcome.results)]:
            return outcome
        self._followed = [slot for slot in self._followed if _requires_grad(active, operands[slot])]
        return super().infer(active, operands, device)

    def check_order(self, active: Tracer) -> None:
        """Once the fused function's Python has run."""
        dry_runs, self._dry_runs = self._dry_runs, []
        for dry_run in dry_runs:
            if change := dry_run.later_change():
                self._refuse(active, f"after the call, {change}, which forward can read")
            if change := dry_run.change_within_reach(active):
                self._refuse(active, f"in forward, {change}, which that code can read")

    def _refuse(self, active: Tracer, conflict: str) -> NoReturn:
        error = ArgumentError(
            f"{active.name}: {self.op}.forward runs after all of a fused function's Python code. "
            f"But {conflict}. Pass such state as an argument or a result, or call {self.op} "
            f"outside{place_of(self.origin[-1] if self.origin else None)}"
        )
        point_at_origin(error, tuple(self.origin))
        raise error
