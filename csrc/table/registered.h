#pragma once

#include <array>
#include <cstddef>
#include <optional>

/// The ops in `torch.ops.detfuse`, which the Python package and hosts/libtorch/ both register from
/// here. Saved graphs name them, so none may ever change or go: a change gets a new overload.
///
/// This is only data, so that a client of the C interface can include it.
namespace detfuse::table {

/// Any fused function, whose ops the record holds.
inline constexpr const char* kFusedSchema =
    "fused(str record, Tensor[] tensors, SymInt[] integers, float[] reals) -> Tensor[]";

/// From the `grads` of some `outputs` of `fused`, those of some of its record's `parameters`.
inline constexpr const char* kFusedBackwardSchema =
    "fused_backward(str record, Tensor[] tensors, SymInt[] integers, float[] reals, int[] outputs, "
    "Tensor[] grads, int[] parameters) -> Tensor[]";

/// One of `detfuse.ops`. It passes its arguments, in order, to the table's op of its name, and
/// returns the first of that op's results.
struct NamedOp {
  /// Its names for arguments are those of the Python function.
  const char* schema;
  /// The table's op, if that has another name.
  const char* op = nullptr;
  /// Where that op takes a None that the schema leaves out.
  std::optional<size_t> none_at = {};
  /// The rank of the first argument, where that decides between overloads.
  std::optional<int> rank = {};
};

inline constexpr auto kNamedOps = std::to_array<NamedOp>({
    {"box_iou(Tensor boxes1, Tensor boxes2, str fmt=\"xyxy\") -> Tensor"},
    {"generalized_box_iou(Tensor boxes1, Tensor boxes2) -> Tensor"},
    {"distance_box_iou(Tensor boxes1, Tensor boxes2, float eps=1e-07) -> Tensor"},
    {"complete_box_iou(Tensor boxes1, Tensor boxes2, float eps=1e-07) -> Tensor"},
    {"generalized_box_iou_loss(Tensor boxes1, Tensor boxes2, str reduction=\"none\", float "
     "eps=1e-07) -> Tensor"},
    {"distance_box_iou_loss(Tensor boxes1, Tensor boxes2, str reduction=\"none\", float eps=1e-07) "
     "-> Tensor"},
    {"complete_box_iou_loss(Tensor boxes1, Tensor boxes2, str reduction=\"none\", float eps=1e-07) "
     "-> Tensor"},
    {"roi_align_rotated(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale=1., "
     "SymInt sampling_ratio=0) -> Tensor"},
    {"roi_align_rotated.list(Tensor input, Tensor[] boxes, SymInt[2] output_size, float "
     "spatial_scale=1., SymInt sampling_ratio=0) -> Tensor"},
    {"box_iou_rotated(Tensor a, Tensor b) -> Tensor"},
    {"nms_rotated(Tensor boxes, Tensor scores, float iou_threshold, SymInt? max_output=None) -> "
     "Tensor"},
    {"batched_nms_rotated(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold, SymInt? "
     "max_output=None) -> Tensor"},
    {"roi_align(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale=1., SymInt "
     "sampling_ratio=-1, bool aligned=False) -> Tensor"},
    {"roi_align.list(Tensor input, Tensor[] boxes, SymInt[2] output_size, float spatial_scale=1., "
     "SymInt sampling_ratio=-1, bool aligned=False) -> Tensor"},
    {"multiscale_roi_align(Tensor[] features, Tensor boxes, SymInt[2] output_size, float[] scales, "
     "SymInt sampling_ratio=-1, bool aligned=False, float canonical_scale=224., SymInt "
     "canonical_level=4, str level_rule=\"detectron2\") -> Tensor"},
    {"multiscale_roi_align.list(Tensor[] features, Tensor[] boxes, SymInt[2] output_size, float[] "
     "scales, SymInt sampling_ratio=-1, bool aligned=False, float canonical_scale=224., SymInt "
     "canonical_level=4, str level_rule=\"detectron2\") -> Tensor"},
    {"roi_pool(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale=1.) -> "
     "Tensor"},
    {"roi_pool.list(Tensor input, Tensor[] boxes, SymInt[2] output_size, float spatial_scale=1.) "
     "-> Tensor"},
    {"ps_roi_align(Tensor input, Tensor boxes, SymInt[2] output_size, float spatial_scale=1., "
     "SymInt sampling_ratio=-1) -> Tensor"},
    {"ps_roi_align.list(Tensor input, Tensor[] boxes, SymInt[2] output_size, float "
     "spatial_scale=1., SymInt sampling_ratio=-1) -> Tensor"},
    {"deformable_attention(Tensor value, Tensor spatial_shapes, Tensor level_start_index, Tensor "
     "sampling_locations, Tensor attention_weights) -> Tensor"},
    {"letterbox(Tensor[] images, SymInt[2] new_shape, float[] color, bool auto=False, bool "
     "scale_fill=False, bool scaleup=True, SymInt stride=32) -> (Tensor, Tensor, Tensor)"},
    {"lane_anchor_features(Tensor features, Tensor columns) -> Tensor"},
    {"decode_boxes(Tensor deltas, Tensor boxes, float[] weights, float max_log_growth) -> Tensor"},
    {"clip_boxes_to_image(Tensor boxes, SymInt[] size) -> Tensor"},
    {"boxes_to_rois(Tensor boxes, Tensor counts) -> Tensor"},
    {"nms(Tensor boxes, Tensor scores, float iou_threshold, SymInt? max_output=None) -> Tensor"},
    {.schema = "batched_nms(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold, SymInt? "
               "max_output=None) -> Tensor",
     .rank = 2},
    {.schema = "batched_nms.batch(Tensor boxes, Tensor scores, Tensor idxs, float iou_threshold, "
               "SymInt? max_output=None) -> (Tensor, Tensor)",
     .op = "batched_nms_of_images",
     .rank = 3},
    {"detect_nms(Tensor boxes, Tensor scores, float score_threshold, float iou_threshold, SymInt "
     "pre_top_k, SymInt max_output) -> (Tensor, Tensor, Tensor, Tensor)"},
    {"generate_proposals(Tensor scores, Tensor bbox_deltas, Tensor img_size, Tensor anchors, "
     "Tensor variances, SymInt pre_nms_top_n, SymInt post_nms_top_n, float nms_thresh, float "
     "min_size, float eta, bool pixel_offset) -> (Tensor, Tensor, Tensor)"},
    {"filter_proposals(Tensor proposals, Tensor objectness, Tensor image_shapes, SymInt[] "
     "num_anchors_per_level, SymInt pre_nms_top_n, SymInt post_nms_top_n, float nms_thresh, float "
     "score_thresh, float min_size) -> (Tensor, Tensor, Tensor)"},
    {"postprocess_detections(Tensor class_logits, Tensor box_regression, Tensor proposals, Tensor "
     "image_shapes, Tensor counts, float score_thresh, float nms_thresh, SymInt "
     "detections_per_img, float[] weights, float min_size) -> (Tensor, Tensor, Tensor, Tensor)"},
    {.schema =
         "postprocess_detections.list(Tensor class_logits, Tensor box_regression, Tensor[] "
         "proposals, Tensor image_shapes, float score_thresh, float nms_thresh, SymInt "
         "detections_per_img, float[] weights, float min_size) -> (Tensor, Tensor, Tensor, Tensor)",
     .none_at = 4},
    {"paste_masks(Tensor masks, Tensor boxes, SymInt[] image_shape, float threshold=0.5) -> "
     "Tensor"},
    {.schema = "lane_nms(Tensor proposals, Tensor scores, float overlap, SymInt top_k, float? "
               "score_threshold=None) -> Tensor",
     .rank = 2},
    {.schema = "lane_nms.batch(Tensor proposals, Tensor scores, float overlap, SymInt top_k, "
               "float? score_threshold=None) -> (Tensor, Tensor)",
     .rank = 3},
    {"dynamic_voxelize(Tensor points, float[] voxel_size, float[] point_cloud_range) -> Tensor"},
    {"dynamic_voxelize.list(Tensor[] points, float[] voxel_size, float[] point_cloud_range) -> "
     "Tensor"},
    {"voxelize(Tensor points, float[] voxel_size, float[] point_cloud_range, SymInt "
     "max_num_points, SymInt max_voxels) -> (Tensor, Tensor, Tensor)"},
    {"voxelize.list(Tensor[] points, float[] voxel_size, float[] point_cloud_range, SymInt "
     "max_num_points, SymInt max_voxels) -> (Tensor, Tensor, Tensor)"},
    {"dynamic_scatter(Tensor feats, Tensor coors, str reduce_type=\"max\") -> (Tensor, Tensor)"},
    {"dynamic_scatter.inverse(Tensor feats, Tensor coors, str reduce_type=\"max\") -> (Tensor, "
     "Tensor, Tensor)"},
    {"voxel_to_point(Tensor features, Tensor inverse) -> Tensor"},
    {"pillar_features(Tensor points, Tensor coors, float[] voxel_size, float[] point_cloud_range, "
     "bool with_cluster_center=True, bool with_voxel_center=True, bool with_distance=False) -> "
     "Tensor"},
    {"pillar_scatter(Tensor features, Tensor coors, SymInt[] output_shape, SymInt batch_size=1, "
     "str out_of_range=\"raise\") -> Tensor"},
});

}  // namespace detfuse::table
