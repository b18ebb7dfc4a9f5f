"""Draws simulated LaneATT proposals for a bending road, before and after lane NMS."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import detfuse as df
from pictures import on_device, parser_for, save

HEIGHT, WIDTH, ROWS = 360, 640, 72
HORIZON = 0.7
"""As a share of the image's height, from the bottom. So is each of `UP`, a lane's rows."""
UP = np.linspace(0, 1, ROWS)
MARKINGS = (-190, 160, 480, 830)
"""Where the painted lines meet the bottom row."""


@df.fuse
def lanes(proposals: df.Tensor, overlap: float, top_k: int) -> Any:
    """The rows of [N, 5 + ROWS] that LaneATT would report, best first, and their scores."""
    scores = proposals[:, :2].softmax(1)[:, 1]
    kept = df.ops.lane_nms(proposals, scores, overlap, top_k, score_threshold=0.5)
    return proposals[kept], scores[kept]


def line_from(bottom_x: Any) -> Any:
    """The x at each row of a line that runs along the road."""
    far = np.minimum(UP / HORIZON, 1)
    return bottom_x * (1 - far) + far * WIDTH / 2 + 70 * far**3


def simulate(count: int = 1000) -> NDArray[np.float32]:
    """A row is two logits, start y, start x, length, and an x for each row from the bottom up."""
    rng = np.random.default_rng(0)
    bottom_x = rng.uniform(-350, WIDTH + 350, count)
    drift = rng.normal(0, 20, count)
    xs = line_from(bottom_x[:, None]) + drift[:, None] * UP
    error = np.abs(bottom_x[:, None] - MARKINGS).min(1) + np.abs(drift)
    start = ((xs >= 0) & (xs < WIDTH)).argmax(1)
    end = rng.uniform(0.8, 0.9, count) * HORIZON * ROWS
    head = np.zeros(count), 3 - error / 18, UP[start], xs[range(count), start] / WIDTH, end - start
    return np.column_stack([*head, xs]).astype(np.float32)


def draw_road(axes: Any, title: str) -> None:
    axes.set(title=title, xlim=(0, WIDTH), ylim=(0, HEIGHT), aspect=1, xticks=[], yticks=[])
    axes.set_facecolor("0.25")
    for marking in MARKINGS:
        axes.plot(line_from(marking), UP * HEIGHT, color="0.55", lw=7, zorder=0)
    axes.axhspan(HORIZON * HEIGHT, HEIGHT, color="lightsteelblue")


def draw_lane(axes: Any, proposal: NDArray[np.float32], **style: Any) -> None:
    start = round(proposal[2] * (ROWS - 1))
    rows = slice(start, start + round(proposal[4]))
    axes.plot(proposal[5:][rows], UP[rows] * HEIGHT, **style)


def main() -> None:
    parser = parser_for("lanes", __doc__)
    parser.add_argument("--overlap", type=float, default=50, help="in pixels (default: 50)")
    parser.add_argument("--top-k", type=int, default=10, help="the most lanes (default: 10)")
    options = parser.parse_args()
    if not 0 <= options.top_k <= 1000:
        parser.error(f"--top-k must be in 0..1000, got {options.top_k}")
    proposals = simulate()
    likely = proposals[proposals[:, 1] > proposals[:, 0]]
    kept, scores = (x.numpy() for x in lanes(on_device(proposals), options.overlap, options.top_k))
    print(f"{len(proposals)} proposals; {len(likely)} score above 0.5; {len(kept)} are kept")

    figure = Figure(figsize=(12, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_road(left, f"Before: the {len(likely)} proposals that score above 0.5")
    for proposal in likely:
        draw_lane(left, proposal, color="gold", lw=0.5, alpha=0.4)
    draw_road(right, f"After lane NMS at {options.overlap:g} pixels: {len(kept)}")
    for proposal, score in zip(kept, scores, strict=True):
        draw_lane(right, proposal, lw=2.5, label=f"{score:.3f}")
    if 0 < len(kept) <= 10:
        right.legend(title="score", loc="upper left", ncols=4, fontsize=8)
    save(figure, options.out / "lanes.png")


if __name__ == "__main__":
    main()
