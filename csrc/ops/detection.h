#pragma once

#include <string_view>

#include "csrc/list.h"

/// Detection ops. Boxes are (x1, y1, x2, y2) and sizes (height, width). Coordinates, areas and sums
/// are never computed in a half type.
namespace detfuse {

/// [N, 4] and [M, 4] give [N, M]. `fmt` is "xyxy", "xywh" or "cxcywh". Boxes that do not overlap
/// give 0, empty ones included.
Value box_iou(const Value& boxes1, const Value& boxes2, std::string_view fmt = "xyxy");

/// A [K, 5] tensor whose first column is the image index, or one [Ki, 4] tensor for each image. The
/// list needs no run-time bounds check, and so no host wait.
using Boxes = std::variant<Value, List>;

/// torchvision's op: [N, C, H, W] gives [K, C, output_size...]. `output_size` has one entry or two.
/// It and `sampling_ratio` are fixed in the graph. A box that is not finite gives a row of NaN.
Value roi_align(const Value& input, const Boxes& boxes, const Shape& output_size,
                const Value& spatial_scale = 1.0, const Value& sampling_ratio = -1,
                bool aligned = false);

/// detectron2's ROIPooler: `roi_align` from the level of a pyramid that suits each box's area.
/// `scales` are fixed in the graph, and are powers of two, each half of the one before.
Value multiscale_roi_align(const std::vector<Value>& features, const Boxes& boxes,
                           const Shape& output_size, const std::vector<Value>& scales,
                           const Value& sampling_ratio = -1, bool aligned = false,
                           const Value& canonical_scale = 224, const Value& canonical_level = 4);

/// LaneATT's anchor pooling. `features` is [B, C, Hf, W] and `columns` integers [A, H], H <= Hf.
/// out[b, a, c, h, 0] is features[b, c, h, min(u, W - 1)] for u = columns[a, h], or 0 unless
/// 0 <= u <= W.
Value lane_anchor_features(const Value& features, const Value& columns);

}  // namespace detfuse
