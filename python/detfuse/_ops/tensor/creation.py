"""Tensors made from numbers, sizes and other libraries' arrays.

Without a `dtype`, integers give int64 and reals float32. Called directly, these return a NumPy
array, or an `Array` if `device` is CUDA.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from detfuse import _core
from detfuse._arrays.array import Array
from detfuse._arrays.dtypes import DeviceLike, DType, DTypeLike, Operand, device_number, dtype_name
from detfuse._arrays.interop import KINDS, is_array, needs_gradient, refuse_object
from detfuse._arrays.signatures import ArrayLike, ArrayT
from detfuse._arrays.tensor import Proxy, sizes_of
from detfuse._calls.fused import op, uncached_op
from detfuse._tracing.proxies import as_proxy
from detfuse._tracing.tracer import ACTIVE, apply, tracer
from detfuse.errors import ArgumentError, ShapeError

from .elementwise import to

__all__ = [
    "arange", "asarray", "full", "full_like", "linspace", "ones", "ones_like", "tensor", "zeros",
    "zeros_like",
]  # fmt: skip


def _create(name: str, device: DeviceLike, *arguments: Any) -> Operand:
    tracer().place(device)
    return apply(name, tracer().graph, *arguments)


def _or_float32(dtype: DTypeLike) -> DTypeLike:
    return DType.FLOAT32 if dtype is None else dtype


@op
def full(
    size: Sequence[int],
    fill_value: ArrayLike,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
) -> Any:
    """`torch.full`: [*size], with `fill_value` everywhere."""
    return _create("full", device, size, fill_value, dtype_name(dtype))


def zeros(*size: Any, dtype: DTypeLike = None, device: DeviceLike = None) -> Any:
    """`torch.zeros`: [*size]."""
    return full(sizes_of(size), 0, dtype=_or_float32(dtype), device=device)


def ones(*size: Any, dtype: DTypeLike = None, device: DeviceLike = None) -> Any:
    """`torch.ones`: [*size]."""
    return full(sizes_of(size), 1, dtype=_or_float32(dtype), device=device)


@op
def full_like(input: ArrayT, fill_value: ArrayLike, *, dtype: DTypeLike = None) -> ArrayT:
    """`torch.full_like`: `fill_value`, in the shape [...] of `input`."""
    return apply("full_like", input, fill_value, dtype_name(dtype))


def zeros_like(input: ArrayT, *, dtype: DTypeLike = None) -> ArrayT:
    """`torch.zeros_like`: zeros in the shape [...] of `input`."""
    return full_like(input, 0, dtype=dtype)


def ones_like(input: ArrayT, *, dtype: DTypeLike = None) -> ArrayT:
    """`torch.ones_like`: ones in the shape [...] of `input`."""
    return full_like(input, 1, dtype=dtype)


@op
def arange(
    start: float,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
) -> Any:
    """`torch.arange`: [ceil((end - start) / step)] values. One argument is the end.

    Differences from PyTorch:
        An `arange` whose end is before its start is empty, and not an error.
    """
    if end is None:
        start, end = 0, start
    return _create("arange", device, start, end, step, dtype_name(dtype))


@op
def linspace(
    start: float, end: float, steps: int, *, dtype: DTypeLike = None, device: DeviceLike = None
) -> Any:
    """`torch.linspace`: [steps] values from `start` to `end`, both included."""
    return _create("linspace", device, start, end, steps, dtype_name(_or_float32(dtype)))


@uncached_op
def tensor(data: Any, *, dtype: DTypeLike = None, device: DeviceLike = None) -> Any:
    """A small table, from nested lists of numbers, sizes or 0-d tensors: N lists of M give [N, M].

    Its values become code, so there may be 1,024 at most. `asarray` has no such limit.
    """
    shape, items = [], [data]
    while items and isinstance(items[0], list | tuple):
        shape.append(len(items[0]))
        if any(not isinstance(row, list | tuple) or len(row) != shape[-1] for row in items):
            raise ShapeError(f"tensor: the lists at depth {len(shape)} differ in length")
        items = [item for row in items for item in row]
    return _create("tensor", device, items, shape, dtype_name(dtype))


def asarray(obj: Any, *, dtype: DTypeLike = None, device: DeviceLike = None) -> Any:
    """`obj` [...] as an `Array`, which shares its memory unless `dtype` or `device` changes it.

    `obj` is any DLPack array, a number, or nested lists of numbers. Inside a fused function the
    result is a traced tensor.
    """
    if not isinstance(obj, Proxy) and not is_array(KINDS[type(obj)]):
        if KINDS[type(obj)] is _core.Kind.OBJECT:
            refuse_object(obj)
        has_type, obj = isinstance(obj, np.generic) or dtype is not None, np.asarray(obj)
        if not has_type and obj.dtype == np.float64:
            obj = obj.astype(np.float32)
    if ACTIVE.get() is None:
        if needs_gradient(obj):
            raise ArgumentError(
                "asarray: the tensor requires grad, which an Array cannot carry: pass the tensor "
                "itself to detfuse's functions, or pass tensor.detach()"
            )
        buffer = _core.Buffer.of(obj)
        result = Array(buffer if device is None else buffer.to(device_number(device)))
        return result if dtype is None or result.dtype == dtype else to(result, dtype)
    tracer().place(device)
    return as_proxy(obj) if dtype is None else to(obj, dtype)
