"""Gives a library call's tensors the layouts that they have in eager mode, where that matters.

A fused part's results are row-major. But PyTorch fills a tensor with random numbers in the order of
its memory, and its results' strides follow those of its operands.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import torch

from detfuse import _core
from detfuse._arrays.layouts import arrangement_of
from detfuse._tracing.aliasing import Cell
from detfuse._tracing.proxies import Traced
from detfuse._tracing.strides import Arrangement, Asked, Input, arrangement
from detfuse._tracing.tracer import Tracer
from detfuse.errors import ShapeError

from .shape_inference import apart, drawing_nothing, example_of
from .tree import leaves

_DRAWS_BY_LAYOUT = re.compile(
    r"rand\w*_like|(alpha_|native_)?dropout_?|poisson|multinomial|rrelu_?|(bernoulli|normal)_?"
    r"|(uniform|random|exponential|geometric|cauchy|log_normal)_"
)
_ROW_MAJOR_RESULTS = ("bmm", "linear", "matmul", "mm", "__matmul__", "__rmatmul__")
"""Whatever their operands' layouts, which so need not be known."""
_SIZE_FROM_DATA = 12


class EagerLayouts:
    """What the trace has come to rely on, for one library call."""

    def __init__(self, op: str) -> None:
        self._op = op
        self._operands: dict[int, Arrangement] = {}
        """By slot. An input of the whole function is not here, since PyTorch gets it as it is."""
        self._ranks: dict[int, int] = {}
        self._orders: dict[int, Sequence[int]] = {}
        """By position among the results, as are the ranks."""

    def arrange(self, inputs: list[Any]) -> None:
        for slot, wanted in self._operands.items():
            if wanted == (sorted(wanted.order), False):
                inputs[slot] = inputs[slot].contiguous()
            else:
                inputs[slot] = _empty(inputs[slot], wanted).copy_(inputs[slot])

    def check(self, results: Sequence[Any]) -> None:
        if any(results[position].ndim != rank for position, rank in self._ranks.items()):
            raise ShapeError(f"{self._op}: the rank of its result depends on data")
        for position, order in self._orders.items():
            if not results[position].permute(order).is_contiguous():
                raise ShapeError(f"{self._op}: the layout of its result depends on data")

    def learn(
        self, active: Tracer, call: Any, operands: list[Any], results: dict[int, Any], device: Any
    ) -> None:
        """For a call that has just been traced. `results` are its new tensors, by position."""
        cells = {
            slot: x._cell
            for slot, x in enumerate(operands)
            if isinstance(x, Traced) and x._value.is_tensor
        }
        # A saved graph knows no input's strides.
        if _DRAWS_BY_LAYOUT.fullmatch(self._op) and active.varying is not None:
            for slot, cell in cells.items():
                self._keep(active, slot, cell)
        values = [x._value for x in operands]
        for position, result in results.items():
            self._ranks[position] = result.ndim
            find = functools.partial(self._find_order, call, values, cells, device, position)
            if self._op in _ROW_MAJOR_RESULTS or (result.ndim < 2 and not result._cell.view):
                result._cell.made_by = Asked(lambda _, rank=result.ndim: range(rank))  # type: ignore[misc]
            else:
                result._cell.made_by = Asked(find, list(cells.values()))

    def _keep(self, active: Tracer, slot: int, cell: Cell) -> None:
        if isinstance(cell.made_by, Input):
            return
        if (found := arrangement(active, cell)) is None:
            active.refuse(
                f"{self._op} draws numbers in the order of memory, but the strides that this "
                "tensor would have in eager mode are unknown. Call contiguous() on it first"
            )
        self._operands[slot] = found

    def _find_order(
        self,
        call: Any,
        values: list[_core.Value],
        cells: dict[int, Cell],
        device: Any,
        position: int,
        arrangements: list[Arrangement],
    ) -> Sequence[int] | None:
        """Runs the call on zeros, since fake tensors' strides are not always the real ones'."""
        inputs = [example_of(value, _SIZE_FROM_DATA) for value in values]
        with apart(), drawing_nothing(call, device):
            for (slot, cell), wanted in zip(cells.items(), arrangements, strict=True):
                zeros = torch.zeros(inputs[slot][0], dtype=inputs[slot][1], device=device)
                if isinstance(cell.made_by, Input):
                    strides = [abs(x) for x in _core.Buffer.of(cell.made_by.array).strides]
                    inputs[slot] = zeros.new_empty_strided(zeros.shape, strides).zero_()
                else:
                    inputs[slot], self._operands[slot] = _empty(zeros, wanted).zero_(), wanted
            try:
                order, _, gaps = arrangement_of(leaves(call.try_out(inputs, device))[position])
            except Exception:  # It may not take zeros.
                return None
        if gaps is not None:
            return None
        self._orders[position] = order
        return order


def _empty(like: Any, wanted: Arrangement) -> Any:
    order = list(wanted.order)
    spread = like.new_empty([*(like.shape[axis] for axis in order), 1 + wanted.has_gaps])
    return spread.select(-1, 0).permute([order.index(axis) for axis in range(len(order))])
