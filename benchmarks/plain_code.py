"""Times plain PyTorch code: eager, under `fuse`, under the backend and under Inductor."""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

import detfuse as df

from .measure.timing import median_seconds
from .reports.summary import milliseconds
from .reports.table import print_table
from .workloads.user_code import JOBS

WAYS: dict[str, Callable[[Any], Any]] = {
    "eager": lambda function: function,
    "Inductor": functools.partial(torch.compile, dynamic=False),
    "backend": functools.partial(torch.compile, dynamic=False, backend="detfuse"),
    "fuse": df.fuse,
}


def step(function: Callable[..., Any], arguments: Sequence[Any]) -> list[Any]:
    """The result, and the gradients of the arguments that require one."""
    result = function(*arguments)
    leaves = [x for x in arguments if x.requires_grad]
    return [result, *(torch.autograd.grad(result, leaves) if leaves else ())]


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench plain_code", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(JOBS)}")
    parser.add_argument("--scale", type=float, default=1, help="of the usual size (default: 1)")
    parser.add_argument("--seconds", type=float, default=2, help="for each job (default: 2)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(JOBS):
        parser.error(f"no job is named {', '.join(sorted(unknown))}")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    print(f"detfuse {df.__version__}; torch {torch.__version__}; {device}")

    rows = []
    for name in options.names or JOBS:
        given = JOBS[name].arguments(options.scale)
        arguments = [x.detach().to(device).requires_grad_(x.requires_grad) for x in given]
        calls = {
            way: functools.partial(step, wrap(JOBS[name].function), arguments)
            for way, wrap in WAYS.items()
        }
        for call in calls.values():
            torch.testing.assert_close(call(), calls["eager"](), atol=1e-3, rtol=1e-3)
        times = median_seconds(calls, wait, options.seconds)
        speed_up = min(times["eager"], times["Inductor"]) / times["fuse"]
        rows.append([name, *map(milliseconds, times.values()), f"{speed_up:.1f}x"])
    print_table(["job", *(f"{way}, ms" for way in WAYS), "fuse beside the faster peer"], rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
