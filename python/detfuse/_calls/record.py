"""A traced function as one string, which PyTorch's saved graphs hold, and the way back.

This is a stored format: every later version must replay what an earlier one wrote. So the ops of
`_core.apply` keep their names and arguments, or `Replay` learns to translate them.

A record is `v<version>:<label>:<payload>`. The label is for people. The payload is JSON, deflated
and in base64, so it has a checksum, and users' text cannot break out of code that quotes it:

    name         of the function
    checks       as for `fuse`
    parameters   [name, kind, rank, value] for each; see `Parameter`
    steps        see _tracing/journal.py
    outputs      [value, rank] for each

Replaying makes the same calls of ops on a new graph, so broadcasting and the like are decided anew.
It fails if anything differs that Python saw. It never imports or evaluates what a record names.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from detfuse import _core
from detfuse._tracing.proxies import Traced
from detfuse._tracing.replay import Replay
from detfuse._tracing.tracer import unwrap
from detfuse.errors import ArgumentError, Error, InternalError, ShapeError

from .fused import Fused

VERSION = 1
MAX_BYTES = 64 << 20
"""Of a record's JSON."""


class Parameter(NamedTuple):
    name: str
    kind: Literal["tensor", "integer", "real", "size"]
    """A size is a number that arrives as a 0-d tensor, as `torch.jit.trace` passes it."""
    rank: int
    value: Any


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


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    """What goes wrong in here, and is no fault of the call's arguments, is the record's."""
    try:
        yield
    except (LookupError, TypeError, ValueError, RuntimeError, zlib.error) as error:
        if isinstance(error, Error) and not isinstance(error, InternalError):
            raise
        raise ArgumentError(
            "the record of a fused function is damaged, or needs a newer detfuse than "
            f"{_core.__version__} ({type(error).__name__}: {str(error)[:200]})"
        ) from error


class Record:
    """A decoded record. `fused` takes each of `parameters` by keyword, and gives a tuple."""

    def __init__(self, text: str) -> None:
        with _reading():
            version, _, rest = text.partition(":")
            if int(version.removeprefix("v")) > VERSION:
                raise ArgumentError(
                    f"this graph was saved by a newer detfuse: its format is {version[:20]}, and "
                    f"detfuse {_core.__version__} reads up to v{VERSION}"
                )
            _, payload = rest.split(":")
            stream = zlib.decompressobj()
            data = stream.decompress(base64.b64decode(payload, validate=True), MAX_BYTES)
            if not stream.eof:
                raise ValueError("it is cut short, or too long")
            fields = json.loads(data)
            self.name = str(fields["name"])
            self.parameters = [Parameter(*parameter) for parameter in fields["parameters"]]
            names = {parameter.name for parameter in self.parameters}
            if len(names) != len(self.parameters) or not all(isinstance(n, str) for n in names):
                raise ValueError("its parameters need names of their own")
            self._steps, self._outputs = fields["steps"], fields["outputs"]

            def replay(**arguments: Traced) -> tuple[Traced, ...]:
                with _reading():
                    return self._replay(arguments)

            replay.__name__ = self.name
            self.fused = Fused(replay, checks=fields["checks"])

    def _replay(self, arguments: dict[str, Traced]) -> tuple[Traced, ...]:
        replay = Replay(self.name)
        for name, _, rank, value in self.parameters:
            replay.bind(value, self._of_rank(unwrap(arguments[name]), rank, name))
        replay.run(self._steps)
        return tuple(
            Traced(self._of_rank(replay.decode(value), rank, "a result"))
            for value, rank in self._outputs
        )

    def _of_rank(self, value: Any, rank: int, what: str) -> _core.Value:
        if not isinstance(value, _core.Value):
            raise TypeError(f"{what} is not a tensor")
        if value.rank != rank:
            raise ShapeError(
                f"{self.name}: {what} had {rank} axes when it was recorded, but has {value.rank}"
            )
        return value


decode = functools.lru_cache(maxsize=1024)(Record)
