"""Saves the front of a PointPillars detector as a file, which pillars.c runs."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

import detfuse as df

CELL, RANGE, SIDE = (0.4, 0.4, 8.0), (-51.2, -51.2, -5.0, 51.2, 51.2, 3.0), 256
WEIGHTS = np.random.default_rng(0).normal(size=(10, 16)).astype(np.float32)
"""They stand for a trained layer's, and are saved with the function."""


@df.fuse
def pillars(points: df.Tensor) -> Any:
    """[P, 4 or more] gives a canvas [16, SIDE, SIDE], and the cells [M, 3] that have points."""
    points = points[:, :4]
    coors = df.ops.dynamic_voxelize(points, CELL, RANGE)
    features = df.relu(df.ops.pillar_features(points, coors, CELL, RANGE) @ WEIGHTS)
    pooled, cells = df.ops.dynamic_scatter(features, coors, "max")
    return {"canvas": df.ops.pillar_scatter(pooled, cells, (SIDE, SIDE))[0], "cells": cells}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("targets", nargs="*", help="to compile kernels for, such as sm_90")
    options = parser.parse_args()
    pillars.save(options.file, np.zeros((1000, 5), np.float32), targets=options.targets)


if __name__ == "__main__":
    main()
