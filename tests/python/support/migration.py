"""The pairs of calls in docs/guide/migration.md, and the arrays that they name.

Paddle's environment imports this too, so it needs no PyTorch.
"""

import re

import numpy as np
import pytest

import detfuse as df
from benchmarks.workloads import map_arrays
from support import manual


def calls(library):
    """Parameters for a test: the library's expression and detfuse's, for each row of its table."""
    section = (manual.DOCS / "guide/migration.md").read_text().split(f"\n## {library}\n")[1]
    rows = re.findall(r"^\| `(.*?)` \| `(.*?)` \|", section.split("\n## ")[0], re.MULTILINE)
    assert rows
    return [pytest.param(*row, id=row[0].split("(")[0]) for row in rows]


def inputs(convert=np.asarray):
    rng = np.random.default_rng(0)

    def uniform(low, high, *shape):
        return rng.uniform(low, high, shape).astype(np.float32)

    def boxes(*shape):
        corners = uniform(0, 100, *shape, 2)
        return np.concatenate([corners, corners + uniform(8, 170, *shape, 2)], -1)

    count, x = 40, uniform(-1, 1, 2, 8, 48, 64)
    upright, images = boxes(count), np.float32([[0]] * 25 + [[1]] * 15)
    rotated = np.hstack([uniform(20, 110, count, 4), uniform(-3, 3, count, 1)])
    arrays = {
        "x": x,
        "levels": [x, uniform(-1, 1, 2, 8, 24, 32)],
        "boxes": upright,
        "rois": np.hstack([images, upright]),
        "per_image": [upright[:25], upright[25:]],
        "counts": np.int32([25, 15]),
        "truth": boxes(count),
        "scores": uniform(0, 1, count),
        "labels": rng.integers(0, 3, count),
        "deltas": uniform(-2, 2, count, 4),
        "masks": uniform(0, 1, count, 6, 6),
        "rboxes": rotated,
        "rrois": np.hstack([images, rotated]),
        "ccw": np.float32([1, 1, 1, 1, 1, 180 / np.pi]),
        "cw": np.float32([1, 1, 1, 1, -180 / np.pi]),
        "points": uniform(-1, 9, 900, 4),
        "value": uniform(-1, 1, 2, 26, 2, 4),
        "shapes": np.array([[4, 5], [2, 3]]),
        "starts": np.array([0, 20]),
        "locations": uniform(-0.1, 1.1, 2, 7, 2, 2, 3, 2),
        "weights": uniform(0, 1, 2, 7, 2, 2, 3),
        "logits": uniform(-4, 4, 2, 3, 4, 5),
        "offsets": uniform(-1, 1, 2, 12, 4, 5),
        "sizes": np.float32([[192, 256], [180, 200]]),
        "anchors": boxes(4, 5, 3),
        "variances": uniform(0.5, 1, 4, 5, 3, 4),
    }
    names = {name: map_arrays(convert, array) for name, array in arrays.items()}
    return names | {"size": [1, 1, 4], "bounds": [0, 0, 0, 8, 8, 8]}


def results(expression, names):
    return as_arrays(eval(expression, {"df": df, **names}))


def as_arrays(result):
    return [np.asarray(x) for x in (result if isinstance(result, list | tuple) else [result])]


def assert_agree(ours, theirs):
    for mine, other in zip(ours, as_arrays(theirs), strict=True):
        assert mine.shape == other.shape and other.any()
        np.testing.assert_allclose(mine, other, rtol=1e-5, atol=1e-4)
