"""A JIT kernel-fusion compiler for object-detection ops, on CUDA and the CPU."""

import importlib as _importlib
import types as _module_types
import typing as _typing_module

try:
    from . import _core as _core
except ImportError as _error:
    # The wheel leaves it out, since a second copy beside PyTorch's makes both many times slower.
    if "libgomp.so.1: cannot open" not in str(_error):
        raise
    raise ImportError(
        "detfuse needs GCC's OpenMP library, libgomp.so.1. To get it:\n"
        "  sudo apt-get install libgomp1    # or: dnf install libgomp; conda install libgomp"
    ) from _error

from . import cuda as cuda
from . import ops as ops
from ._activations import *
from ._array import Array as Array
from ._core import Kernel as Kernel
from ._core import Plan as Plan
from ._core import __version__ as __version__
from ._creation import *
from ._elementwise import *
from ._fuse import *
from ._gradient import *
from ._indexing import *
from ._interop import register_torch_ops as _register_torch_ops
from ._losses import *
from ._maths import *
from ._normalization import *
from ._pooling import *
from ._primitives import *
from ._products import *
from ._rearranging import *
from ._reductions import *
from ._resample import *
from ._scatter import *
from ._sorting import *
from ._statistics import *
from ._stats import *
from ._tensor import Tensor as Tensor
from ._types import DType as DType
from ._views import *
from ._when_imported import when_imported as _when_imported
from .errors import *

bool = DType.BOOL
uint8 = DType.UINT8
int8 = DType.INT8
uint16 = DType.UINT16
int16 = short = DType.INT16
int32 = DType.INT32
int64 = long = DType.INT64
float16 = half = DType.FLOAT16
bfloat16 = DType.BFLOAT16
float32 = DType.FLOAT32
float64 = double = DType.FLOAT64


# A saved graph names our ops, so PyTorch must know them whichever package is imported first.
_when_imported("torch", _register_torch_ops)


if _typing_module.TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> _module_types.ModuleType:
        if name == "torch":
            return _importlib.import_module("detfuse.torch")
        raise AttributeError(f"module 'detfuse' has no attribute {name!r}")
