"""The ops that PyTorch's own decompositions break into ones that have a lowering."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from detfuse.torch import _compat
from detfuse.torch._compat import tree_leaves
from detfuse.torch._tensors import tensor_fault

_EVERYWHERE = """
    _batch_norm_no_update _batch_norm_with_update_functional _fused_rms_norm
    _fused_rms_norm_backward _log_softmax_backward_data _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _prelu_kernel
    _prelu_kernel_backward _softmax_backward_data _unsafe_masked_index
    _unsafe_masked_index_put_accumulate _weight_norm_interface addcdiv addcmul aminmax
    batch_norm_backward count_nonzero cudnn_batch_norm cudnn_batch_norm_backward deg2rad detach
    embedding_dense_backward frac glu glu_backward hardsigmoid hardsigmoid_backward hardswish
    hardswish_backward hardtanh hardtanh_backward huber_loss huber_loss_backward index_copy
    index_fill isneginf isposinf leaky_relu leaky_relu_backward lerp linalg_cross linalg_vector_norm
    logit logit_backward logsumexp mse_loss mse_loss_backward nan_to_num native_batch_norm
    native_batch_norm_backward native_dropout_backward native_group_norm native_group_norm_backward
    native_layer_norm native_layer_norm_backward new_empty new_full new_ones new_zeros
    nll_loss2d_backward nll_loss2d_forward nll_loss_backward nll_loss_forward pixel_shuffle
    pixel_unshuffle rad2deg roll select_backward sigmoid_backward silu silu_backward slice_backward
    smooth_l1_loss smooth_l1_loss_backward tanh_backward threshold threshold_backward tril triu
    xlogy
""".split()  # noqa: SIM905

# In float64, these need a function that our CPU kernels take from the C library, one at a time.
_WITH_MATHS = """
    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits elu
    elu_backward gelu gelu_backward log_sigmoid_backward log_sigmoid_forward mish mish_backward
    softplus softplus_backward
""".split()  # noqa: SIM905


def _if_fusable(decompose: Callable[..., Any], has_maths: bool) -> Callable[..., Any]:
    """An op whose parts PyTorch would have to run stays whole."""

    def decompose_or_keep(*args: Any, **kwargs: Any) -> Any:
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        is_slow = has_maths and any(x.dtype == torch.float64 and not x.is_cuda for x in tensors)
        if is_slow or any(map(tensor_fault, tensors)):
            return NotImplemented
        return decompose(*args, **kwargs)

    return decompose_or_keep


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """AOTAutograd's table, by overload."""
    return {
        op: _if_fusable(decompose, has_maths)
        for names, has_maths in ((_EVERYWHERE, False), (_WITH_MATHS, True))
        for op, decompose in _compat.decompositions_of(names).items()
    }
