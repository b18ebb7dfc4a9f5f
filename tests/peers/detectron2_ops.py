"""detectron2's side of the comparisons. It runs in detectron2's environment, on tensors."""

import torch
from detectron2 import layers, structures
from detectron2.layers.mask_ops import _do_paste_mask
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch.nn.modules.utils import _pair


def sample_masks(masks, boxes, image_shape):
    """The whole-image path, which detectron2 takes on a GPU, before it applies the threshold."""
    return _do_paste_mask(masks[:, None], boxes, *image_shape, skip_empty=False)[0]


def multiscale_roi_align(
    features,
    boxes,
    output_size,
    scales,
    sampling_ratio,
    aligned,
    canonical_scale=224,
    canonical_level=4,
):
    kind = "ROIAlignV2" if aligned else "ROIAlign"
    pooler = ROIPooler(output_size, scales, sampling_ratio, kind, canonical_scale, canonical_level)
    return pooler(features, [Boxes(item) for item in boxes])


def decode_boxes(deltas, boxes, weights):
    return Box2BoxTransform(weights).apply_deltas(deltas, boxes)


def clip_boxes(boxes, size):
    boxes = Boxes(boxes)
    boxes.clip(size)
    return boxes.tensor


def roi_align_rotated(input, boxes, output_size, spatial_scale, sampling_ratio):
    layer = layers.ROIAlignRotated(_pair(output_size), spatial_scale, sampling_ratio)
    return layer(input, boxes)


def roi_align_rotated_gradient(gradient, input, *arguments):
    result = roi_align_rotated(input.requires_grad_(), *arguments)
    return torch.autograd.grad(result, input, gradient)[0]


def evaluate(expression, names):
    modeling = {"ROIPooler": ROIPooler, "Box2BoxTransform": Box2BoxTransform}
    return eval(expression, vars(layers) | vars(structures) | modeling | names)


box_iou_rotated = layers.rotated_boxes.pairwise_iou_rotated
nms_rotated = layers.nms_rotated
batched_nms_rotated = layers.batched_nms_rotated
