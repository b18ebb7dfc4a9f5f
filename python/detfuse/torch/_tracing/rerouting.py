"""Reroutes plain calls of torchvision's ops, and of detectron2's on rotated boxes.

Other modules hold these functions under names of their own, and objects hold them as attributes.
So no name is bound anew: each function is given other code for a while.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import re
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from detfuse import ops
from detfuse._arrays.tensor import Proxy
from detfuse._calls.fused import Fused
from detfuse._core import call_as_guest
from detfuse._tracing.tracer import ACTIVE
from detfuse.torch import _compat
from detfuse.torch._tensors import takes

Route: TypeAlias = Callable[..., Any]
"""It has the signature of a library's function, and returns None to leave a call to that."""


def _real(number: Any) -> Any:
    return (
        number if isinstance(number, Proxy) and isinstance(number, int | float) else float(number)
    )


def _with_twin(op: Any) -> tuple[Fused, Fused]:
    """An op, and the same with its checks deferred: torchvision's does not wait for the GPU."""
    return op, Fused(op._function, checks="deferred")


_ROI_ALIGN = _with_twin(ops.roi_align)


def _pooled(
    twins: tuple[Callable[..., Tensor], Callable[..., Tensor]],
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *args: Any,
    **kwargs: Any,
) -> Tensor | None:
    from torchvision.ops._utils import convert_boxes_to_roi_format

    if isinstance(boxes, list | tuple):
        if not takes(input, *boxes):
            return None
        # torchvision takes a list that is shorter than the batch, too.
        whole = len(boxes) == input.shape[0]
        boxes = list(boxes) if whole else convert_boxes_to_roi_format(boxes)
    elif not takes(input, boxes):
        return None
    plain, deferring = twins
    # A graph that is saved will run outside the block, and keeps the op under its own name.
    is_saved = torch.jit.is_tracing() or _compat.is_exporting()
    args = input, boxes, output_size, _real(spatial_scale), *args
    if is_saved or not (isinstance(input, Tensor) and input.is_cuda):
        return plain(*args, **kwargs)
    if torch.compiler.is_compiling():
        return deferring(*args, **kwargs)
    # On autograd's thread or `DataParallel`'s, too, the end of the block is to raise a failure.
    return call_as_guest(functools.partial(deferring, *args, **kwargs))


def _roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor | None:
    options = spatial_scale, sampling_ratio, bool(aligned)
    return _pooled(_ROI_ALIGN, input, boxes, output_size, *options)


def _nms(
    op: Callable[..., Tensor], boxes: Tensor, scores: Tensor, iou_threshold: float
) -> Tensor | None:
    return op(boxes, scores, _real(iou_threshold)) if takes(boxes, scores) else None


def _batched_nms(
    op: Callable[..., Tensor], boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float
) -> Tensor | None:
    if not takes(boxes, scores, idxs) or boxes.ndim != 2:
        return None
    return op(boxes, scores, idxs.to(boxes.device), _real(iou_threshold))


def _iou(
    op: Callable[..., Tensor], boxes1: Tensor, boxes2: Tensor, *args: Any, **kwargs: Any
) -> Tensor | None:
    if not takes(boxes1, boxes2) or not boxes1.shape[-1:] == boxes2.shape[-1:] == (4,):
        return None
    return op(boxes1, boxes2, *args, **kwargs)


def _box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor | None:
    if not takes(boxes1, boxes2) or not boxes1.shape[1:] == boxes2.shape[1:] == (5,):
        return None
    return ops.box_iou_rotated(boxes1, boxes2).float()


def _table(
    op: Callable[..., Tensor], boxes1: Tensor, boxes2: Tensor, *args: Any, **kwargs: Any
) -> Tensor | None:
    is_table = takes(boxes1, boxes2) and min(boxes1.ndim, boxes2.ndim) > 1
    return _iou(op, boxes1, boxes2, *args, **kwargs) if is_table else None


def _box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor | None:
    if fmt == "cxcywhr":
        return _box_iou_rotated(boxes1, boxes2)
    return _table(ops.box_iou, boxes1, boxes2, fmt) if fmt in ("xyxy", "xywh", "cxcywh") else None


