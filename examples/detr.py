"""Finds the objects in a photo with DETR, and saves a picture of their labelled boxes.

The steps before and after the network are two fused functions. They are timed beside the model's
own processor. The first run downloads facebook/detr-resnet-50 (167 MB) from Hugging Face.
"""

from __future__ import annotations

import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import detfuse as df
from photos import add_photo_argument, photo_or_exit
from pictures import parser_for, save

MODEL = "facebook/detr-resnet-50"
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
SHORT_SIDE, LONG_SIDE = 800, 1333


def input_size(height: int, width: int) -> tuple[int, int]:
    """The size at which the network sees a photo, rounded as its processor rounds it."""
    short, long = sorted((height, width))
    side = min(SHORT_SIDE, LONG_SIDE * short / long)
    if round(side) != short:
        short, long = max(1, round(side)), math.floor(side * long / short)
    return (short, long) if height <= width else (long, short)


@df.fuse
def preprocess(photo: Any, size: tuple[int, int]) -> Any:
    """uint8 [H, W, 3] gives float32 [1, 3, *size]."""
    x = (photo.float() - df.tensor(MEAN)) / df.tensor(STD)
    return df.interpolate(x.permute(2, 0, 1)[None], size, mode="bilinear", antialias=True)


@df.fuse
def postprocess(logits: Any, boxes: Any, height: int, width: int, min_score: float) -> Any:
    """One image's predictions give the scores, labels and corners in pixels of the likely ones.

    The last class of `logits` [Q, C] is "no object". `boxes` [Q, 4] are centres and sides, as
    fractions of the photo.
    """
    scores, labels = logits.softmax(1)[:, :-1].max(1)
    x, y, w, h = boxes.unbind(1)
    corners = (x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height
    likely = scores > min_score
    return scores[likely], labels[likely], df.stack(corners, 1)[likely]


def load(name: str) -> tuple[Any, Any]:
    """The network, on the GPU if there is one, and its own processor."""
    network = transformers.AutoModelForObjectDetection.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    network.requires_grad_(False)
    return network.to("cuda" if torch.cuda.is_available() else "cpu"), processor


def median_milliseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(21):
        start = time.perf_counter()
        call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def time_both(step: str, fused: Callable[[], object], theirs: Callable[[], object]) -> None:
    ours, other = median_milliseconds(fused), median_milliseconds(theirs)
    print(f"{step:<16}{ours:7.3f} ms fused, {other:7.3f} ms by the processor: {other / ours:.1f}x")


def detect(photo: Any, network: Any, processor: Any, min_score: float) -> Any:
    height, width, _ = photo.shape
    size = input_size(height, width)
    outputs = network(pixel_values=preprocess(photo, size))
    predictions = outputs.logits[0], outputs.pred_boxes[0]
    found = postprocess(*predictions, height, width, min_score)

    time_both(
        "Pre-processing",
        lambda: preprocess(photo, size),
        lambda: processor(photo, input_data_format="channels_last", return_tensors="pt"),
    )
    time_both(
        "Post-processing",
        lambda: postprocess(*predictions, height, width, min_score),
        lambda: processor.post_process_object_detection(outputs, min_score, [(height, width)]),
    )
    return found


def draw(photo: Any, objects: list[tuple[float, str, list[float]]], path: Path) -> None:
    height, width, _ = photo.shape
    inches = 11 / max(height, width)
    figure = Figure(figsize=(max(1, width * inches), max(1, height * inches)))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(photo, extent=(0, width, height, 0))
    axes.set_axis_off()
    names = sorted({name for _, name, _ in objects})
    for score, name, (x1, y1, x2, y2) in sorted(objects):
        colour = f"C{names.index(name)}"
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, ec=colour, lw=2))
        tag = {"facecolor": colour, "linewidth": 0, "pad": 1}
        side = "bottom" if y1 * inches > 0.2 else "top"
        text = f"{name} {score:.2f}"
        axes.text(max(x1, 0), max(y1, 0), text, c="white", size=8, va=side, bbox=tag)
    save(figure, path)


def main() -> None:
    parser = parser_for("detr", __doc__)
    add_photo_argument(parser)
    parser.add_argument("--min-score", type=float, default=0.9, help="default: 0.9")
    parser.add_argument("--model", default=MODEL, help=f"a folder with a copy of {MODEL}")
    options = parser.parse_args()
    photo = photo_or_exit(options.photo)
    try:
        network, processor = load(options.model)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot load {options.model}: {error}")

    pixels = torch.tensor(photo, device=network.device)
    scores, labels, boxes = (
        x.tolist() for x in detect(pixels, network, processor, options.min_score)
    )
    names = [network.config.id2label[label] for label in labels]
    objects = list(zip(scores, names, boxes, strict=True))
    print(f"{len(objects)} objects score over {options.min_score:g}")
    for score, name, box in sorted(objects, reverse=True):
        print(f"  {score:.3f}  {name:<16}" + "".join(f"{corner:8.1f}" for corner in box))
    draw(photo, objects, options.out / "detr.png")


if __name__ == "__main__":
    main()
