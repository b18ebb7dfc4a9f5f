#pragma once

#include "csrc/ops/detection/detection.h"

/// detectron2's ops on rotated boxes: (centre x, centre y, width, height, angle). The angle is in
/// degrees, anticlockwise on an image whose y points down.
namespace detfuse {

/// `roi_align` with `aligned`, along the boxes' own axes. `boxes` is [K, 6] with the image index
/// first, or one [Ki, 5] for each image. A box that is not finite gives a row of NaN. No
/// gradient reaches a box.
Value roi_align_rotated(const Value& input, const Boxes& boxes, const Shape& output_size,
                        const Value& spatial_scale = 1.0, const Value& sampling_ratio = 0);

/// [N, 5] and [M, 5] give [N, M], in 0..1, with gradients to both. A box whose area is not positive
/// overlaps nothing, and one that is not finite gives NaN.
Value box_iou_rotated(const Value& first, const Value& second);

/// `nms` and `batched_nms`, for `boxes` [N, 5]. A box whose IoU would be NaN is not kept.
Value nms_rotated(const Value& boxes, const Value& scores, const Value& iou_threshold,
                  const std::optional<Value>& max_output = {});
Value batched_nms_rotated(const Value& boxes, const Value& scores, const Value& idxs,
                          const Value& iou_threshold, const std::optional<Value>& max_output = {});

}  // namespace detfuse
