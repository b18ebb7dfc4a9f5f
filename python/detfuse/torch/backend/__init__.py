"""`torch.compile(f, backend="detfuse")`. docs/backend.md is its manual.

AOTAutograd turns a captured graph into forward and backward graphs of ATen ops. In each of them,
`_partition` finds the regions to fuse, and `_rewrite` swaps each for one call of a `Region`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TorchDynamoException
from torch.fx import GraphModule

from detfuse._pickling import claim
from detfuse.errors import ArgumentError

from ._decompositions import decompositions
from ._log import FusionLog, GraphRecord, RegionRecord
from ._resizing import resizes_kept_whole
from ._rewrite import record_failure, rewrite
from ._saving import split_passes

__all__ = ["FusionLog", "GraphRecord", "RegionRecord", "compile_graph"]

claim(__name__, [FusionLog, GraphRecord, RegionRecord])


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The backend that PyTorch finds as "detfuse". Its one option, "log", is a `FusionLog`."""
    if mode is not None:
        raise ArgumentError(f"the detfuse backend has no modes, got mode={mode!r}")
    rest = dict(options or {})
    log = rest.pop("log", None)
    if rest or not isinstance(log, FusionLog | None):
        raise ArgumentError(
            f"the detfuse backend's only option is 'log', a FusionLog; got {options!r}"
        )
    backend = aot_autograd(
        fw_compiler=functools.partial(rewrite, "forward", log),
        bw_compiler=functools.partial(rewrite, "backward", log),
        decompositions=decompositions(),
        partition_fn=split_passes,
    )
    compiled: Callable[..., Any]
    try:
        with resizes_kept_whole(module):
            compiled = backend(module, example_inputs)
    except TorchDynamoException:
        # This is how PyTorch asks itself to capture the frame again, or to skip it.
        raise
    except Exception as error:
        record_failure("forward", log, module, error)
        compiled = module.forward
    return compiled
