"""What needs PyTorch. Importing this package imports it; `import detfuse` does not.

Each line imports only from those before it:

    _compat                     PyTorch's private names, and all that differs between its versions
    _tensors, _memory, _waits   which tensors detfuse takes, their memory, and which ops wait
    _autograd                   a fused call as a node of the autograd graph
    _tracing                    traces PyTorch code inside a fused function
    _custom_ops                 `torch.ops.detfuse`, by which PyTorch's tracers record a fused call
    _onnx                       how `torch.onnx.export` writes those ops
    _models                     fused methods for the modules of detection libraries
    backend                     `torch.compile(backend="detfuse")`
    _accelerate, _patched       the public functions
    _support                    what the rest of detfuse calls
"""

# First, since this loads `_support`, which imports modules of this package.
import torch as _torch  # noqa: F401

from detfuse._pickling import claim as _claim

from ._accelerate import accelerate as accelerate
from ._accelerate import restore as restore
from ._patched import patched as patched
from ._report import Report as Report

_claim(__name__, [accelerate, patched, Report, restore])
