"""Which of PyTorch's tensors detfuse can take, and how it takes them."""

from __future__ import annotations

from typing import Any

import torch

from detfuse import _core
from detfuse._arrays.array import Array
from detfuse._arrays.dtypes import DType, dtype_name
from detfuse._arrays.interop import Recorded
from detfuse.errors import ArgumentError, GradientError

from . import _compat

_MAX_RANK = 12
"""kMaxRank of ir/core/tensor.h."""
_DTYPES = {getattr(torch, dtype.value) for dtype in DType}


def tensor_fault(tensor: Any) -> str | None:
    """Why detfuse cannot hold a tensor like this one."""
    if tensor.dtype not in _DTYPES:
        return f"{tensor.dtype} is not supported"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "a tensor is not dense"
    if tensor.device.type not in ("cpu", "cuda") or (tensor.is_cuda and torch.version.hip):
        return f"the device {tensor.device} is not supported"
    return f"a tensor has more than {_MAX_RANK} axes" if tensor.ndim > _MAX_RANK else None


def takes(*tensors: Any) -> bool:
    """Whether detfuse's ops take these, which they do not if one is on MPS or quantized.

    Nor do they under the transforms of `torch.func`, or forward-mode gradients.
    """
    if _compat.has_functorch_transforms() or _compat.has_forward_ad():
        return False
    return all(isinstance(x, torch.Tensor) and tensor_fault(x) is None for x in tensors)


def as_tensor(array: Any) -> Any:
    """Any library's array as a tensor, which shares its memory where it can."""
    if isinstance(array, torch.Tensor):
        return array
    return torch.from_dlpack(Array(_core.Buffer.of(array)))


def is_recorded(tensor: Any) -> bool:
    """Whether PyTorch must see what is done with a tensor or a symbolic number, as an op."""
    if not isinstance(tensor, torch.Tensor):
        return True
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        # Unless the subclass has had its turn, and has passed itself on to the op's kernel.
        return _compat.is_torch_dispatch_enabled()
    return bool(tensor.is_meta or _compat.is_jit_tracing() or _compat.has_recording_mode())


def refuse_transformed(tensor: Any) -> None:
    """Neither DLPack nor a custom op would carry a tangent or a batch axis."""
    if _compat.is_transformed(tensor):
        raise ArgumentError(
            "detfuse does not work under vmap or the other transforms of torch.func: "
            "write the batch axis into the function, and use torch.autograd"
        )
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise GradientError("detfuse has no forward-mode gradients: use reverse mode")


def capsule(tensor: Any) -> tuple[object, int]:
    """A DLPack capsule, and the handle of the CUDA stream that has the data."""
    with _compat.no_torch_function():
        return _dense_capsule(tensor)


def _dense_capsule(tensor: Any) -> tuple[object, int]:
    if is_recorded(tensor):
        raise Recorded(
            "a tensor that PyTorch is tracing has no data: only ops and fused functions can take it"
        )
    refuse_transformed(tensor)
    if tensor.layout != torch.strided or tensor.device.type not in ("cpu", "cuda"):
        raise ArgumentError(
            f"tensors must be dense and on the CPU or CUDA, got {tensor.layout} on {tensor.device}"
        )
    dtype_name(tensor.dtype)
    stream = torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0
    if _compat.is_zero_tensor(tensor):
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    # Unlike __dlpack__, this takes a tensor on a device that is not the current one.
    return torch.to_dlpack(tensor.detach().resolve_neg()), stream
