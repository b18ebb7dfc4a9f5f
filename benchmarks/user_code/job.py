"""A job is a function and a maker of its arguments, which takes a scale: 1 is a usual size."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import torch
from torch.utils._pytree import tree_leaves

Tensor: TypeAlias = Any
Maker: TypeAlias = Callable[[float], tuple[Tensor, ...]]
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Job(NamedTuple):
    function: Callable[..., Any]
    make: Maker
    tolerance: float
    """How far a result may be from eager mode's, beside a relative error of rounding."""

    def arguments(self, scale: float, device: str = "cpu") -> tuple[Tensor, ...]:
        """If one requires grad, the job trains: its result is a loss."""
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            made = self.make(scale)
        return tuple(x.detach().to(device).requires_grad_(x.requires_grad) for x in made)


JOBS: dict[str, Job] = {}


def job(make: Maker, tolerance: float = 1e-4) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        JOBS[function.__name__] = Job(function, make, tolerance)
        return function

    return register


def step(function: Callable[..., Any], arguments: Sequence[Tensor]) -> list[Tensor]:
    """The results, and the gradients of the arguments that require one."""
    result = function(*arguments)
    leaves = [x for x in arguments if x.requires_grad]
    return [*tree_leaves(result), *(torch.autograd.grad(result, leaves) if leaves else ())]


def scaled_count(usual: int, scale: float, least: int = 5) -> int:
    return max(least, round(usual * scale))


def scaled_side(usual: int, scale: float) -> int:
    return max(6, round(usual * math.sqrt(scale)))


def random_boxes(count: int, side: float) -> Tensor:
    corner = torch.rand(count, 2) * side * 0.8
    return torch.cat([corner, corner + (0.02 + 0.18 * torch.rand(count, 2)) * side], 1)


def corners(boxes: Tensor) -> Tensor:
    """Of boxes given by their centres and sizes."""
    x, y, width, height = boxes.unbind(-1)
    return torch.stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2], -1)
