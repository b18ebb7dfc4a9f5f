"""What each type of argument is, and the unusual ways in for other libraries' arrays.

python/bindings/interop.cpp handles the usual ways itself, and calls the functions here by name.
Each `*_capsule` returns a DLPack capsule, and the handle of the CUDA stream that has the data.
"""

from __future__ import annotations

import enum
import sys
import types
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from detfuse import _core
from detfuse._core import Kind
from detfuse._torch_support import torch_support
from detfuse.errors import ArgumentError, DTypeError

from .array import Array
from .containers import attributes_of as attributes_of
from .dtypes import DType, dtype_name
from .tensor import Proxy

_DLPACK_VERSION = (1, 0)
_DLPACK_CUDA_DEVICES = (2, 13)  # Device memory and managed memory.
_DLPACK_LEGACY_STREAM = 1

# CuPy destroys a stream with its last reference, but a padded call's check reads its stream later.
# So the latest are kept.
_MAX_CUPY_STREAMS = 1024
_cupy_streams: dict[int, object] = {}

# A trace is keyed on the value of these, so none may change once it is made.
_STATIC_TYPES = (
    type(None), type(...), bool, np.bool_, str, bytes, range, enum.Enum, np.dtype, type,
    types.FunctionType, types.BuiltinFunctionType,
)  # fmt: skip


class Recorded(ArgumentError):
    """A tensor is one that PyTorch is tracing, so only a custom op may take it."""


def _classify(cls: type) -> Kind:
    if issubclass(cls, Proxy):
        raise ArgumentError("a traced value was used outside the fused function that made it")
    torch = sys.modules.get("torch")
    if torch is not None and issubclass(cls, torch.Tensor | torch.SymInt | torch.SymFloat):
        return Kind.TORCH
    paddle = sys.modules.get("paddle")
    if paddle is not None and issubclass(cls, paddle.Tensor):
        return Kind.PADDLE
    cupy = sys.modules.get("cupy")
    if cupy is not None and issubclass(cls, cupy.ndarray):
        return Kind.CUPY
    jax = sys.modules.get("jax")
    if jax is not None and issubclass(cls, jax.core.Tracer):
        raise ArgumentError(
            "an array that JAX is tracing, as under jit, grad or vmap, has no data: call detfuse "
            "outside the transformed function, or through jax.pure_callback"
        )
    if jax is not None and issubclass(cls, jax.Array):
        return Kind.JAX
    if issubclass(cls, _STATIC_TYPES) or (torch is not None and cls in (torch.dtype, torch.device)):
        return Kind.STATIC
    if issubclass(cls, np.ndarray) and cls is not np.ndarray and hasattr(cls, "mask"):
        raise TypeError("a masked array would lose its mask: pass array.filled(value)")
    for base, kind in (
        (np.ndarray, Kind.NUMPY),
        (Array, Kind.OWN),
        (int | np.integer, Kind.INT),
        (float | np.floating, Kind.FLOAT),
        (list, Kind.LIST),
        (tuple, Kind.SEQUENCE),
        (slice, Kind.SLICE),
        (dict, Kind.DICT),
    ):
        if issubclass(cls, base):
            return kind
    return Kind.FOREIGN if hasattr(cls, "__dlpack__") else Kind.OBJECT


def refuse_object(item: object) -> NoReturn:
    raise TypeError(
        f"detfuse takes arrays, numbers, strings, and lists, tuples and dicts of them; "
        f"got {type(item).__qualname__}"
    )


class _Kinds(dict[type, Kind]):
    def __missing__(self, cls: type) -> Kind:
        kind = self[cls] = _classify(cls)
        return kind


KINDS = _Kinds()


def is_array(kind: Kind) -> bool:
    return kind >= Kind.NUMPY


def numpy_capsule(array: NDArray[Any]) -> tuple[object, int]:
    """Copies what DLPack cannot share: swapped bytes, misaligned data, a field of a record.

    Before NumPy 2.1 every array comes here, and a read-only one is copied too.
    """
    if dtype_name(array.dtype) == "bfloat16":
        raise DTypeError(
            "NumPy cannot share bfloat16: pass a JAX or PyTorch array, or cast to float32"
        )
    native = array.dtype.newbyteorder("=")
    if any(stride % array.itemsize for stride in array.strides):
        array = array.copy()
    return np.require(array, native, ["ALIGNED", "WRITEABLE"]).__dlpack__(), 0


def needs_gradient(array: Any) -> bool:
    is_tensor = KINDS[type(array)] is Kind.TORCH
    return bool(is_tensor and array.requires_grad and sys.modules["torch"].is_grad_enabled())


def torch_capsule(tensor: Any) -> tuple[object, int]:
    return torch_support().capsule(tensor)


def jax_array(array: Array) -> Any:
    """With x64 off, JAX narrows 64-bit types, and would drop an integer's high bits unasked."""
    jax = sys.modules["jax"]
    if array.dtype is DType.INT64 and not jax.config.jax_enable_x64:
        values, int32 = array.numpy(), np.iinfo(np.int32)
        for extreme in (values.min(initial=0), values.max(initial=0)):
            if not int32.min <= extreme <= int32.max:
                raise DTypeError(
                    f"a result holds {extreme}, which does not fit JAX's int32: "
                    "call jax.config.update('jax_enable_x64', True)"
                )
    return jax.dlpack.from_dlpack(array)


def paddle_tensor(array: Array) -> Any:
    return sys.modules["paddle"].from_dlpack(array)


def cupy_array(array: Array) -> Any:
    return sys.modules["cupy"].from_dlpack(array)


def cupy_capsule(array: Any) -> tuple[object, int]:
    with array.device:
        stream = sys.modules["cupy"].cuda.get_current_stream()
        handle = 0 if stream.ptr == _DLPACK_LEGACY_STREAM else stream.ptr
        capsule = _capsule(array, stream=handle or _DLPACK_LEGACY_STREAM)
    _cupy_streams.pop(handle, None)
    _cupy_streams[handle] = stream
    if len(_cupy_streams) > _MAX_CUPY_STREAMS:
        _cupy_streams.pop(list(_cupy_streams)[0], None)  # noqa: RUF015  Other threads may add some.
    return capsule, handle


def foreign_capsule(array: Any) -> tuple[object, int]:
    """Asks the producer to make the legacy default stream wait."""
    kind, device = array.__dlpack_device__()
    if kind not in _DLPACK_CUDA_DEVICES:
        return _capsule(array), 0
    try:
        return _capsule(array, stream=_DLPACK_LEGACY_STREAM), 0
    except (TypeError, ValueError, RuntimeError, BufferError):
        # It may take no stream, as TensorFlow does. Any other fault is raised again here.
        capsule = _capsule(array)
    # Nothing says which stream makes the data.
    _core.synchronize_device(device)
    return capsule, 0


def _capsule(array: Any, **options: int) -> object:
    try:
        return array.__dlpack__(max_version=_DLPACK_VERSION, **options)
    except TypeError:  # The producer predates DLPack 1.0.
        return array.__dlpack__(**options)


_core.set_interop(sys.modules[__name__])
