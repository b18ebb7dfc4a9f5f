#include "csrc/ops/detection/detection.h"
#include "csrc/ops/detection/instances.h"
#include "csrc/ops/detection/iou.h"
#include "csrc/ops/detection/lidar.h"
#include "csrc/ops/detection/rotated.h"
#include "csrc/ops/detection/sampling.h"
#include "csrc/table/entries.h"

namespace detfuse::table {
namespace {

Proposals generate(const Value& scores, const Value& deltas, const Value& sizes,
                   const Value& anchors, const Value& variances, const Value& pre_nms_top_n,
                   const Value& post_nms_top_n, const Value& nms_thresh, const Value& min_size,
                   const Value& eta, bool pixel_offset) {
  return generate_proposals(
      scores, deltas, sizes, anchors, variances,
      {pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset});
}

template <bool kPadded>
Proposals filter(const Value& proposals, const Value& objectness, const Value& sizes,
                 const Shape& levels, const Value& pre_nms_top_n, const Value& post_nms_top_n,
                 const Value& nms_thresh, const Value& score_thresh, const Value& min_size) {
  return filter_proposals(
      proposals, objectness, sizes, levels,
      {pre_nms_top_n, post_nms_top_n, nms_thresh, score_thresh, min_size, kPadded});
}

Detections postprocess(const Value& logits, const Value& regression, const Boxes& proposals,
                       const Value& sizes, const std::optional<Value>& counts,
                       const Value& score_thresh, const Value& nms_thresh, const Value& limit,
                       const BoxWeights& weights, const Value& min_size) {
  const PostprocessOptions options{score_thresh, nms_thresh, limit, weights, min_size};
  const auto* rows = std::get_if<Value>(&proposals);
  if (rows && counts) {
    return postprocess_detections(logits, regression, *rows, *counts, sizes, options);
  }
  if (rows || counts) {
    throw ArgumentError(
        "postprocess_detections: give either a list of proposals, or one tensor and its counts");
  }
  return postprocess_detections(logits, regression, std::get<List>(proposals), sizes, options);
}

Value decorate(const Value& points, const Value& coors, const std::vector<Value>& voxel_size,
               const std::vector<Value>& range, bool cluster_center, bool voxel_center,
               bool distance) {
  return pillar_features(points, coors, voxel_size, range,
                         {cluster_center, voxel_center, distance});
}

Letterboxed fit(const List& images, const Shape& new_shape, const std::vector<Value>& color,
                bool trim, bool scale_fill, bool scaleup, const Value& stride) {
  return letterbox(images, new_shape, {color, trim, scale_fill, scaleup, stride});
}

}  // namespace

void add_detection_ops(Entries& entries) {
#define OP(name) entries.add(#name, detfuse::name)
  // clang-format off
  OP(box_iou); OP(generalized_box_iou); OP(distance_box_iou); OP(complete_box_iou);
  OP(generalized_box_iou_loss); OP(distance_box_iou_loss); OP(complete_box_iou_loss);
  OP(roi_align_rotated); OP(box_iou_rotated); OP(nms_rotated); OP(batched_nms_rotated);
  OP(roi_align); OP(multiscale_roi_align); OP(roi_pool); OP(ps_roi_align); OP(deformable_attention);
  OP(decode_boxes); OP(clip_boxes_to_image); OP(boxes_to_rois); OP(paste_masks);
  OP(nms); OP(batched_nms); OP(detect_nms); OP(lane_nms); OP(lane_anchor_features);
  OP(batched_nms_of_images); OP(resize_images); OP(crop_masks); OP(paste_soft_masks); OP(heatmap_peaks);
  OP(dynamic_voxelize); OP(voxelize); OP(dynamic_scatter); OP(voxel_to_point); OP(pillar_scatter);
  // clang-format on
#undef OP
  entries.add("generate_proposals", generate);
  entries.add("filter_proposals", filter<false>);
  entries.add("filter_proposals_padded", filter<true>);
  entries.add("postprocess_detections", postprocess);
  entries.add("pillar_features", decorate);
  entries.add("letterbox", fit);
}

}  // namespace detfuse::table
