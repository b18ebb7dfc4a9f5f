"""Takes a photo through one fused pipeline, and saves a picture of some boxes and their crops.

The pipeline is normalise -> resize -> pad -> pyramid -> adaptive multi-level ROIAlign.
"""

from __future__ import annotations

import argparse
import ctypes
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

import detfuse as df
from photos import add_photo_argument, photo_or_exit
from pictures import save

MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
SHORT_SIDE, LONG_SIDE = 800, 1333
SCALES = (1, 1 / 2, 1 / 4, 1 / 8)
CROP = 64
SOURCE_LINES_SHOWN = 24

# No detector runs here. These are fractions of the photo, in sizes that reach every level.
BOXES = (
    (0.02, 0.01, 0.98, 0.99),
    (0.22, 0.02, 0.80, 0.60),
    (0.40, 0.05, 0.62, 0.21),
    (0.13, 0.76, 0.35, 0.92),
    (0.36, 0.58, 0.66, 0.82),
    (0.70, 0.78, 0.86, 0.91),
    (0.02, 0.08, 0.15, 0.20),
    (0.80, 0.50, 1.12, 0.76),  # Partly outside.
)


@df.fuse
def crops(photo: df.Tensor, boxes: df.Tensor, size: tuple[int, int]) -> Any:
    """uint8 [H, W, 3] and [K, 4] in the resized photo's pixels give float32 [K, 3, CROP, CROP]."""
    x = (photo.float() - df.tensor(MEAN)) / df.tensor(STD)
    x = df.interpolate(x.permute(2, 0, 1)[None], size=size, mode="bilinear")
    pyramid = [df.pad(x, (0, -size[1] % 32, 0, -size[0] % 32))]
    for _ in SCALES[1:]:
        pyramid.append(df.interpolate(pyramid[-1], scale_factor=0.5, mode="bilinear"))
    return df.ops.multiscale_roi_align(
        pyramid, [boxes], CROP, SCALES, aligned=True, canonical_scale=CROP, canonical_level=0
    )


def arguments_for(photo: NDArray[np.uint8]) -> tuple[Any, ...]:
    sides = photo.shape[:2]
    factor = min(SHORT_SIDE / min(sides), LONG_SIDE / max(sides))
    height, width = (max(1, round(side * factor)) for side in sides)
    return photo, (np.array(BOXES) * (width, height, width, height)).astype("f"), (height, width)


def describe(device: str) -> str:
    if device == "cpu":
        return "the CPU, since there is no GPU"
    if hasattr(ctypes.CDLL("libcuda.so.1"), "cudouble_counters"):
        return "the CUDA driver double, whose times say nothing about a GPU"
    return "the GPU"


def run_and_time(arguments: tuple[Any, ...], device: str) -> NDArray[np.float32]:
    times: list[float] = []
    while len(times) < 2 or (len(times) < 50 and sum(times[1:]) < 1):
        start = time.perf_counter()
        result = crops(*arguments)
        df.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    origin = "compiles the kernels" if df.stats().compilations else "loads the cached kernels"
    print(f"First call:  {times[0] * 1e3:8.2f} ms, which traces and {origin}")
    print(f"Later calls: {statistics.median(times[1:]) * 1e3:8.2f} ms, median of {len(times) - 1}")
    return np.asarray(result.numpy())


def show_cuda_kernels(plan: df.Plan, folder: Path) -> None:
    print(f"\nThe CUDA kernels, compiled for {plan.target} by NVRTC {df.cuda.nvrtc_version()}:")
    folder.mkdir(parents=True, exist_ok=True)
    for number, kernel in enumerate(plan.kernels):
        start = time.perf_counter()
        compiled = df.cuda.compile(kernel.source, plan.target)
        path = folder / f"{number}_{kernel.name}.cu"
        path.write_text(kernel.source)
        print(
            f"  {path}: {kernel.blocks} blocks of {kernel.threads}, {compiled.registers} registers,"
            f" {compiled.spill_bytes} bytes spilled, {time.perf_counter() - start:.2f} s"
        )
    source = plan.kernels[-1].source
    first, *rest = source[source.index('extern "C"') :].splitlines()
    print("\nThe last one:\n", first, "  ...", *rest[-SOURCE_LINES_SHOWN:], sep="\n")


def draw(photo: NDArray[np.uint8], result: NDArray[np.float32], path: Path) -> None:
    figure = Figure(figsize=(12, 6), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(2, 3), squeeze=False).flat
    height, width = photo.shape[:2]
    whole = left.subplots()
    whole.imshow(photo, extent=(0, width, height, 0))
    whole.set(title="The photo and its boxes", xlim=(0, 1.15 * width))
    whole.set_axis_off()
    right.suptitle(f"Their {CROP} x {CROP} crops, each from the pyramid level that suits it")
    pixels = np.rint(result.transpose(0, 2, 3, 1) * STD + MEAN).clip(0, 255).astype(np.uint8)
    for number, axes in enumerate(right.subplots(2, len(BOXES) // 2).flat):
        colour = f"C{number}"
        x1, y1, x2, y2 = np.array(BOXES[number]) * (width, height, width, height)
        whole.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, ec=colour, lw=2))
        whole.text(x1, y1, str(number), color="white", backgroundcolor=colour, va="top", size=8)
        axes.imshow(pixels[number])
        axes.set(title=str(number), xticks=[], yticks=[])
        axes.spines[:].set(color=colour, linewidth=3)
    save(figure, path)


def run(photo: NDArray[np.uint8], out: Path) -> None:
    device = "cuda" if df.cuda.device_count() else "cpu"
    _, boxes, size = arguments_for(photo)
    arguments = df.asarray(photo, device=device), df.asarray(boxes, device=device), size
    print(f"Running on {describe(device)}.\n")
    plan = crops.explain(*arguments)
    print(plan)
    result = run_and_time(arguments, device)
    cuda_plan = plan if device == "cuda" else crops.explain(*arguments, target="sm_90")
    show_cuda_kernels(cuda_plan, out / "kernels")
    print()
    draw(photo, result, out / "demo.png")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    add_photo_argument(parser)
    parser.add_argument("--out", type=Path, default=Path("out"), help="a folder (default: out)")
    options = parser.parse_args()
    photo = photo_or_exit(options.photo)
    try:
        run(photo, options.out)
    except (OSError, df.DeviceError) as error:
        sys.exit(f"demo: {error}")


if __name__ == "__main__":
    main()
