"""Writes the kernels of every workload into a folder, with their names made alike.

`./dev same-kernels` compares two commits' folders, to show that a refactoring changed no kernel.
It runs this file beside the other commit's package and workloads too, so its imports are absolute.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path

from benchmarks.small_runs import SMALL_SIZES
from benchmarks.workloads import WORKLOADS

TARGETS = ("cpu", "sm_75", "sm_90")
_COMMENT = re.compile(r"\s*(//|(?<!\S); ).*")
_NAME = re.compile(r"\bdf_\w+|(?<![\w.])(?:acc|arg|cell|if|in|loop|n|out|p|tile|v)\d+")
"""A kernel's name, or a numbered variable or label."""


def without_names(source: str) -> str:
    """Each name becomes the number of its first use, and comments go."""
    numbers: dict[str, int] = {}
    code = _COMMENT.sub("", source)
    return _NAME.sub(lambda name: f"${numbers.setdefault(name[0], len(numbers))}", code)


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    for name, workload in WORKLOADS.items():
        for size, keywords in ("full", {}), ("small", SMALL_SIZES[name]):
            inputs = workload.inputs(**keywords)
            for target in TARGETS:
                kernels = workload.function.explain(*inputs, target=target).kernels
                text = (f"{k.blocks} x {k.threads}\n{without_names(k.source)}\n" for k in kernels)
                (folder / f"{name}.{size}.{target}.txt").write_text("".join(text))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
