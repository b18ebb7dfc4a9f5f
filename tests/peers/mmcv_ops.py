"""mmcv's side of the comparisons. It runs in mmcv's environment, on tensors."""

import mmcv.ops


def voxelize(points, voxel_size, point_cloud_range, max_num_points, max_voxels):
    return mmcv.ops.voxelization(points, voxel_size, point_cloud_range, max_num_points, max_voxels)


def dynamic_voxelize(points, voxel_size, point_cloud_range):
    return voxelize(points, voxel_size, point_cloud_range, -1, -1)


def nms(boxes, scores, iou_threshold):
    return mmcv.ops.nms(boxes, scores, iou_threshold)[1]


def batched_nms(boxes, scores, idxs, iou_threshold):
    """Class by class. Below `split_thr` mmcv shifts the boxes instead, which rounds them."""
    options = {"type": "nms", "iou_threshold": iou_threshold, "split_thr": 0}
    return mmcv.ops.batched_nms(boxes, scores, idxs, options, class_agnostic=True)[1]
