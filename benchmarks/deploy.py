"""Times an exported Mask R-CNN on the CPU by each route, beside torchvision's own ONNX export.

Each route exports once, with free sizes. It is then checked and timed at two image sizes.
"""

from __future__ import annotations

import argparse
import copy
import functools
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import onnxruntime
import torch
from torch import Tensor
from torch._inductor import aoti_compile_and_package, aoti_load_package

import detfuse as df
from detfuse.torch import accelerate

from .detectors import Detections, Torchvision
from .measure.timing import median_seconds
from .models import LEAST_AGREEMENT, shared_detections
from .reports.table import print_table

Detect: TypeAlias = Callable[[list[Tensor]], Detections]
Route: TypeAlias = Callable[[Any, list[Tensor], Path], Detect]
"""Exports a stock model, which it may change, for those images and into that folder."""

SIZES = [(480, 640), (640, 427)]
"""Two of COCO's commonest. The model resizes them to 800 x 1066 and 1199 x 800."""
_BASELINE = "torchvision's ONNX"


def in_onnx_runtime(path: Path, fields: list[str]) -> Detect:
    """`fields` are the keys of each image's detections, in their order."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.register_custom_ops_library(df.onnxruntime_library())
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [given.name for given in session.get_inputs()]

    def detect(images: list[Tensor]) -> Detections:
        feed = {name: x.contiguous().numpy() for name, x in zip(names, images, strict=True)}
        results = map(torch.from_numpy, session.run(None, feed))
        return [{field: next(results) for field in fields} for _ in images]

    return detect


def torchvisions_onnx(model: Any, images: list[Tensor], folder: Path) -> Detect:
    """torchvision's detectors are written for the TorchScript exporter, and for opset 11."""
    path, names = folder / "torchvision.onnx", [f"image{n}" for n in range(len(images))]
    free = {name: {1: f"{name}_height", 2: f"{name}_width"} for name in names}
    torch.onnx.export(
        model, (images,), path, dynamo=False, opset_version=11, input_names=names, dynamic_axes=free
    )
    return in_onnx_runtime(path, ["boxes", "labels", "scores", "masks"])


def accelerated_onnx(model: Any, images: list[Tensor], folder: Path) -> Detect:
    accelerate(model)
    path, free = folder / "detfuse.onnx", dict.fromkeys((1, 2), torch.export.Dim.DYNAMIC)
    sizes = ([free] * len(images),)
    program = torch.onnx.export(
        model, (images,), path, dynamo=True, dynamic_shapes=sizes, verbose=False
    )
    return in_onnx_runtime(path, program.exported_program.call_spec.out_spec.child(0).context)


def accelerated_aoti(model: Any, images: list[Tensor], folder: Path) -> Detect:
    """In this process, calls reach detfuse's kernels through Python and not the C++ library."""
    accelerate(model)
    free = dict.fromkeys((1, 2), torch.export.Dim.DYNAMIC)
    program = torch.export.export(model, (images,), dynamic_shapes=([free] * len(images),))
    path = aoti_compile_and_package(program, package_path=str(folder / "detfuse.pt2"))
    detect: Detect = aoti_load_package(path)
    return detect


ROUTES: dict[str, Route] = {
    _BASELINE: torchvisions_onnx,
    "accelerate, ONNX": accelerated_onnx,
    "accelerate, AOTInductor": accelerated_aoti,
}


def _export(model: Any, image: Tensor, folder: Path) -> dict[str, Detect]:
    exported = {}
    for name, route in ROUTES.items():
        start = time.perf_counter()
        exported[name] = route(copy.deepcopy(model), [image], folder)
        print(f"{name}: exported in {time.perf_counter() - start:.0f} s", file=sys.stderr)
    return exported


def _time(
    model: Any, exported: dict[str, Detect], image: Tensor, seconds: float
) -> list[list[str]]:
    expected = model([image])
    total, size = len(expected[0]["boxes"]), " x ".join(map(str, image.shape[1:]))
    calls = {name: functools.partial(detect, [image]) for name, detect in exported.items()}
    shared = {name: shared_detections(expected, call()) for name, call in calls.items()}
    for name, count in shared.items():
        if name != _BASELINE and not count >= LEAST_AGREEMENT * total > 0:
            sys.exit(f"{name}, {size}: only {count} of {total} detections are eager PyTorch's")
    times = median_seconds(calls, lambda: None, seconds, warm_up=False)
    return [
        [
            size,
            name,
            f"{own * 1e3:.1f}",
            f"{times[_BASELINE] / own:.2f}x",
            f"{shared[name]} of {total}",
        ]
        for name, own in times.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench deploy", description=__doc__)
    parser.add_argument("--small", action="store_true", help="the tests' thin model")
    parser.add_argument("--seconds", type=float, default=10, help="at least, for each size")
    options = parser.parse_args()
    print(f"Mask R-CNN, one image, float32, {len(os.sched_getaffinity(0))} cores")
    versions = (f"{x.__name__} {x.__version__}" for x in (df, torch, onnxruntime))
    print("; ".join(versions), flush=True)
    detector = Torchvision(SIZES, options.small)
    model, images = detector.model.eval(), detector.images
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        exported = _export(model, images[0], Path(folder))
        rows = [row for x in images for row in _time(model, exported, x, options.seconds)]
    print_table(["image", "route", "ms", "speed-up", "eager PyTorch's detections"], rows)


if __name__ == "__main__":
    main()
