"""Times the host's part of a call: `x * 2` on 16 elements, beside PyTorch's ways to do it."""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

import detfuse as df

from .measure.timing import median_seconds
from .reports.table import print_table

REPEATS = 50


def double(x: Any) -> Any:
    return x * 2


class Double(torch.autograd.Function):  # type: ignore[misc]
    """The least that an op with a backward pass costs when it is written in Python."""

    @staticmethod
    def forward(_: Any, x: Any) -> Any:
        return x * 2

    @staticmethod
    def backward(_: Any, grad: Any) -> Any:
        return grad * 2


def with_backward(function: Callable[[Any], Any], x: Any, grad: Any) -> Any:
    return torch.autograd.grad(function(x), x, grad)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="./dev bench call_cost", description=__doc__)
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=("cpu", "cuda"), default=default)
    parser.add_argument("--seconds", type=float, default=1, help="for each row (default: 1)")
    parser.add_argument(
        "--torch-memory",
        action="store_true",
        help="on the CPU, take memory from PyTorch's allocator as a call on CUDA does",
    )
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    df._core.use_torch_memory_on_cpu(options.torch_memory)
    wait = torch.cuda.synchronize if options.device == "cuda" else lambda: None
    print(f"detfuse {df.__version__}; torch {torch.__version__}; {options.device}")

    x = torch.arange(16.0, device=options.device)
    leaf = x.clone().requires_grad_()
    ways: dict[str, Any] = {"op": double, "Function": Double.apply, "fuse": df.fuse(double)}
    jobs: dict[str, Callable[[Any], Callable[[], Any]]] = {
        "forward": lambda way: functools.partial(way, x),
        "forward, requiring grad": lambda way: functools.partial(way, leaf),
        "forward and backward": lambda way: functools.partial(with_backward, way, leaf, x),
    }
    rows = []
    for name, job in jobs.items():
        calls = {label: job(way) for label, way in ways.items()}
        for call in calls.values():
            torch.testing.assert_close(call(), calls["op"](), atol=0, rtol=0)
        times = median_seconds(calls, wait, options.seconds, REPEATS)
        ratio = times["fuse"] / times["Function"]
        rows.append([name, *(f"{time * 1e6:.1f}" for time in times.values()), f"{ratio:.2f}"])
    print_table(["x * 2", *(f"{label}, us" for label in ways), "fuse / Function"], rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
