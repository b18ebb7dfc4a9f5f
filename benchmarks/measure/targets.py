"""What the benchmark holds detfuse to. A speed target is the least speed-up over a named peer."""

from __future__ import annotations

_ON_EITHER_DEVICE: dict[str, dict[str, float]] = {
    "own_pooler": {"built-in": 1 / 1.3},
    "own_train": {"built-in": 1 / 1.3},
    **{name: {"Inductor": 1} for name in ("softmax", "layer_norm", "transpose", "column_sum")},
}
CPU_TARGETS: dict[str, dict[str, float]] = {
    "pooler": {"torchvision": 35},
    "pooler_train": {"torchvision": 50},
    "preprocess": {"torch": 14},
    "proposals": {"torchvision": 30},
    "nms": {"torchvision": 12},
    "batched_nms": {"torchvision": 3},
    "pillars": {"torch": 9, "Inductor": 9},
    "voxelize": {"mmcv": 5},
    "paste_masks": {"torch": 16},
    "assign": {"torch": 14, "Inductor": 14},
    "lane_gather": {"torch": 3, "Inductor": 3},
    **{name: {"detectron2": 2} for name in ("rotated_align", "rotated_iou", "rotated_nms")},
    **{name: {"torchvision": 2} for name in ("giou", "diou", "ciou_train")},
    **{name: {"torchvision": 2} for name in ("roi_pool", "ps_roi_align")},
    "deformable_attention": {"mmcv": 2, "torch": 2},
    "letterbox": {"YOLO": 2, "torch": 2},
    **_ON_EITHER_DEVICE,
}
GPU_TARGETS: dict[str, dict[str, float]] = {
    "pooler": {"torchvision": 2},
    "pooler_train": {"torchvision": 1.5},
    "preprocess": {"Inductor": 1},
    "proposals": {"torchvision": 5},
    "nms": {"torchvision": 2},
    "batched_nms": {"torchvision": 2},
    "pillars": {"torch": 2, "Inductor": 2},
    "voxelize": {},
    "paste_masks": {"Inductor": 1},
    "assign": {"Inductor": 1},
    "lane_gather": {"Inductor": 1},
    **{name: {} for name in ("rotated_align", "rotated_nms")},
    **{name: {"torchvision": 1} for name in ("rotated_iou", "giou", "diou", "ciou_train")},
    **{name: {"torchvision": 1} for name in ("roi_pool", "ps_roi_align")},
    **{name: {"torch": 1} for name in ("deformable_attention", "letterbox")},
    **_ON_EITHER_DEVICE,
}
GPU_COPY_SHARES = {
    "paste_masks": 0.7,
    **dict.fromkeys(("preprocess", "letterbox", "lane_gather"), 0.9),
    **dict.fromkeys(("softmax", "layer_norm", "transpose", "column_sum"), 0.9),
}
"""The least share of the copy rate."""

EMPTY_CACHE_SECONDS = {"cpu": 0.5, "cuda": 2.0}
"""The most that a first call may take beyond a later one."""
WARM_CACHE_SECONDS = 0.03
OVERHEAD_SPEED_UP = 2
"""Of a call on 8 elements, over `torch.compile`'s."""
