"""Draws a benchmark run's JSON file as a PNG file beside it."""

from __future__ import annotations

import argparse
import itertools
import textwrap
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from ..measure.results import Run
from ..measure.variants import USUAL


def draw(run: Run) -> Figure:
    """A row for each workload, and a mark for its speed-up over each peer or in each variant."""
    names = list(dict.fromkeys(result.workload for result in run.results))
    by_variant = any(result.variant != USUAL.name for result in run.results)
    series: dict[str, list[tuple[float, int]]] = {}
    targets = []
    for result in (result for result in run.results if result.seconds):
        row, peer = names.index(result.workload), result.target_peer()
        if by_variant and (peer := peer or result.fastest_peer()):
            series.setdefault(result.variant, []).append((result.speed_up(peer), row))
        elif not by_variant:
            for label in result.peer_seconds:
                series.setdefault(label, []).append((result.speed_up(label), row))
            if peer:
                targets.append((result.targets[peer], result.speed_up(peer), row))

    figure = Figure(figsize=(10, 2 + 0.35 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", linewidth=1)
    for target, reached, row in targets:
        colour = "tab:green" if reached >= target else "tab:red"
        axes.plot([target, reached], [row, row], color=colour, alpha=0.4, linewidth=4)
    if targets:
        limits, _, rows = zip(*targets, strict=True)
        axes.plot(limits, rows, "|", color="black", markersize=13, label="target")
    for (label, points), marker in zip(series.items(), itertools.cycle("osD^vP*X")):
        axes.plot(*zip(*points, strict=True), marker, label=label)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}x"))
    axes.set_xlabel(
        f"detfuse's speed-up over {'the peer of its target' if by_variant else 'a peer'}"
    )
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(alpha=0.25)
    axes.set_title(textwrap.fill(run.machine, 120), fontsize=8)
    if series:
        figure.legend(loc="outside right center")
    return figure


def save_chart(json_path: Path) -> Path:
    path = json_path.with_suffix(".png")
    draw(Run.load(json_path)).savefig(path, dpi=110)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="./dev bench chart", description=__doc__)
    parser.add_argument("file", type=Path, help="such as out/bench-cuda.json")
    file = parser.parse_args().file
    try:
        print(f"Saved {save_chart(file)}")
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot draw {file}: {error!r}")
