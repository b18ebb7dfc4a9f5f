"""Turns a LiDAR sweep into a bird's-eye canvas of heights and densities, as one pipeline."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

import detfuse as df
from benchmarks.inputs.sweeps import read_sweep, synthetic_sweep
from pictures import on_device, parser_for, save

CELL, REACH, LOWEST, HIGHEST = 0.25, 50.0, -5.0, 3.0
SIDE = round(2 * REACH / CELL)


@df.fuse
def birds_eye(points: df.Tensor) -> Any:
    """[P, 3 or more] gives [2, SIDE, SIDE]: each cell's greatest z, and its number of points."""
    pillar = CELL, CELL, HIGHEST - LOWEST
    coors = df.ops.dynamic_voxelize(points, pillar, (-REACH, -REACH, LOWEST, REACH, REACH, HIGHEST))
    z = points[:, 2:3]
    # Scatters over the same `coors` group the points once.
    top, cells = df.ops.dynamic_scatter(z, coors, "max")
    count, _ = df.ops.dynamic_scatter(df.ones_like(z), coors, "sum")
    return df.ops.pillar_scatter(df.cat([top, count], 1), cells, (SIDE, SIDE))[0]


def draw(top: NDArray[np.float32], count: NDArray[np.float32]) -> Figure:
    figure = Figure(figsize=(13, 5.6), layout="constrained")
    panels: list[tuple[str, NDArray[np.float32], dict[str, Any]]] = [
        ("Highest point of each cell, m", top, {"cmap": "turbo", "clim": (LOWEST, HIGHEST)}),
        ("Points in each cell", count, {"cmap": "autumn", "norm": LogNorm(1, max(2, count.max()))}),
    ]
    for axes, (title, values, style) in zip(figure.subplots(1, 2), panels, strict=True):
        shown = np.where(count > 0, values, np.nan)
        extent = -REACH, REACH, -REACH, REACH
        image = axes.imshow(shown, origin="lower", extent=extent, interpolation="none", **style)
        axes.set(title=title, xlabel="x, m", ylabel="y, m", facecolor="black")
        figure.colorbar(image)
    return figure


def main() -> None:
    parser = parser_for("birds_eye", __doc__)
    parser.add_argument("sweep", nargs="?", type=Path, help="a .bin file (default: a simulation)")
    parser.add_argument("--columns", type=int, help="float32s in a point, unless it has 4 or 5")
    options = parser.parse_args()
    try:
        points = read_sweep(options.sweep, options.columns) if options.sweep else synthetic_sweep()
    except (OSError, ValueError) as error:
        sys.exit(f"birds_eye: cannot read {options.sweep}: {error}")

    top, count = birds_eye(on_device(points)).numpy()
    inside = int(count.sum(dtype=np.float64))
    print(f"{len(points):,} points of {points.shape[1]} columns")
    print(f"{inside:,} fall in {np.count_nonzero(count):,} cells of {CELL} m")
    print(
        f"{len(points) - inside:,} are dropped: not within {REACH:g} m of the sensor in x and y, "
        f"and between {LOWEST:g} and {HIGHEST:g} m in z"
    )
    if inside == 0:
        sys.exit("birds_eye: nothing to draw. Are the points in metres, around the sensor?")
    save(draw(top, count), options.out / "birds_eye.png")


if __name__ == "__main__":
    main()
