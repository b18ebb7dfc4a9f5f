"""mmcv's side of the comparisons. It runs in mmcv's environment, on tensors."""

import mmcv.ops
import torch
from mmcv.ops.multi_scale_deform_attn import (
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn_pytorch,
)


def evaluate(expression, names):
    return eval(expression, vars(mmcv.ops) | names)


def voxelize(points, voxel_size, point_cloud_range, max_num_points, max_voxels, deterministic=True):
    limits = max_num_points, max_voxels
    return mmcv.ops.voxelization(points, voxel_size, point_cloud_range, *limits, deterministic)


def dynamic_voxelize(points, voxel_size, point_cloud_range):
    return voxelize(points, voxel_size, point_cloud_range, -1, -1)


def multiscale_roi_align(features, boxes, output_size, strides):
    """Level by level, as mmdetection does, with the boxes dealt by the FPN paper's rule."""
    rois = torch.cat([torch.nn.functional.pad(x, (1, 0), value=i) for i, x in enumerate(boxes)])
    side = (rois[:, 3:] - rois[:, 1:3]).prod(1).sqrt()
    levels = torch.floor(4 + torch.log2(side / strides[0] / 224 + 1e-8)).clamp(0, len(strides) - 1)
    result = rois.new_empty(len(rois), features[0].shape[1], output_size, output_size)
    for level, (feature, stride) in enumerate(zip(features, strides, strict=True)):
        rows = levels == level
        result[rows] = mmcv.ops.roi_align(feature, rois[rows], output_size, 1 / stride)
    return result


def nms(boxes, scores, iou_threshold):
    return mmcv.ops.nms(boxes, scores, iou_threshold)[1]


def batched_nms(boxes, scores, idxs, iou_threshold):
    """Class by class. Below `split_thr` mmcv shifts the boxes instead, which rounds them."""
    options = {"type": "nms", "iou_threshold": iou_threshold, "split_thr": 0}
    return mmcv.ops.batched_nms(boxes, scores, idxs, options, class_agnostic=True)[1]


def roi_align_rotated(input, rois, output_size, spatial_scale, sampling_ratio, clockwise):
    layer = mmcv.ops.RoIAlignRotated(output_size, spatial_scale, sampling_ratio, True, clockwise)
    return layer(input, rois)


box_iou_rotated = mmcv.ops.box_iou_rotated


def nms_rotated(boxes, scores, iou_threshold):
    return mmcv.ops.nms_rotated(boxes, scores, iou_threshold)[1]


def in_mmcvs_angles(boxes):
    """From detectron2's degrees, which turn the other way."""
    return torch.cat([boxes[:, :-1], -boxes[:, -1:].deg2rad()], 1)


def roi_align_by_degrees(input, rois, *options):
    return roi_align_rotated(input, in_mmcvs_angles(rois), *options, clockwise=True)


def box_iou_by_degrees(a, b):
    return box_iou_rotated(in_mmcvs_angles(a), in_mmcvs_angles(b))


def nms_by_degrees(boxes, scores, iou_threshold):
    return nms_rotated(in_mmcvs_angles(boxes), scores, iou_threshold)


def deformable_attention(value, shapes, starts, locations, weights):
    """mmcv's CPU path takes the levels to lie end to end."""
    wide = value.to(locations.dtype)
    if value.is_cuda:
        kernel = MultiScaleDeformableAttnFunction.apply
        return kernel(wide, shapes, starts, locations, weights, 64).to(value.dtype)
    return multi_scale_deformable_attn_pytorch(wide, shapes, locations, weights).to(value.dtype)


def deformable_attention_gradients(value, shapes, starts, locations, weights, gradient):
    leaves = [x.requires_grad_() for x in (value, locations, weights)]
    with torch.enable_grad():
        result = deformable_attention(value, shapes, starts, locations, weights)
    return list(torch.autograd.grad(result, leaves, gradient))
