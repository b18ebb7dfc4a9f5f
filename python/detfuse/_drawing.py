"""Pictures of plans, through Graphviz's `dot` program."""

from __future__ import annotations

import base64
import os
import pathlib
import shutil
import subprocess

from ._core import Plan
from .errors import ArgumentError

HOW_TO_INSTALL = "`sudo apt-get install graphviz`, or `conda install -c conda-forge graphviz`"
MAX_NOTEBOOK_KERNELS = 64
"""Beyond this, Graphviz would keep a notebook waiting for a picture that no one could read."""


def draw(plan: Plan, path: str | os.PathLike[str]) -> None:
    file = pathlib.Path(path)
    kind = file.suffix.lower().removeprefix(".")
    if kind not in ("svg", "png", "pdf", "dot"):
        raise ArgumentError(
            f"draw: the path must end in .svg, .png, .pdf or .dot, got {file.name!r}"
        )
    file.write_bytes(plan.to_dot().encode() if kind == "dot" else _render(plan, kind))


def for_notebook(plan: Plan) -> str:
    """The picture, if Graphviz is there to draw it, and the table."""
    if shutil.which("dot") is None or len(plan.kernels) > MAX_NOTEBOOK_KERNELS:
        return plan.to_html()
    picture = base64.b64encode(_render(plan, "svg")).decode()
    return (
        f'<img alt="The plan" style="max-width: 100%" src="data:image/svg+xml;base64,{picture}"/>'
        f"<details><summary>As a table</summary>{plan.to_html()}</details>"
    )


def _render(plan: Plan, kind: str) -> bytes:
    program = shutil.which("dot")
    if program is None:
        raise FileNotFoundError(
            "draw: Graphviz's `dot` program is not on PATH. Save the plan as .dot, which needs no "
            f"program, or get it with {HOW_TO_INSTALL}"
        )
    done = subprocess.run(
        [program, f"-T{kind}"], input=plan.to_dot().encode(), capture_output=True, check=False
    )
    if done.returncode != 0:
        raise OSError(f"draw: {program} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
