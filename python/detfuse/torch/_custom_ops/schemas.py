"""The ops in `torch.ops.detfuse`. Saved graphs name them, so none may ever change or go.

A change to one of `detfuse.ops` gets a new overload. A call that fits none is recorded as `fused`.
"""

from __future__ import annotations

from typing import Any

FUSED = "fused(str record, Tensor[] tensors, SymInt[] integers, float[] reals) -> Tensor[]"

FUSED_BACKWARD = (
    "fused_backward(str record, Tensor[] tensors, SymInt[] integers, float[] reals, "
    "int[] outputs, Tensor[] grads, int[] parameters) -> Tensor[]"
)

_TWO = "(Tensor, Tensor)"
_THREE = "(Tensor, Tensor, Tensor)"
_FOUR = "(Tensor, Tensor, Tensor, Tensor)"
_GRID = "float[] voxel_size, float[] point_cloud_range"
_MULTISCALE = (
    "SymInt[2] output_size, float[] scales, SymInt sampling_ratio=-1, bool aligned=False, "
    'float canonical_scale=224., SymInt canonical_level=4, str level_rule="detectron2"'
)
_BINS = "SymInt[2] output_size, float spatial_scale=1."
_ROI_ALIGN = f"{_BINS}, SymInt sampling_ratio=-1, bool aligned=False"
_ROTATED = f"{_BINS}, SymInt sampling_ratio=0"
_PAIRS = "Tensor boxes1, Tensor boxes2"
_IOU_LOSS = f'{_PAIRS}, str reduction="none", float eps=1e-07'
_POSTPROCESS = (
    "float score_thresh, float nms_thresh, SymInt detections_per_img, float[] weights, "
    "float min_size"
)
_LANES = "Tensor proposals, Tensor scores, float overlap, SymInt top_k, float? score_threshold=None"
_SCATTER = 'Tensor feats, Tensor coors, str reduce_type="max"'
_VOXELS = f"{_GRID}, SymInt max_num_points, SymInt max_voxels"

