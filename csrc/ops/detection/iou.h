#pragma once

#include <string_view>

#include "csrc/core/value.h"

/// Intersection over union of upright boxes (x1, y1, x2, y2), its refinements, and their losses.
/// All follow torchvision, except that a ratio whose denominator is 0 counts as 0, so that an empty
/// box gives no NaN. Results are float32, or float64 if a box is.
namespace detfuse {

// Tables: [..., N, 4] and [..., M, 4] give [..., N, M]. The leading axes broadcast.

/// `fmt` is "xyxy", "xywh" or "cxcywh". Boxes that do not overlap give 0.
Value box_iou(const Value& boxes1, const Value& boxes2, std::string_view fmt = "xyxy");
/// GIoU: the IoU, less the share of the enclosing box that neither covers.
Value generalized_box_iou(const Value& boxes1, const Value& boxes2);
/// DIoU: the IoU, less the squared distance of the centres over the enclosing box's squared
/// diagonal.
Value distance_box_iou(const Value& boxes1, const Value& boxes2, const Value& eps = 1e-7);
/// CIoU: the DIoU, less a term for unlike aspects, whose weight passes no gradient.
Value complete_box_iou(const Value& boxes1, const Value& boxes2, const Value& eps = 1e-7);

// Losses: 1 less the measure, for each pair of rows of [..., 4] and [..., 4], which broadcast.
// `eps` is added to every denominator. `reduction` is "none", "sum" or "mean", which is 0 for no
// boxes.

Value generalized_box_iou_loss(const Value& boxes1, const Value& boxes2,
                               std::string_view reduction = "none", const Value& eps = 1e-7);
Value distance_box_iou_loss(const Value& boxes1, const Value& boxes2,
                            std::string_view reduction = "none", const Value& eps = 1e-7);
Value complete_box_iou_loss(const Value& boxes1, const Value& boxes2,
                            std::string_view reduction = "none", const Value& eps = 1e-7);

}  // namespace detfuse
