#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "csrc/core/list.h"
#include "csrc/ops/tensor/primitives.h"

/// Detection ops. Boxes are (x1, y1, x2, y2) and sizes (height, width). Coordinates, areas and sums
/// are never computed in a half type.
namespace detfuse {

/// The centre's offsets in x and y and the logarithms of the growth in width and height, each times
/// its weight, are a box's deltas.
using BoxWeights = std::array<Value, 4>;
/// log(1000 / 16), the usual cap on the logarithm of a side's growth.
inline constexpr double kMaxLogGrowth = 4.135166556742356;

/// torchvision's BoxCoder: moves `boxes` by `deltas`. Both are [..., 4], and they broadcast.
Value decode_boxes(const Value& deltas, const Value& boxes,
                   const BoxWeights& weights = {1.0, 1.0, 1.0, 1.0},
                   const Value& max_log_growth = kMaxLogGrowth);

/// Clamps [..., 4] to [0, width] and [0, height]. NaN stays NaN.
Value clip_boxes_to_image(const Value& boxes, const Shape& size);

/// A [K, 5] tensor whose first column is the image index, one [Ki, 4] tensor for each image, or
/// [N, L, 4] with L for each. The last two need no run-time bounds check, and so no host wait.
using Boxes = std::variant<Value, List>;

/// The [R, 5] form of `boxes` [R, 4], of which image i has the next `counts[i]`. Rows past the sum
/// of `counts` are padding, and go to the last image.
Value boxes_to_rois(const Value& boxes, const Value& counts);

/// torchvision's op: [N, C, H, W] gives [K, C, output_size...]. `output_size` has one entry or two.
/// It and `sampling_ratio` are fixed in the graph. A box that is not finite gives a row of NaN.
Value roi_align(const Value& input, const Boxes& boxes, const Shape& output_size,
                const Value& spatial_scale = 1.0, const Value& sampling_ratio = -1,
                bool aligned = false);

/// detectron2's ROIPooler: `roi_align` from the level of a pyramid that suits each box's area.
/// `scales` are fixed in the graph, and are powers of two, each half of the one before.
/// `level_rule` is "detectron2" or "torchvision": they differ for a box just short of a level.
Value multiscale_roi_align(const std::vector<Value>& features, const Boxes& boxes,
                           const Shape& output_size, const std::vector<Value>& scales,
                           const Value& sampling_ratio = -1, bool aligned = false,
                           const Value& canonical_scale = 224, const Value& canonical_level = 4,
                           std::string_view level_rule = "detectron2");

// Suppression is greedy, by falling score, and the lower index goes first among equal scores. A
// kept box removes those whose IoU with it is above the threshold. A box with a NaN score, or a
// corner that is not finite, is not kept and removes none. Thresholds and limits may change from
// call to call. Indices and labels are int64, and counts int32.

/// torchvision's op: the indices of the kept rows of `boxes` [N, 4], best first. It stops after
/// `max_output` of them.
Value nms(const Value& boxes, const Value& scores, const Value& iou_threshold,
          const std::optional<Value>& max_output = {});

/// The same, where a box only removes those of its own class, `idxs` [N].
Value batched_nms(const Value& boxes, const Value& scores, const Value& idxs,
                  const Value& iou_threshold, const std::optional<Value>& max_output = {});

/// The same for each image of `boxes` [B, N, 4], `scores` [B, N] and `idxs` [B, N]. Its positions
/// are [B, min(max_output, N)], padded with -1, so no size comes from data.
KeptPositions batched_nms_of_images(const Value& boxes, const Value& scores, const Value& idxs,
                                    const Value& iou_threshold,
                                    const std::optional<Value>& max_output = {});

struct Detections {
  Value boxes, scores, labels;
  /// [B]: how many each image has.
  Value counts;
};

/// The end of a one-stage detector, for `boxes` [B, N, 4] and `scores` [B, N, C]. Of each image's
/// pairs of a box and a class that score above `score_threshold`, the best `pre_top_k` go through
/// NMS by class. Results are [B, max_output, ...], padded with zeros and the label -1, so no size
/// comes from data.
Detections detect_nms(const Value& boxes, const Value& scores, const Value& score_threshold,
                      const Value& iou_threshold, const Value& pre_top_k, const Value& max_output);

/// The rows of all images, end to end.
struct Proposals {
  Value boxes, scores;
  /// [B]: how many rows each image has.
  Value counts;
};

struct GenerateProposalsOptions {
  /// These two set no limit unless they are positive.
  Value pre_nms_top_n = 6000;
  Value post_nms_top_n = 1000;
  /// Unless it is positive there is no NMS, and `post_nms_top_n` does not apply.
  Value nms_thresh = 0.5;
  /// Less than 1 counts as 1.
  Value min_size = 0.1;
  /// Must be at least 1: the threshold does not adapt.
  Value eta = 1.0;
  /// Whether a side is x2 - x1 + 1.
  bool pixel_offset = false;
};

/// Paddle's op. `scores` is [B, A, H, W], `bbox_deltas` [B, 4 A, H, W] and `img_size` [B, 2].
/// `anchors` and `variances` are [H, W, A, 4] or [H W A, 4]. It gives boxes [R, 4] and scores
/// [R, 1].
Proposals generate_proposals(const Value& scores, const Value& bbox_deltas, const Value& img_size,
                             const Value& anchors, const Value& variances,
                             const GenerateProposalsOptions& options = {});

struct FilterProposalsOptions {
  /// For each level.
  Value pre_nms_top_n = 1000;
  Value post_nms_top_n = 1000;
  Value nms_thresh = 0.7;
  Value score_thresh = 0.0;
  Value min_size = 1e-3;
  /// Results are [B, L, ...] instead, with zeros past each count, so no size comes from data.
  bool padded = false;
};

/// torchvision's RPN filter, for `proposals` [B, A, 4], their logits `objectness` [B, A] and
/// `image_shapes` [B, 2]. It gives boxes [R, 4] and probabilities [R].
Proposals filter_proposals(const Value& proposals, const Value& objectness,
                           const Value& image_shapes, const Shape& num_anchors_per_level,
                           const FilterProposalsOptions& options = {});

struct PostprocessOptions {
  Value score_thresh = 0.05;
  Value nms_thresh = 0.5;
  Value detections_per_img = 100;
  BoxWeights weights = {10.0, 10.0, 5.0, 5.0};
  Value min_size = 1e-2;
};

/// The end of torchvision's box head, for `class_logits` [R, C] with the background first,
/// `box_regression` [R, 4 C], one [Ri, 4] of `proposals` for each image, and `image_shapes` [B, 2].
/// It gives the rows of all images end to end: boxes [D, 4], scores [D] and labels [D].
Detections postprocess_detections(const Value& class_logits, const Value& box_regression,
                                  const List& proposals, const Value& image_shapes,
                                  const PostprocessOptions& options = {});
/// The same, for `proposals` [R, 4] of which image i has the next `counts[i]`. Rows past the sum of
/// `counts` are ignored. `proposals` may also be [B, L, 4], of which image i has the first
/// `counts[i]`, with R = B L. Results are then [B, D, ...], with zeros past each count, so no size
/// comes from data.
Detections postprocess_detections(const Value& class_logits, const Value& box_regression,
                                  const Value& proposals, const Value& counts,
                                  const Value& image_shapes,
                                  const PostprocessOptions& options = {});

/// detectron2's op: stretches each of `masks` [K, MH, MW] over its box, and gives bool [K, H, W]:
/// where it is at least `threshold`. A negative threshold gives uint8, 255 times the mask, so its
/// sign is fixed in the graph.
Value paste_masks(const Value& masks, const Value& boxes, const Shape& image_shape,
                  const Value& threshold = 0.5);

/// LaneATT's anchor pooling. `features` is [B, C, Hf, W] and `columns` integers [A, H], H <= Hf.
/// out[b, a, c, h, 0] is features[b, c, h, min(u, W - 1)] for u = columns[a, h], or 0 unless
/// 0 <= u <= W.
Value lane_anchor_features(const Value& features, const Value& columns);

struct KeptLanes {
  /// [kept] for one image. For a batch, [B, top_k], padded with -1.
  Value indices;
  /// 0-d, or [B].
  Value counts;
};

/// LaneATT's NMS, for `proposals` [N, 5 + S] and `scores` [N], or a batch of both. A row holds two
/// logits, start y, start x, length and S values of x. A kept lane removes those whose mean
/// distance from it, over the rows that both cover, is below `overlap`. Only lanes that score above
/// `score_threshold` take part.
KeptLanes lane_nms(const Value& proposals, const Value& scores, const Value& overlap,
                   const Value& top_k, const std::optional<Value>& score_threshold = {});

}  // namespace detfuse
