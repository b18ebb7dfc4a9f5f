"""`patched`: has plain calls of other libraries' detection ops run detfuse's."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator

from detfuse._core import CheckScope

from ._models.ultralytics.nms import non_max_suppression
from ._tracing.rerouting import PATCHES, ROUTES

_ROUTES = ROUTES | {"ultralytics.utils.nms.non_max_suppression": non_max_suppression}


@contextlib.contextmanager
def patched() -> Iterator[None]:
    """Inside it, torchvision's ROI ops but `ps_roi_pool`, its NMS, IoUs and losses run detfuse's.

    So do detectron2's NMS and IoU of rotated boxes, and ultralytics' `non_max_suppression`, if they
    have been imported. That holds under any name that they were imported by, and in every thread of
    the process. It nests, and is a decorator too.

    On a GPU the ROI ops do not wait for their checks. A failure is raised by a later call, or at
    the latest by the end of the block, which waits for them.

    It does not cover TorchScript, or direct calls of `torch.ops.torchvision`. What detfuse does not
    take goes to the library: quantized tensors, other devices, calls under `torch.func`, `box_iou`
    of rotated boxes that are batched or not in the format "cxcywhr", and ultralytics' rotated or
    float64 NMS. The fused `non_max_suppression` has no time limit, and drops boxes that are not
    finite.
    """
    importlib.import_module("torchvision.ops")
    checks = CheckScope()
    try:
        with PATCHES.of(_ROUTES, everywhere=True):
            yield
        checks.finish()
    finally:
        checks.abandon()
