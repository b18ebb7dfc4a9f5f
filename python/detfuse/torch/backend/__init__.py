"""`torch.compile(f, backend="detfuse")`. See docs/guide/accelerate.md.

AOTAutograd turns a captured graph into forward and backward graphs of ATen ops. In each of them,
`_partition` finds the regions to fuse, and `_rewrite` swaps each for one call of a `Region`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from detfuse._pickling import claim
from detfuse.errors import ArgumentError
from detfuse.torch import _compat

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
    """The backend that PyTorch finds as "detfuse". Its one option, "log", is a `FusionLog`.

    It cuts each graph into regions: connected sets of ATen ops that run as one fused function. If
    detfuse refuses a region's arguments, that region falls back to PyTorch for good, and the logger
    `detfuse.torch.backend` warns once. With `dynamic=True`, one set of kernels serves all sizes.
    PyTorch's min-cut partitioner picks what to save for the backward pass.

    What is fused:
        - Pointwise ops, creation, views, joins, padding, and writes to slices and masks.
        - Reductions, softmax, `cumsum`, sorts and `searchsorted`.
        - Gathers, scatters other than products, `nonzero` and masks.
        - `interpolate`, `grid_sample` and pools. The backward pass of `grid_sample` is repeatable,
          and is safe for points that are not finite.
        - Matrix products in which one factor has a constant size of at most 32 elements.
        - Norms, the ReLU family, SiLU, hardswish, GLU, and the L1, Huber, MSE and NLL losses. Also
          GELU, ELU, softplus, Mish and binary cross-entropy, but for float64 on the CPU.

    What is left to PyTorch:
        - Convolutions, the backward op of max pooling, random ops, custom ops, and the bodies of
          `torch.cond` and its like. They keep their order, so random numbers are those of eager
          mode.
        - Types and devices that detfuse does not have.
        - A lone op, unless it indexes, resamples or pools and detfuse's kernel is the better one.
        - Ops whose own kernels are faster: larger products, and on the CPU, pools of channels-last
          tensors. `cumsum`, `prod` and, on the CPU, the maths functions of float64
          are fused only if they are small beside the rest of their region.

    Differences from eager mode:
        Those of detfuse's ops apply. On CUDA a region with a bounds check waits once, except in a
        CUDA graph. `_unsafe_index` and `_unsafe_index_put` clamp their indices.

        torchvision's tensor-code `_roi_align` compiles to a fast forward pass. With adaptive
        sampling its backward pass still visits all of [K, C, 7, 7, H, W], so train with `patched()`
        instead.
    """
    if mode is not None:
        raise ArgumentError(f"the detfuse backend has no modes, got mode={mode!r}")
    rest = dict(options or {})
    log = rest.pop("log", None)
    if rest or not isinstance(log, FusionLog | None):
        raise ArgumentError(
            f"the detfuse backend's only option is 'log', a FusionLog; got {options!r}"
        )
    backend = _compat.aot_backend(
        fw_compiler=functools.partial(rewrite, "forward", log),
        bw_compiler=functools.partial(rewrite, "backward", log),
        decompositions=decompositions(),
        partition_fn=split_passes,
    )
    compiled: Callable[..., Any]
    try:
        with resizes_kept_whole(module):
            compiled = backend(module, example_inputs)
    except Exception as error:
        if _compat.is_dynamos_error(error):
            raise  # This is how PyTorch asks itself to capture the frame again, or to skip it.
        record_failure("forward", log, module, error)
        compiled = module.forward
    return compiled
