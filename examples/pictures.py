"""What the examples that save a picture share."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import detfuse as df


def parser_for(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"./dev example {name}", description=description)
    parser.add_argument("--out", type=Path, default=Path("out"), help="a folder (default: out)")
    return parser


def on_device(array: Any) -> Any:
    """`array` on the GPU, if there is one."""
    return df.asarray(array, device="cuda" if df.cuda.device_count() else "cpu")


def save(figure: Figure, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=110)
    except OSError as error:
        sys.exit(f"cannot save {path}: {error}")
    print(f"Saved {path}")
