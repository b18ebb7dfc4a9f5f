"""Writes a traced function as a record. csrc/saved/record.h has the format, and reads it."""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from detfuse.errors import ArgumentError

VERSION = 1
MAX_BYTES = 64 << 20
"""Of a record's JSON."""


class Parameter(NamedTuple):
    name: str
    kind: Literal["tensor", "list", "integer", "real", "size"]
    """A size is a number that arrives as a 0-d tensor, as from `torch.jit.trace` or an export."""
    rank: int
    value: Any = None
    """What the steps call it."""


def encode(
    name: str,
    checks: str,
    parameters: Sequence[Parameter],
    steps: list[list[Any]],
    outputs: Sequence[tuple[Any, int]],
) -> str:
    fields = {
        "name": name, "checks": checks, "parameters": parameters, "steps": steps, "outputs": outputs
    }  # fmt: skip
    text = json.dumps(fields, separators=(",", ":")).encode()
    if len(text) > MAX_BYTES:
        raise ArgumentError(f"{name} is too long to record: it takes over {MAX_BYTES} bytes")
    label = re.sub(r"\W", "", name, flags=re.ASCII)[:64]
    return f"v{VERSION}:{label}:{base64.b64encode(zlib.compress(text)).decode()}"