# Each is the function of its name in `detfuse.ops`, and has that function's names for arguments.
NAMED = (
    'box_iou(Tensor boxes1, Tensor boxes2, str fmt="xyxy") -> Tensor',
    f"generalized_box_iou({_PAIRS}) -> Tensor",
    f"distance_box_iou({_PAIRS}, float eps=1e-07) -> Tensor",
    f"complete_box_iou({_PAIRS}, float eps=1e-07) -> Tensor",
    f"generalized_box_iou_loss({_IOU_LOSS}) -> Tensor",
    f"distance_box_iou_loss({_IOU_LOSS}) -> Tensor",
    f"complete_box_iou_loss({_IOU_LOSS}) -> Tensor",
    f"roi_align_rotated(Tensor input, Tensor boxes, {_ROTATED}) -> Tensor",
    f"roi_align_rotated.list(Tensor input, Tensor[] boxes, {_ROTATED}) -> Tensor",
    "box_iou_rotated(Tensor a, Tensor b) -> Tensor",
    "nms_rotated(Tensor boxes, Tensor scores, float iou_threshold, SymInt? max_output=None) "
    "-> Tensor",
    "batched_nms_rotated(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold, "
    "SymInt? max_output=None) -> Tensor",
    f"roi_align(Tensor input, Tensor boxes, {_ROI_ALIGN}) -> Tensor",
    f"roi_align.list(Tensor input, Tensor[] boxes, {_ROI_ALIGN}) -> Tensor",
    f"multiscale_roi_align(Tensor[] features, Tensor boxes, {_MULTISCALE}) -> Tensor",
    f"multiscale_roi_align.list(Tensor[] features, Tensor[] boxes, {_MULTISCALE}) -> Tensor",
    f"roi_pool(Tensor input, Tensor boxes, {_BINS}) -> Tensor",
    f"roi_pool.list(Tensor input, Tensor[] boxes, {_BINS}) -> Tensor",
    f"ps_roi_align(Tensor input, Tensor boxes, {_BINS}, SymInt sampling_ratio=-1) -> Tensor",
    f"ps_roi_align.list(Tensor input, Tensor[] boxes, {_BINS}, SymInt sampling_ratio=-1) -> Tensor",
    "deformable_attention(Tensor value, Tensor spatial_shapes, Tensor level_start_index, "
    "Tensor sampling_locations, Tensor attention_weights) -> Tensor",
    "letterbox(Tensor[] images, SymInt[2] new_shape, float[] color, bool auto=False, "
    f"bool scale_fill=False, bool scaleup=True, SymInt stride=32) -> {_THREE}",
    "lane_anchor_features(Tensor features, Tensor columns) -> Tensor",
    "decode_boxes(Tensor deltas, Tensor boxes, float[] weights, float max_log_growth) -> Tensor",
    "clip_boxes_to_image(Tensor boxes, SymInt[] size) -> Tensor",
    "boxes_to_rois(Tensor boxes, Tensor counts) -> Tensor",
    "nms(Tensor boxes, Tensor scores, float iou_threshold, SymInt? max_output=None) -> Tensor",
    "batched_nms(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold, "
    "SymInt? max_output=None) -> Tensor",
    "batched_nms.batch(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold, "
    f"SymInt? max_output=None) -> {_TWO}",
    "detect_nms(Tensor boxes, Tensor scores, float score_threshold, float iou_threshold, "
    f"SymInt pre_top_k, SymInt max_output) -> {_FOUR}",
    "generate_proposals(Tensor scores, Tensor bbox_deltas, Tensor img_size, Tensor anchors, "
    "Tensor variances, SymInt pre_nms_top_n, SymInt post_nms_top_n, float nms_thresh, "
    f"float min_size, float eta, bool pixel_offset) -> {_THREE}",
    "filter_proposals(Tensor proposals, Tensor objectness, Tensor image_shapes, "
    "SymInt[] num_anchors_per_level, SymInt pre_nms_top_n, SymInt post_nms_top_n, "
    f"float nms_thresh, float score_thresh, float min_size) -> {_THREE}",
    "postprocess_detections(Tensor class_logits, Tensor box_regression, Tensor proposals, "
    f"Tensor image_shapes, Tensor counts, {_POSTPROCESS}) -> {_FOUR}",
    "postprocess_detections.list(Tensor class_logits, Tensor box_regression, Tensor[] proposals, "
    f"Tensor image_shapes, {_POSTPROCESS}) -> {_FOUR}",
    "paste_masks(Tensor masks, Tensor boxes, SymInt[] image_shape, float threshold=0.5) -> Tensor",
    f"lane_nms({_LANES}) -> Tensor",
    f"lane_nms.batch({_LANES}) -> {_TWO}",
    f"dynamic_voxelize(Tensor points, {_GRID}) -> Tensor",
    f"dynamic_voxelize.list(Tensor[] points, {_GRID}) -> Tensor",
    f"voxelize(Tensor points, {_VOXELS}) -> {_THREE}",
    f"voxelize.list(Tensor[] points, {_VOXELS}) -> {_THREE}",
    f"dynamic_scatter({_SCATTER}) -> {_TWO}",
    f"dynamic_scatter.inverse({_SCATTER}) -> {_THREE}",
    "voxel_to_point(Tensor features, Tensor inverse) -> Tensor",
    f"pillar_features(Tensor points, Tensor coors, {_GRID}, bool with_cluster_center=True, "
    "bool with_voxel_center=True, bool with_distance=False) -> Tensor",
    "pillar_scatter(Tensor features, Tensor coors, SymInt[] output_shape, SymInt batch_size=1, "
    'str out_of_range="raise") -> Tensor',
)

IMPLIED: dict[str, dict[str, Any]] = {
    "generate_proposals": {"return_rois_num": True},
    "postprocess_detections.list": {"counts": None},
    "dynamic_scatter": {"return_inverse": False},
    "dynamic_scatter.inverse": {"return_inverse": True},
}
"""The arguments of a function that an overload stands for, and so does not take."""
