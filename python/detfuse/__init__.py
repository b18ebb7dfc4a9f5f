"""A JIT kernel-fusion compiler for object-detection ops, on CUDA and the CPU.

Each folder imports only from those listed before it, and its `__init__` says what it holds:

    _arrays     element types, devices, `Tensor` and `Array`, and other libraries' arrays
    _guards     finds what a Python function reads and changes outside itself
    _tracing    runs a function on proxies, which build a graph
    _calls      `fuse`: makes traces, keeps them and runs them
    _ops        the signature of each op
    torch       all that needs PyTorch. The others reach it through `_torch_support`
"""

import importlib as _importlib
import types as _module_types
import typing as _typing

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

from . import _pickling, _torch_support, _workers
from ._api import *
from ._core import __version__ as __version__


def _load_torch_support() -> _torch_support.TorchSupport:
    from .torch._support import SUPPORT

    return SUPPORT


_pickling.name_classes_and_functions()
_torch_support.set_loader(_load_torch_support)
_workers.print_failures_at_exit()

if _typing.TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> _module_types.ModuleType:
        if name != "torch":
            raise AttributeError(f"module 'detfuse' has no attribute {name!r}")
        return _importlib.import_module("detfuse.torch")
