"""Draws a simulated detector's boxes, before and after NMS by class."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, Rectangle
from numpy.typing import NDArray

import detfuse as df
from pictures import on_device, parser_for, save

HEIGHT, WIDTH = 480, 640
# No detector runs here. These are x1, y1, x2, y2 and a class. Two objects nearly share a box.
OBJECTS = np.array(
    [
        (40, 60, 150, 330, 0),
        (125, 90, 225, 350, 0),
        (280, 250, 520, 430, 1),
        (295, 235, 505, 415, 2),
        (330, 40, 450, 130, 1),
        (520, 70, 600, 170, 2),
        (570, 330, 680, 465, 0),  # Partly outside.
    ]
)


@df.fuse
def detections(boxes: Any, scores: Any, labels: Any, min_score: float, iou: float) -> Any:
    """The number of boxes shrinks twice. On a GPU, the host reads it only at the end."""
    likely = scores > min_score
    boxes = df.ops.clip_boxes_to_image(boxes[likely], (HEIGHT, WIDTH))
    scores, labels = scores[likely], labels[likely]
    kept = df.ops.batched_nms(boxes, scores, labels, iou)
    return boxes[kept], scores[kept], labels[kept]


def candidates() -> tuple[NDArray[Any], ...]:
    """Boxes around each object, which score less the further off they are."""
    rng = np.random.default_rng(0)
    objects = OBJECTS.repeat(40, 0)
    error = rng.normal(0, 0.07, (len(objects), 4))
    boxes = objects[:, :4] + error * np.tile(objects[:, 2:4] - objects[:, :2], 2)
    scores = np.exp(-30 * (error**2).sum(1))
    return boxes.astype(np.float32), scores.astype(np.float32), objects[:, 4]


def draw_scene(axes: Any, title: str, found: Any, with_scores: bool) -> None:
    axes.set(title=title, xlim=(0, WIDTH), ylim=(HEIGHT, 0), aspect=1, xticks=[], yticks=[])
    for x1, y1, x2, y2, label in OBJECTS:
        centre = (x1 + x2) / 2, (y1 + y2) / 2
        axes.add_patch(Ellipse(centre, x2 - x1, y2 - y1, color=f"C{label}", alpha=0.2, lw=0))
    for (x1, y1, x2, y2), score, label in zip(*found, strict=True):
        colour, line = f"C{label}", 2 if with_scores else 0.7
        box = Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, ec=colour, lw=line, alpha=score)
        axes.add_patch(box)
        if with_scores:
            axes.text(x1 + 4, y1 - 6, f"{score:.2f}", color="white", backgroundcolor=colour, size=7)


def main() -> None:
    parser = parser_for("boxes", __doc__)
    parser.add_argument("--iou", type=float, default=0.5, help="NMS's threshold (default: 0.5)")
    parser.add_argument("--min-score", type=float, default=0.3, help="default: 0.3")
    options = parser.parse_args()
    before = candidates()
    results = detections(*map(on_device, before), options.min_score, options.iou)
    after = [result.numpy() for result in results]
    print(f"{len(before[0])} boxes of {len(OBJECTS)} objects; {len(after[0])} are kept")

    figure = Figure(figsize=(12, 4.9), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_scene(left, f"Before: {len(before[0])} boxes, coloured by class", before, False)
    draw_scene(right, f"After NMS at IoU {options.iou:g}: {len(after[0])}", after, True)
    save(figure, options.out / "boxes.png")


if __name__ == "__main__":
    main()
