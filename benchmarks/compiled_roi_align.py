"""torchvision's ROIAlign in tensor code, compiled by the backend, beside its native op."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np
import torch
import torchvision

import detfuse as df

from .inputs.scenes import IMAGE_SIZE, random_boxes
from .measure.memory import peak_bytes
from .measure.timing import median_seconds
from .reports.table import print_table

STRIDE = 4
SETTINGS = (1 / STRIDE, 7, 7, -1, True)
"""The scale, the output's height and width, adaptive sampling, and `aligned`."""

# torchvision wraps this in a call of torch.compile with the default backend.
tensor_code = importlib.import_module("torchvision.ops.roi_align")._roi_align.__wrapped__


def native(features: Any, boxes: Any) -> Any:
    scale, height, width, ratio, aligned = SETTINGS
    return torchvision.ops.roi_align(features, boxes, (height, width), scale, ratio, aligned)


def inputs(count: int = 1000, channels: int = 256) -> tuple[Any, Any]:
    """A 1 x `channels` x 200 x 304 map, and [`count`, 5] boxes on it."""
    rng = np.random.default_rng(0)
    features = rng.standard_normal((1, channels, *(n // STRIDE for n in IMAGE_SIZE)), np.float32)
    boxes = np.pad(random_boxes(rng, count), ((0, 0), (1, 0)))
    return torch.from_numpy(features), torch.from_numpy(boxes)


def report(device: str, budget: float) -> None:
    features, boxes = (x.to(device) for x in inputs())
    expected = native(features, boxes)
    calls = {"torchvision's native op": functools.partial(native, features, boxes)}
    for dynamic in (False, True):
        compiled = torch.compile(tensor_code, backend="detfuse", dynamic=dynamic, fullgraph=True)
        call = functools.partial(compiled, features, boxes, *SETTINGS)
        torch.testing.assert_close(call(), expected, rtol=1e-4, atol=1e-4)
        calls[f"_roi_align, dynamic={dynamic}"] = call

    times = median_seconds(calls, functools.partial(df.cuda.synchronize, device), budget)
    theirs = times["torchvision's native op"]
    rows = [
        [name, f"{times[name] * 1e3:.1f}", f"{theirs / times[name]:.2f}x", _mib(peak)]
        for name, peak in ((name, peak_bytes(call, device)) for name, call in calls.items())
    ]
    print(
        f"{len(boxes)} adaptive boxes on {tuple(features.shape)}: "
        f"{_mib(features.nbytes)} MiB in, {_mib(expected.nbytes)} MiB out"
    )
    print_table(["ROIAlign", "ms", "speed-up", "a call's peak, MiB"], rows)


def _mib(size: int) -> str:
    return f"{size / 2**20:.0f}"
