"""Times whole detectors: as they are, under torch.compile, accelerated, and with CUDA graphs."""

from __future__ import annotations

import argparse
import copy
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

import detfuse as df
from detfuse.torch import accelerate

from .detectors import Detections
from .inputs.scenes import IMAGE_SIZE
from .measure.counting import count
from .measure.timing import median_seconds
from .reports.table import print_table

MODELS = {
    "mask_rcnn": "detectors.Torchvision",
    "faster_rcnn": "detectors.FasterRcnn",
    "keypoint_rcnn": "detectors.KeypointRcnn",
    "retinanet": "detectors.one_stage.RetinaNet",
    "retinanet_v2": "detectors.one_stage.RetinaNetV2",
    "fcos": "detectors.one_stage.Fcos",
    "ssd": "detectors.one_stage.Ssd",
    "ssdlite": "detectors.one_stage.SsdLite",
    "rt_detr": "detectors.detr.RtDetr",
    "deformable_detr": "detectors.detr.DeformableDetr",
    "detectron2": "detectors.Detectron2",
}
"""Each one's class, in this package. detectron2 needs `./dev peers`."""

LEAST_AGREEMENT = 0.9
"""Of a thousand proposals, rounding may swap two with nearly equal scores, and so a detection."""
_STOCK = "as it is"


def shared_detections(first: Detections, second: Detections) -> int:
    """How many of `first` are in `second`: one label, corners within 0.05, scores within 0.001."""
    count = 0
    for a, b in zip(first, second, strict=True):
        close = (a["boxes"][:, None] - b["boxes"]).abs().amax(2) < 0.05
        close &= (a["scores"][:, None] - b["scores"]).abs() < 1e-3
        count += int((close & (a["labels"][:, None] == b["labels"])).any(1).sum())
    return count


def _build(name: str, options: argparse.Namespace) -> Any:
    module, _, cls = MODELS[name].rpartition(".")
    build = getattr(importlib.import_module(f"{__package__}.{module}"), cls)
    return build([IMAGE_SIZE] * options.batch, options.small, options.device)


def _accelerated(detector: Any, graphs: bool = False) -> Any:
    """A copy, or None if it is asked for graphs and can have none."""
    detector = copy.deepcopy(detector)
    report = accelerate(detector.model.eval(), graphs=graphs)
    if processor := getattr(detector, "processor", None):
        accelerate(processor)
    return None if graphs and "" in report.limited else detector


def _agreement(stock: Any, fused: Any) -> tuple[int, int]:
    """With no TF32, whose rounding moves the detections of random weights by more than a fault."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = stock.detect()
        found = [fused.detect() for _ in range(3)][-1]  # The third call is a graph's replay.
    return shared_detections(expected, found), sum(len(image["boxes"]) for image in expected)


def _time(name: str, options: argparse.Namespace) -> Iterator[list[str]]:
    stock = _build(name, options)
    variants = {_STOCK: stock, "accelerate": _accelerated(stock)}
    if options.device == "cuda" and (replayed := _accelerated(stock, graphs=True)):
        variants["accelerate, graphs"] = replayed
    shared, total = _agreement(stock, list(variants.values())[-1])
    if total == 0 or shared < LEAST_AGREEMENT * total:
        sys.exit(f"{name}: only {shared} of {total} detections are the same")
    if options.compile:
        variants["torch.compile"] = copy.deepcopy(stock)
        variants["torch.compile"].model.compile()

    autocast = torch.autocast(options.device, enabled=options.autocast)
    wait = functools.partial(df.cuda.synchronize, options.device)
    for step in [options.only] if options.only else ["inference", "training"]:
        calls: dict[str, Callable[[], object]] = {
            variant: autocast(detector.detect if step == "inference" else detector.train_step)
            for variant, detector in variants.items()
            if step == "inference" or "graphs" not in variant
        }
        for call in calls.values():
            call()  # With the warm-up's own, this captures.
        times = median_seconds(calls, wait, options.seconds)
        cells = [
            f"{times[variant] * 1e3:.1f} ({times[_STOCK] / times[variant]:.2f}x)"
            if variant in times
            else ""
            for variant in ("torch.compile", "accelerate", "accelerate, graphs")
        ]
        yield [name, step, f"{times[_STOCK] * 1e3:.1f}", *cells, f"{shared} of {total}"]


def _count(name: str, options: argparse.Namespace) -> Iterator[list[str]]:
    stock = _build(name, options)
    fused = _accelerated(stock)
    for step, method in ("inference", "detect"), ("training's forward pass", "losses"):
        before, after = (count(getattr(detector, method)) for detector in (stock, fused))
        kinds = ("ops", "launches", "waits")
        totals = [[getattr(x, kind).total() for x in (before, after)] for kind in kinds]
        yield [name, step, *(f"{old} to {new}" for old, new in totals)]


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench models", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"mask_rcnn by default; all; {', '.join(MODELS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: a GPU if there is one")
    parser.add_argument("--batch", type=int, default=1, help="images in a step (default: 1)")
    parser.add_argument("--only", choices=["inference", "training"], help="default: both")
    parser.add_argument("--small", action="store_true", help="the tests' thin models")
    parser.add_argument("--autocast", action="store_true", help="default: float32")
    parser.add_argument("--seconds", type=float, default=10, help="at least, for each step")
    parser.add_argument(
        "--no-compile", dest="compile", action="store_false", help="torch.compile takes minutes"
    )
    parser.add_argument(
        "--count", action="store_true", help="count a GPU's ops and waits instead, on the CPU"
    )
    options = parser.parse_args()
    if options.batch < 1:
        parser.error(f"--batch must be positive, got {options.batch}")
    if options.models == ["all"]:
        options.models = [name for name in MODELS if name != "detectron2"]
    options.models = options.models or ["mask_rcnn"]
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model named {min(unknown)!r}: use {', '.join(MODELS)}")
    has_gpu = not options.count and torch.cuda.is_available()
    options.device = "cpu" if options.count else options.device or ("cuda" if has_gpu else "cpu")
    return options


def main() -> None:
    options = _options()
    where = f"{len(os.sched_getaffinity(0))} cores"
    where = torch.cuda.get_device_name() if options.device == "cuda" else where
    print(
        f"{options.batch} x {IMAGE_SIZE}, {'autocast' if options.autocast else 'float32'}, {where}"
    )
    print(f"detfuse {df.__version__}; torch {torch.__version__}", flush=True)
    rows = []
    for name in options.models:
        for row in (_count if options.count else _time)(name, options):
            print(*filter(None, row), sep="; ", file=sys.stderr, flush=True)
            rows.append(row)
    timed = [f"{_STOCK}, ms", "torch.compile", "accelerate", "with graphs", "same detections"]
    print_table(
        ["model", "step", *(["ops", "launches", "waits"] if options.count else timed)], rows
    )


if __name__ == "__main__":
    main()