ROUTES: dict[str, Route] = {
    "torchvision.ops.roi_align": _roi_align,
    "torchvision.ops.roi_pool": functools.partial(_pooled, _with_twin(ops.roi_pool)),
    "torchvision.ops.ps_roi_align": functools.partial(_pooled, _with_twin(ops.ps_roi_align)),
    "torchvision.ops.nms": functools.partial(_nms, ops.nms),
    "torchvision.ops.batched_nms": functools.partial(_batched_nms, ops.batched_nms),
    "torchvision.ops.box_iou": _box_iou,
    **{
        f"torchvision.ops.{name}": functools.partial(adapter, getattr(ops, name))
        for kind in ("generalized", "distance", "complete")
        for name, adapter in ((f"{kind}_box_iou", _table), (f"{kind}_box_iou_loss", _iou))
    },
    "detectron2.layers.nms_rotated": functools.partial(_nms, ops.nms_rotated),
    "detectron2.layers.batched_nms_rotated": functools.partial(
        _batched_nms, ops.batched_nms_rotated
    ),
    "detectron2.layers.rotated_boxes.pairwise_iou_rotated": _box_iou_rotated,
}
"""What runs in place of each function, by its path."""


def _rerouted(*args: Any, _fused: Any, _original: Any, **kwargs: Any) -> Any:
    # This code runs among the library's globals, so it may use none.
    result = _fused(*args, **kwargs)
    return _original(*args, **kwargs) if result is None else result


@contextlib.contextmanager
def _reroute(function: Any, fused: Callable[..., Tensor | None]) -> Iterator[None]:
    code, keywords = function.__code__, function.__kwdefaults__
    original = types.FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    original.__kwdefaults__, original.__annotations__ = keywords, function.__annotations__
    # In this order, a call from another thread works after every step.
    function.__kwdefaults__ = {**(keywords or {}), "_fused": fused, "_original": original}
    function.__wrapped__ = original  # For inspect, and so for TorchScript.
    try:
        function.__code__ = _rerouted.__code__
        yield
    finally:
        function.__code__ = code
        function.__kwdefaults__ = keywords
        del function.__wrapped__


class _Patches:
    """Each is in place from the first entry to the last exit, in whichever threads those are."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: collections.Counter[str] = collections.Counter()
        self._undo: dict[str, contextlib.ExitStack] = {}
        self.everywhere = 0
        """How many users want all calls rerouted, and not just those on proxies."""

    @contextlib.contextmanager
    def of(self, routes: Mapping[str, Route], everywhere: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for path, fused in routes.items():
                module, _, name = path.rpartition(".")
                if function := getattr(sys.modules.get(module), name, None):
                    self._add(path, function, fused)
                    stack.callback(self._remove, path)
            self._count(everywhere)
            stack.callback(self._count, -everywhere)
            yield

    def _count(self, change: int) -> None:
        with self._lock:
            self.everywhere += change

    def _add(self, path: str, function: Any, fused: Route) -> None:
        with self._lock:
            if self._users[path] == 0:
                self._undo[path] = contextlib.ExitStack()
                # A decorator's closure could not take other code.
                rerouted = _reroute(inspect.unwrap(function), functools.partial(_if_wanted, fused))
                self._undo[path].enter_context(rerouted)
            self._users[path] += 1

    def _remove(self, path: str) -> None:
        with self._lock:
            self._users[path] -= 1
            if self._users[path] == 0:
                self._undo.pop(path).close()


def _if_wanted(fused: Callable[..., Tensor | None], /, *args: Any, **kwargs: Any) -> Tensor | None:
    return fused(*args, **kwargs) if PATCHES.everywhere or ACTIVE.get() is not None else None


PATCHES = _Patches()


def patched_for_proxies() -> contextlib.AbstractContextManager[None]:
    """Reroutes the calls that a traced function makes, of the ops that are not tensor code."""
    is_tensor_code = re.compile(r".*(_box_iou.*|\.box_iou)").fullmatch
    routes = {path: fused for path, fused in ROUTES.items() if not is_tensor_code(path)}
    return PATCHES.of(routes, everywhere=False)
