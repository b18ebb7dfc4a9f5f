"""detfuse's own array, for working on CUDA without PyTorch."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detfuse import _core
from detfuse.errors import ArgumentError, DTypeError

from .dtypes import CPU, Device, DType, device_numbered
from .op_table import OPS
from .tensor import Tensor

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_NO_WAIT, _LEGACY_STREAM = -1, 1


class Array(Tensor):
    """An array on the CPU or on CUDA, made by `asarray`. Its methods run at once."""

    __slots__ = ("_buffer",)

    def __init__(self, buffer: _core.Buffer) -> None:
        self._buffer = buffer

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._buffer.shape)

    @property
    def dtype(self) -> DType:
        return DType(self._buffer.dtype)

    @property
    def device(self) -> Device:
        return device_numbered(self._buffer.device)

    def data_ptr(self) -> int:
        """The address of the first element, on the array's device."""
        return self._buffer.address

    def cpu(self) -> Array:
        """The array on the CPU, copied if it is elsewhere."""
        return self.to("cpu")

    def cuda(self, index: int | None = None) -> Array:
        """The array on that GPU, by default the current one, copied if it is elsewhere."""
        return self.to("cuda" if index is None else f"cuda:{index}")

    def numpy(self) -> NDArray[Any]:
        """A view of an array on the CPU. One on CUDA is waited for and copied."""
        if self.dtype is DType.BFLOAT16:
            raise DTypeError("NumPy has no bfloat16: call .float() first")
        return np.asarray(self._buffer.to(CPU))

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self._values().tolist()

    def _values(self) -> NDArray[Any]:
        array = self.float() if self.dtype is DType.BFLOAT16 else self
        return array.numpy()

    def item(self) -> Any:
        if self.numel() != 1:
            raise ArgumentError(f"an array of shape {list(self.shape)} is not one number")
        return self._values().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __repr__(self) -> str:
        text = np.array2string(self._values(), separator=", ", prefix="Array(")
        return f"Array({text}, dtype={self.dtype.value}, device={self.device!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild = functools.partial(OPS.asarray, dtype=self.dtype, device=self.device)
        return rebuild, (self._values(),)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self.is_cuda:
            raise TypeError(f"the array is on {self.device}: call .numpy() to copy it to the host")
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CUDA, self._buffer.device) if self.is_cuda else (_DLPACK_CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """The array API standard's export. `stream` waits for the data; the host does not."""
        buffer = self._buffer
        versioned = max_version is not None and max_version[0] >= 1
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moves and dl_device != (_DLPACK_CPU, 0):
            raise BufferError(f"cannot export from {self.device} to DLPack device {dl_device}")
        # PyTorch aborts on a negative stride, and the old protocol cannot say "read-only".
        unfit = any(stride < 0 for stride in buffer.strides) or (buffer.read_only and not versioned)
        if copy is False and (moves or unfit):
            raise BufferError("the array cannot be exported in that way without a copy")
        if unfit or (copy and not moves):
            buffer = OPS.clone(self)._buffer
        if moves:
            buffer = buffer.to(CPU)
        is_copy = bool(copy or moves or unfit)
        return buffer.capsule(self._consumer(stream), versioned, is_copy)

    def _consumer(self, stream: int | None) -> int | None:
        """The driver's handle for DLPack's `stream`; None if nothing is to wait."""
        if not self.is_cuda or stream == _NO_WAIT:
            return None
        if stream is None or stream == _LEGACY_STREAM:
            return 0
        if stream <= 0:
            raise BufferError(f"{stream} is not a DLPack stream: the default stream is 1")
        return stream
