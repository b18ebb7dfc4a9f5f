"""Which peers run each workload on a device, each in the fastest form that its users write."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from .. import peers, workloads
from ..workloads import WORKLOADS, rotated
from .process import PeerProcess, ops_of


@dataclasses.dataclass(frozen=True)
class Peer:
    call: Callable[[], Any]
    first_call: Callable[[], Any] | None = None
    """Gives the result, if `call` does not."""
    tolerance: float | None = None
    """If it is less exact than the others."""
    shows_memory: bool = True
    """False if it keeps an arena or has a process of its own."""


def detfuse_call(name: str, arguments: Any) -> Callable[[], Any]:
    """A training workload goes through PyTorch's autograd, as its peers do."""
    workload = WORKLOADS[name]
    if workload.forward:
        return functools.partial(peers.train, workload.forward, *arguments)
    return functools.partial(workload.function, *arguments)


def is_installed(peer: str) -> bool:
    if peer in _PROCESS_CALLS:
        return PeerProcess.is_installed(peer)
    opencv = ["cv2"]
    modules = {"ONNX Runtime": ["onnx", "onnxruntime"], "OpenCV": opencv, "YOLO": opencv}
    return all(map(importlib.util.find_spec, modules.get(peer, [])))


def eager_peer(name: str) -> str:
    """The name under which `peers.reference` is timed."""
    return "torchvision" if name in _BY_TORCHVISION or name in BUILT_IN else "torch"


BUILT_IN = {"own_pooler": "pooler", "own_train": "pooler_train"}
"""The workloads that a user writes, and the same work by detfuse's own op."""
_BY_TORCHVISION = (
    "pooler", "pooler_train", "proposals", "nms", "batched_nms",
    "rotated_iou", "rotated_nms", "giou", "diou", "ciou_train", "roi_pool", "ps_roi_align",
)  # fmt: skip
_PROCESS_CALLS: dict[str, dict[str, tuple[Any, ...]]] = {
    "mmcv": {
        "pooler": ("multiscale_roi_align", 7, workloads.STRIDES),
        "nms": ("nms", 0.5),
        "batched_nms": ("batched_nms", 0.5),
        "deformable_attention": ("deformable_attention",),
        "voxelize": (
            "voxelize",
            workloads.VOXEL_SIZE,
            workloads.CLOUD_RANGE,
            *workloads.VOXEL_LIMITS,
        ),
        "rotated_align": ("roi_align_by_degrees", *rotated.POOLING),
        "rotated_iou": ("box_iou_by_degrees",),
        "rotated_nms": ("nms_by_degrees", rotated.NMS_THRESHOLD),
    },
    "detectron2": {
        "rotated_align": ("roi_align_rotated", *rotated.POOLING),
        "rotated_iou": ("box_iou_rotated",),
        "rotated_nms": ("nms_rotated", rotated.NMS_THRESHOLD),
    },
}
"""For the peers with a process of their own: by workload, a function and its last arguments."""
_CPU_PEERS = {
    "ONNX Runtime": (
        "pooler", "preprocess", "nms", "assign", "softmax", "layer_norm", "transpose", "column_sum",
    ),
    "OpenCV": ("preprocess", "nms", "letterbox", "transpose", "column_sum"),
    "YOLO": ("letterbox",),
    **{library: tuple(calls) for library, calls in _PROCESS_CALLS.items()},
}  # fmt: skip


def peer_names(name: str, device: str) -> list[str]:
    """Those that are installed."""
    names = [eager_peer(name)]
    # Inductor would only call torchvision's ops. Sizes that come from data end its graphs.
    breaks_graphs = name in ("voxelize", "deformable_attention")
    if names == ["torch"] and not breaks_graphs and (name, device) != ("paste_masks", "cpu"):
        names.append("Inductor")
    if name in BUILT_IN:
        names.append("built-in")
    if device == "cpu":
        names += [peer for peer, runs in _CPU_PEERS.items() if name in runs and is_installed(peer)]
    elif name in _PROCESS_CALLS["mmcv"] and importlib.util.find_spec("mmcv"):
        names.append("mmcv")
    return names


def _to_numpy(arguments: Any) -> Any:
    return tree_map_only(torch.Tensor, torch.Tensor.numpy, arguments)


def _in_process(library: str, name: str, arguments: Any, stack: contextlib.ExitStack) -> Peer:
    function, *options = _PROCESS_CALLS[library][name]
    process = stack.enter_context(PeerProcess(library))
    first_call = functools.partial(process.call, function, *_to_numpy(arguments), *options)
    return Peer(process.repeat, first_call, shows_memory=False)


def mmcv_in_this_process(name: str, arguments: Any) -> Peer:
    """Its CUDA ops are built for one PyTorch, so they are timed where that is ours too."""
    function, *options = _PROCESS_CALLS["mmcv"][name]
    call = functools.partial(getattr(ops_of("mmcv"), function), *arguments, *options)
    if name == "voxelize":  # Its fast method, which users choose, gives the voxels in any order.
        return Peer(functools.partial(call, deterministic=False), call)
    return Peer(call)


def start(peer: str, name: str, device: str, arguments: Any, stack: contextlib.ExitStack) -> Peer:
    """`peer`, ready to run workload `name` on PyTorch's count of threads until `stack` closes."""
    if peer == "built-in":
        return Peer(detfuse_call(BUILT_IN[name], arguments))
    if peer == "mmcv" and device != "cpu":
        return mmcv_in_this_process(name, arguments)
    if peer in _PROCESS_CALLS:
        return _in_process(peer, name, arguments, stack)
    if peer == "ONNX Runtime":
        from . import onnx_runtime

        function = getattr(onnx_runtime, name)(torch.get_num_threads())
        return Peer(functools.partial(function, *_to_numpy(arguments)), shows_memory=False)
    if peer in ("OpenCV", "YOLO"):
        import cv2

        from . import opencv

        cv2.setNumThreads(torch.get_num_threads())
        function = opencv.yolo_letterbox if peer == "YOLO" else getattr(opencv, name)
        return Peer(
            functools.partial(function, *_to_numpy(arguments)),
            tolerance=1 / min(workloads.STD) if name == "preprocess" else None,
        )

    function = peers.reference(name, device)
    if name == "paste_masks" and device != "cpu":  # A GPU does better with no loop.
        function = peers.paste_whole_masks
    if peer == "Inductor":
        if name == "layer_norm":
            function = functools.partial(workloads.layer_norm, torch)
        stack.callback(torch.compiler.reset)  # Dynamo compiles one function only so many times.
        function = torch.compile(function, fullgraph=True, dynamic=False)
    return Peer(functools.partial(function, *arguments))


def as_tensors(result: Any) -> Any:
    return tree_map_only(np.ndarray, torch.from_numpy, result)
