"""Times Mask R-CNN from end to end: as it is, after accelerate, and inside patched() as well."""

from __future__ import annotations

import argparse
import copy
import functools
import os
import sys

import torch

import detfuse as df
from detfuse.torch import accelerate, patched

from .detectors import Detections, Detectron2, Torchvision
from .scenes import IMAGE_SIZE
from .table import print_table
from .timing import median_seconds

LEAST_AGREEMENT = 0.9
"""Of a thousand proposals, rounding may swap two with nearly equal scores, and so a detection."""


def shared_detections(first: Detections, second: Detections) -> int:
    """How many of `first` are in `second`: one label, corners within 0.05, scores within 0.001."""
    count = 0
    for a, b in zip(first, second, strict=True):
        close = (a["boxes"][:, None] - b["boxes"]).abs().amax(2) < 0.05
        close &= (a["scores"][:, None] - b["scores"]).abs() < 1e-3
        count += int((close & (a["labels"][:, None] == b["labels"])).any(1).sum())
    return count


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench models", description=__doc__)
    libraries = {"torchvision": Torchvision, "detectron2": Detectron2}
    parser.add_argument("--library", choices=libraries, default="torchvision")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: a GPU if there is one")
    parser.add_argument("--batch", type=int, default=1, help="images in a step (default: 1)")
    parser.add_argument("--only", choices=["inference", "training"], help="default: both")
    parser.add_argument("--small", action="store_true", help="the tests' model, not ResNet-50")
    parser.add_argument("--seconds", type=float, default=10, help="at least, for each step")
    options = parser.parse_args()
    if options.batch < 1:
        parser.error(f"--batch must be positive, got {options.batch}")
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")

    before = libraries[options.library]([IMAGE_SIZE] * options.batch, options.small, device)
    after = copy.deepcopy(before)
    where = f"{len(os.sched_getaffinity(0))} cores"
    where = torch.cuda.get_device_name() if device == "cuda" else where
    print(f"{options.library}'s Mask R-CNN on {options.batch} x {IMAGE_SIZE}, {where}")
    print(f"detfuse {df.__version__}; torch {torch.__version__}\n{accelerate(after.model)}")

    expected = before.detect()
    total = sum(len(image["boxes"]) for image in expected)
    shared = shared_detections(expected, patched()(after.detect)())
    print(f"{shared} of {total} detections are the same", flush=True)
    if total == 0 or shared < LEAST_AGREEMENT * total:
        return 1

    steps = {
        "inference": (before.detect, after.detect),
        "training": (before.train_step, after.train_step),
    }
    wait = functools.partial(df.cuda.synchronize, device)
    rows = []
    for name in [options.only] if options.only else steps:
        stock, fused = steps[name]
        calls = {"as it is": stock, "accelerate": fused, "accelerate, patched": patched()(fused)}
        times = median_seconds(calls, wait, options.seconds)
        for variant, seconds in times.items():
            speed_up = times["as it is"] / seconds
            rows.append([name, variant, f"{seconds * 1e3:.0f}", f"{speed_up:.2f}x"])
    print_table(["step", "model", "ms", "speed-up"], rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
