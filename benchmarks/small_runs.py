"""Calls each workload once on small inputs, without PyTorch, for compute-sanitizer to watch."""

from __future__ import annotations

import functools
import sys
from typing import Any

import detfuse as df

from .workloads import WORKLOADS, map_arrays

SMALL_SIZES: dict[str, dict[str, Any]] = {
    "pooler": {"boxes": 60, "channels": 6},
    "own_pooler": {"boxes": 60, "channels": 6},
    "pooler_train": {"boxes": 60, "channels": 6},
    "own_train": {"boxes": 60, "channels": 6},
    "preprocess": {"batch": 2, "height": 91, "width": 163},
    "proposals": {"batch": 2, "height": 12, "width": 17},
    "nms": {"boxes": 500, "objects": 20},
    "batched_nms": {"boxes": 500, "classes": 7},
    "pillars": {"copies": 1, "channels": 5},
    "voxelize": {"copies": 1},
    "paste_masks": {"masks": 5, "image_size": (70, 101)},
    "assign": {"boxes": 13, "image_size": (100, 150)},
    "lane_gather": {"batch": 2, "anchors": 37},
    "rotated_align": {"boxes": 60, "channels": 6},
    "rotated_iou": {"boxes": 13, "anchors": 101},
    "rotated_nms": {"boxes": 500, "objects": 20},
    "giou": {"boxes": 13, "queries": 101},
    "diou": {"boxes": 13, "queries": 101},
    "ciou_train": {"boxes": 301},
    "roi_pool": {"boxes": 60, "channels": 6},
    "ps_roi_align": {"boxes": 60, "classes": 3},
    "deformable_attention": {"queries": 13, "channels": 6},
    "letterbox": {"batch": 2, "sizes": [(91, 163), (701, 333)]},
    "softmax": {"rows": 37, "columns": 101},
    "layer_norm": {"rows": 37, "columns": 101},
    "transpose": {"rows": 37, "columns": 101},
    "column_sum": {"rows": 37, "columns": 101},
}
"""Keywords for each workload's inputs. Odd sizes leave partial tiles and vectors."""


def main(device: str) -> None:
    # A block from the cache would count as allocated after it is freed, and as written when new.
    df.set_cache_limit(0, device)
    for name, workload in WORKLOADS.items():
        print(name, flush=True)
        inputs = workload.inputs(**SMALL_SIZES[name])
        workload.function(*map_arrays(functools.partial(df.asarray, device=device), inputs))
        df.cuda.synchronize(device)


if __name__ == "__main__":
    main(*sys.argv[1:])
