"""The pages of the manual's reference, which are generated when the site is built.

A page is a list of mkdocstrings' directives, one for each public name, so all its text comes from
docstrings. Ops are grouped by the module that defines them, whose docstring has their shared rules.
"""

import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import detfuse

ROOT = Path(__file__).parents[2]

FAMILIES = {"iou": "IoU", "lidar": "LiDAR"}
"""The headings of modules of ops, where that is not the module's name."""


def exported(module: str) -> list[str]:
    return list(importlib.import_module(f"detfuse.{module}").__all__)


def entry(path: str) -> str:
    directive = f"::: {path}\n    options:\n      heading_level: 3\n"
    if path.rpartition(".")[2][0].isupper():
        # A class's fields would each get a box that only repeats the name.
        directive += "      separate_signature: false\n"
    if path != "detfuse.Tensor":
        return directive
    # Most methods are the package's functions, which have entries of their own.
    shared = [x for x in dir(detfuse.Tensor) if x[0] != "_" and hasattr(detfuse, x)]
    methods = [f"`df.{x}`" for x in shared if getattr(detfuse, x) is getattr(detfuse.Tensor, x)]
    listing = f"These functions are methods too: {', '.join(methods)}.\n"
    return f"{directive}      show_if_no_docstring: false\n\n{listing}"


def section(heading: str, owner: str, names: Iterable[str], introduction: str = "") -> str:
    functions_first = sorted(names, key=lambda name: name[0].isupper())
    entries = (entry(f"{owner}.{name}") for name in functions_first)
    return "\n".join([f"## {heading}\n\n{introduction}\n", *entries])


def families(package: str, owner: str) -> Iterator[str]:
    """A section for each module of a package of ops."""
    for found in pkgutil.iter_modules(importlib.import_module(package).__path__):
        module = importlib.import_module(f"{package}.{found.name}")
        heading = FAMILIES.get(found.name, found.name.capitalize())
        yield section(heading, owner, sorted(module.__all__), inspect.getdoc(module) or "")


def public_headers() -> Iterator[str]:
    """Those that csrc/detfuse.h leads to, which are the ones that are installed."""
    found = ["csrc/detfuse.h"]
    for header in found:
        included = re.findall(r'^#include "(.*)"', (ROOT / header).read_text(), re.MULTILINE)
        found += [path for path in included if path not in found]
    return iter(sorted(found))


def pages() -> dict[str, str]:
    """Each page's Markdown, by its path in the site."""
    types = [name for name, value in vars(detfuse).items() if isinstance(value, detfuse.DType)]
    parts = {
        "core": [
            "# Fusing, arrays and errors",
            section("Fusing", "detfuse", exported("_calls.fused")),
            section("Plans", "detfuse", ["Plan", "Kernel"]),
            section("Arrays", "detfuse", ["Tensor", "Array"]),
            section("Element types", "detfuse", ["DType", *types]),
            section("Counters and memory", "detfuse", exported("_stats")),
            section("Libraries for other runtimes", "detfuse", exported("_hosts")),
            section("CUDA", "detfuse.cuda", exported("cuda")),
            section("Errors", "detfuse", exported("errors")),
        ],
        "detection": [
            "# Detection ops",
            inspect.getdoc(detfuse.ops) or "",
            *families("detfuse._ops.detection", "detfuse.ops"),
        ],
        "tensor": ["# Tensor functions", *families("detfuse._ops.tensor", "detfuse")],
        "torch": [
            "# PyTorch",
            # These are listed, and not looked up, so that building the site needs no PyTorch.
            section("Models", "detfuse.torch", ["accelerate", "restore", "Report", "patched"]),
            section(
                "The `torch.compile` backend",
                "detfuse.torch.backend",
                ["compile_graph", "FusionLog", "GraphRecord", "RegionRecord"],
            ),
        ],
        "cpp": [
            "# C++ headers",
            "`<detfuse/detfuse.h>` includes all of these. Their comments hold the contracts.",
            "\n".join(f"- [{header}](../../{header})" for header in public_headers()),
        ],
    }
    return {f"reference/{name}.md": "\n\n".join(texts) for name, texts in parts.items()}


def documented(pages: dict[str, str]) -> set[str]:
    """The full names that have an entry."""
    return {path for text in pages.values() for path in re.findall(r"^::: (.*)", text, re.M)}
