"""What the files in saved/files/ hold. Run this to add those that are missing.

They stand for files that users have saved, so one that exists is never written again. They are also
what `./dev fuzz --target files` starts from.
"""

import collections

import numpy as np
import torch

import detfuse as df
import saved_graphs
from support.oracle import distinct, randint

FOLDER = saved_graphs.FOLDER / "files"

Kept = collections.namedtuple("Kept", ["boxes", "count"])
OFFSETS = np.arange(8, dtype=np.float32).reshape(4, 2).T
CHOSEN = np.array([False, True])


def nested(frame, levels, threshold, *, mode):
    """It has every kind of parameter and of result, and captures arrays."""
    scores = frame["scores"][0] * df.length(levels) if mode == "scaled" else frame["scores"][1]
    boxes = (frame["boxes"] + df.masked_fill(OFFSETS, CHOSEN[:, None], 1).sum(0))[
        scores > threshold
    ]
    df.require(frame["limit"] > 0, "the limit must be positive")
    return {"kept": Kept(boxes[: frame["limit"]], boxes.shape[0]), "rest": [scores, None, "text"]}


def nested_arguments(count=5):
    frame = {
        "boxes": distinct(count, 4),
        "scores": (distinct(count), torch.ones(count)),
        "limit": 3,
    }
    return (frame, [randint(0, 9, 2, 3), randint(0, 9, 1, 4)], 0.5), {"mode": "scaled"}


def calls():
    """By the path within FOLDER: a function, its arguments and its keyword arguments."""
    found = {"nested": (nested, *nested_arguments())}
    for name, (function, arguments) in saved_graphs.calls().items():
        if hasattr(df.ops, name):
            folder = "boxes" if "box" in name or "nms" in name else "ops"
            found[f"{folder}/{name}"] = getattr(df.ops, name), (), arguments[0]
        else:
            found[name] = function, arguments, {}
    return found


def main():
    for name, (function, args, kwargs) in calls().items():
        path = FOLDER / f"{name}.df"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            df.fuse(function).save(path, *args, **kwargs)


if __name__ == "__main__":
    main()
