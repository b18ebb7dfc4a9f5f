"""Where a sample may differ from eager mode, and which ops have no samples."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class Difference(NamedTuple):
    ops: str
    """A pattern for the names of `OpInfo`s."""
    kind: str
    message: str
    """A pattern that is found in the fault's message."""
    documented: str
    """Words of the manual, or of the docstring of an op."""
    applies: Callable[[Any], Any] = lambda case: True


def _may_swap(case):
    x = case.sample.input
    has_ties = len(x.unique()) < x.numel()
    return has_ties and not case.sample.kwargs.get("stable") and not _is_written_through(case)


def _is_empty(case):
    return case.sample.input.numel() == 0


def _is_written_through(case):
    return case.form == "written through"


DIFFERENCES = [
    Difference("arange", "accepts", "step sign", "`arange` whose end is before its start"),
    Difference("reshape|view", "accepts", "ambiguous", "`reshape(x, (K, -1))`", _is_empty),
    Difference("masked_fill", "accepts", "0-dimensional value", "The value in `masked_fill`"),
    Difference(".*(pool.d|group_norm)", "accepts", "Expected", "with no channels", _is_empty),
    Difference("round", "accepts", "not implemented for", "PyTorch has no kernel for"),
    Difference("topk|sort|argsort", "results", "^the last", "Equal elements in `topk`", _may_swap),
    Difference(
        ".*interpolate.bi(linear|cubic)",
        "results",
        "",
        "`interpolate` of uint8",
        lambda case: case.sample.input.dtype == torch.uint8,
    ),
    Difference(".*empty.*", "results", "", "`empty`"),
    Difference(".*batch_norm", "raises", "running statistics", "`batch_norm` in training"),
    Difference(".*embedding", "raises", "writes to its argument", "A write to an argument"),
    Difference(
        "broadcast_(to|tensors)|expand(_as)?",
        "raises",
        "expanded tensor cannot be written",
        "A write through an expanded tensor",
        _is_written_through,
    ),
    Difference(
        "meshgrid.*|einsum|narrow|to|float",
        "raises",
        "may or may not share memory",
        "Reading another tensor that it may have changed raises",
        _is_written_through,
    ),
]


def is_deliberate(name, case, fault):
    return any(
        re.fullmatch(x.ops, name)
        and x.kind == fault.kind
        and re.search(x.message, fault.message)
        and x.applies(case)
        for x in DIFFERENCES
    )


def tolerance_of(name, case):
    """None where PyTorch's own for the type holds."""
    if name.endswith("grid_sample") and case.sample.kwargs.get("mode") == "bicubic":
        return 5e-5  # The grid's gradient sums 16 terms a channel, of up to 10, that cancel.
    if name.startswith("linspace") and case.sample.kwargs.get("dtype") == torch.float16:
        return 2e-3  # Eager mode rounds the ends to float16 first.
    return None


NEVER_FUSED = {
    "nn.functional.interpolate.inter-area": "interpolate has no such mode",
    "norm.nuc": "it needs singular values",
    "scatter_reduce.prod": "scatter_reduce has no product",
}

WITHOUT_SAMPLES = {
    **dict.fromkeys(["fold", "grad", "load"], "PyTorch's function of this name is another"),
    "cuda": "it needs a GPU",
    **dict.fromkeys(["index", "shape"], "it is __getitem__, or an attribute"),
}
"""Names that detfuse and PyTorch share, but no `OpInfo` has. See also `test_op_info.UNLISTED`."""
