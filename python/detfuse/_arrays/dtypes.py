"""Element types and devices, and the ways in which callers may spell them."""

from __future__ import annotations

import enum
import re
import sys
from typing import Any, TypeAlias

import numpy as np

from detfuse import _core
from detfuse.errors import ArgumentError, DTypeError

Operand: TypeAlias = Any
"""A traced tensor, a number or any library's array, in code that is not public."""

DTypeLike: TypeAlias = Any
"""A DType, its name, or NumPy's or PyTorch's type."""

DeviceLike: TypeAlias = Any
"""`"cpu"`, `"cuda"` (the current GPU), `"cuda:1"` or a `torch.device`."""

CPU = -1
"""The CPU's number in `_core`. CUDA devices go by their ordinals."""


class DType(enum.Enum):
    """An element type. It compares equal to NumPy's and PyTorch's type of the same name."""

    BOOL = "bool"
    UINT8 = "uint8"
    INT8 = "int8"
    UINT16 = "uint16"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @property
    def is_floating_point(self) -> bool:
        return "float" in self.value

    def __eq__(self, other: object) -> bool:
        return self.value == _name_of(other)

    def __hash__(self) -> int:
        # So a set of NumPy's types finds it too.
        return hash(self.value if self is DType.BFLOAT16 else np.dtype(self.value))

    def __repr__(self) -> str:
        return f"detfuse.{self.value}"

    __str__ = __repr__


def _name_of(dtype: DTypeLike) -> str:
    if isinstance(dtype, DType):
        return dtype.value
    if isinstance(dtype, np.dtype | type):
        return np.dtype(dtype).name
    return str(dtype).removeprefix("torch.")


def dtype_name(dtype: DTypeLike) -> str | None:
    """The name by which `_core` knows the type; None for None."""
    if dtype is None:
        return None
    name = _name_of(dtype)
    names = [member.value for member in DType]
    if name not in names:
        raise DTypeError(f"{name} is not supported: use one of {', '.join(names)}")
    return name


class Device(str):
    """A device's name, "cpu" or "cuda:N". It compares equal to the `torch.device` of that name."""

    __slots__ = ()

    @property
    def type(self) -> str:
        return self.partition(":")[0]

    def __eq__(self, other: object) -> bool:
        alike = is_device(other) and str(other).startswith(self.type)
        return alike and device_number(self) == device_number(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def is_device(value: object) -> bool:
    return re.fullmatch(r"cpu(:0)?|cuda(:[0-9]{1,4})?", str(value)) is not None


def device_number(device: DeviceLike) -> int:
    if not is_device(device):
        raise ArgumentError(f"a device is 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    kind, _, index = str(device).partition(":")
    if kind == "cpu":
        return CPU
    return int(index) if index else current_gpu()


def current_gpu() -> int:
    """What "cuda" means on this thread. Finding out does not initialise CUDA."""
    cuda = sys.modules.get("torch.cuda")
    # PyTorch tells the driver of its choice only once that device has a context.
    if cuda is not None and cuda.is_initialized():
        return int(cuda.current_device())
    return _core.current_cuda_device()


def device_numbered(number: int) -> Device:
    return Device("cpu" if number == CPU else f"cuda:{number}")
