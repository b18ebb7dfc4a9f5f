"""Provides the functions that `detfuse._torch_support` declares, and registers the custom ops."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from detfuse._calls.fused import Fused
from detfuse._torch_support import TorchSupport

from . import _autograd, _compat, _memory, _tensors
from ._custom_ops.invocation import call_as_op
from ._tracing import dispatch, interception, library_call, proxies, recipes


def _call_in_dynamo(fused: Fused, /, *args: Any, **kwargs: Any) -> Any:
    from ._custom_ops.dynamo import call_function  # It imports Dynamo, which takes seconds.

    return call_function(fused, *args, **kwargs)


def _bind_in_dynamo(fused: Fused, instance: Any) -> Any:
    from ._custom_ops.dynamo import call_method

    return functools.partial(call_method, fused, instance)


def _onnx_translations() -> dict[Any, Callable[..., Any]]:
    from ._onnx.nodes import translations  # It imports onnxscript, which is optional.

    return translations()


_compat.add_onnx_translations(_onnx_translations)
SUPPORT = TorchSupport(
    names=_compat.NAMES,
    capsule=_tensors.capsule,
    out_of_memory_error=_memory.OutOfMemoryError,
    proxy_types=proxies.TORCH,
    size=proxies.Size,
    dispatch=dispatch.dispatch,
    intercepting=interception.intercepting,
    borrowed_elements=recipes.as_borrowed,
    link_to_autograd=_autograd.link,
    exchange=library_call.Exchange,
    call_as_op=call_as_op,
    call_in_dynamo=_call_in_dynamo,
    bind_in_dynamo=_bind_in_dynamo,
)
