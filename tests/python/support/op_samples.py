"""Small arguments for each overload in `torch.ops.detfuse` that is one of `detfuse.ops`."""

import torch

from support.oracle import distinct, randint, randn

IOU_KINDS = ("generalized", "distance", "complete")


def _boxes(*shape, seed=0):
    corners = distinct(*shape, 2, seed=seed) * 12
    return torch.cat([corners, corners + 3 + distinct(*shape, 2, seed=seed + 1) * 9], -1)


def _rotated(count, seed=0):
    low, high = _boxes(count, seed=seed).chunk(2, 1)
    return torch.cat([(low + high) / 2, high - low, distinct(count, 1, seed=seed) * 360 - 180], 1)


def _lanes(*shape):
    head = torch.tensor([0.0, 0, 0, 0, 6]).expand(*shape, 5)
    return torch.cat([head, randn(*shape, 6) * 30], -1)


def samples():
    """By overload, keyword arguments that suit both it and the function."""
    rois = torch.cat([randint(0, 2, 5, 1).float(), _boxes(5)], 1)
    box_list, sizes = [_boxes(3), _boxes(2, seed=3)], torch.tensor([[20.0, 24], [18, 22]])
    pooling = {"input": randn(2, 2, 9, 11), "output_size": [2, 3], "spatial_scale": 0.5}
    by_position = pooling | {"input": randn(2, 12, 9, 11)}
    levels = {"features": [randn(2, 2, 6, 8), randn(2, 2, 3, 4)], "scales": [0.25, 0.125]}
    levels |= {"output_size": [2, 2], "canonical_scale": 8.0, "canonical_level": 3}
    scored = {"boxes": _boxes(7), "scores": distinct(7), "iou_threshold": 0.2}
    table = {"boxes1": _boxes(3), "boxes2": _boxes(2, seed=3)}
    pairs = {"boxes1": _boxes(3), "boxes2": _boxes(3, seed=3)}
    limits = {"pre_nms_top_n": 8, "post_nms_top_n": 5, "nms_thresh": 0.5, "min_size": 0.1}
    head = {"class_logits": randn(5, 3), "box_regression": randn(5, 12), "image_shapes": sizes}
    head |= {"score_thresh": 0.1, "nms_thresh": 0.5, "detections_per_img": 4, "min_size": 0.01}
    head |= {"weights": [10.0, 10.0, 5.0, 5.0]}
    points, coors = distinct(9, 4) * 5 - 0.5, randint(0, 2, 9, 3, dtype=torch.int32)
    grid = {"voxel_size": [2.0, 2.0, 2.0], "point_cloud_range": [0.0, 0.0, 0.0, 4.0, 4.0, 4.0]}
    voxels = grid | {"max_num_points": 2, "max_voxels": 5}
    lanes = {"overlap": 30.0, "top_k": 4}
    return {
        "box_iou": table,
        **{f"{kind}_box_iou": table for kind in IOU_KINDS},
        **{f"{kind}_box_iou_loss": pairs for kind in IOU_KINDS},
        "roi_align_rotated": pooling | {"boxes": torch.cat([rois[:, :1], _rotated(5)], 1)},
        "roi_align_rotated.list": pooling | {"boxes": [_rotated(3), _rotated(2, seed=3)]},
        "box_iou_rotated": {"a": _rotated(3), "b": _rotated(2, seed=3)},
        "nms_rotated": scored | {"boxes": _rotated(7)},
        "batched_nms_rotated": scored | {"boxes": _rotated(7), "idxs": randint(0, 2, 7)},
        "roi_align": pooling | {"boxes": rois},
        "roi_align.list": pooling | {"boxes": box_list},
        "multiscale_roi_align": levels | {"boxes": rois},
        "multiscale_roi_align.list": levels | {"boxes": box_list},
        "roi_pool": pooling | {"boxes": rois},
        "roi_pool.list": pooling | {"boxes": box_list},
        "ps_roi_align": by_position | {"boxes": rois},
        "ps_roi_align.list": by_position | {"boxes": box_list},
        "deformable_attention": {
            "value": randn(2, 16, 2, 3), "spatial_shapes": torch.tensor([[3, 4], [2, 2]]),
            "level_start_index": torch.tensor([0, 12]), "attention_weights": randn(2, 5, 2, 2, 3),
            "sampling_locations": distinct(2, 5, 2, 2, 3, 2) * 1.2 - 0.1,
        },
        "letterbox": {
            "images": [randn(5, 7, 3), randn(12, 4, 3)], "new_shape": [8, 9], "color": [0.5] * 3
        },
        "lane_anchor_features": {"features": randn(2, 3, 4, 5), "columns": randint(-1, 7, 6, 4)},
        "decode_boxes": {
            "deltas": randn(3, 4), "boxes": _boxes(3), "weights": [2.0] * 4, "max_log_growth": 4.0
        },
        "clip_boxes_to_image": {"boxes": _boxes(3), "size": [14, 15]},
        "boxes_to_rois": {"boxes": _boxes(5), "counts": torch.tensor([2, 3])},
        "nms": scored,
        "batched_nms": scored | {"idxs": randint(0, 2, 7), "max_output": 5},
        "batched_nms.batch": {
            "boxes": _boxes(2, 9),
            "scores": distinct(2, 9),
            "idxs": randint(0, 2, 2, 9),
            "iou_threshold": 0.3,
        },
        "detect_nms": {
            "boxes": _boxes(2, 7), "scores": distinct(2, 7, 3), "score_threshold": 0.3,
            "iou_threshold": 0.2, "pre_top_k": 9, "max_output": 5,
        },
        "generate_proposals": limits | {
            "scores": distinct(2, 2, 3, 2), "bbox_deltas": randn(2, 8, 3, 2) / 9, "img_size": sizes,
            "anchors": _boxes(12), "variances": torch.ones(12, 4), "eta": 1.0,
            "pixel_offset": False,
        },
        "filter_proposals": limits | {
            "proposals": _boxes(2, 12), "objectness": randn(2, 12), "image_shapes": sizes,
            "num_anchors_per_level": [9, 3], "score_thresh": 0.0,
        },
        "postprocess_detections": head | {"proposals": _boxes(5), "counts": torch.tensor([3, 2])},
        "postprocess_detections.list": head | {"proposals": box_list},
        "paste_masks": {"masks": distinct(3, 4, 4), "boxes": _boxes(3), "image_shape": [14, 15]},
        "lane_nms": lanes | {"proposals": _lanes(7), "scores": distinct(7)},
        "lane_nms.batch": lanes | {"proposals": _lanes(2, 7), "scores": distinct(2, 7)},
        "dynamic_voxelize": grid | {"points": points},
        "dynamic_voxelize.list": grid | {"points": [points, points[:4].clone()]},
        "voxelize": voxels | {"points": points},
        "voxelize.list": voxels | {"points": [points, points[:4].clone()]},
        "dynamic_scatter": {"feats": randn(9, 2), "coors": coors},
        "dynamic_scatter.inverse": {"feats": randn(9, 2), "coors": coors, "reduce_type": "mean"},
        "voxel_to_point": {"features": randn(3, 2), "inverse": randint(-1, 3, 9)},
        "pillar_features": grid | {"points": points, "coors": coors},
        "pillar_scatter": {
            "features": randn(3, 2), "output_shape": [2, 3], "batch_size": 2,
            "coors": torch.tensor([[0, 0, 1, 2], [1, 0, 0, 0], [1, 0, 1, 1]], dtype=torch.int32),
        },
    }  # fmt: skip
