#pragma once

#include <optional>

#include "csrc/core/list.h"

/// What a detector's heads for masks and keypoints need, for all of a batch's objects at once. None
/// of these has a size from data or a run-time check.
namespace detfuse {

/// Mask R-CNN's targets, [B, L, side, side]: `roi_align`, with adaptive sampling, of mask
/// `objects[b, l]` of `masks[b]` under `boxes[b, l]`. Each of `masks` is [Gi, Hi, Wi], of any type,
/// and a mask that is not there gives zeros. With `sizes` [B, 2], an image's masks are read as if
/// nearest `interpolate` had brought them to its (height, width).
Value crop_masks(const List& masks, const Value& boxes, const Value& objects, const Value& side,
                 bool aligned = false, const std::optional<Value>& sizes = {});

/// torchvision's `paste_masks_in_image`: `masks` [K, M, M] and `boxes` [K, 4] give [K, H, W]. A
/// mask gets a border of zeros, and is resized to its box, which is grown likewise and cut to whole
/// pixels.
Value paste_soft_masks(const Value& masks, const Value& boxes, const Shape& image_shape);

struct Peaks {
  /// [K, P, 2]: x and y in the image.
  Value points;
  /// [K, P].
  Value scores;
};

/// Where each of `maps` [K, P, H, W] is greatest, once bicubic `interpolate` has brought it to the
/// size of its box in `boxes` [K, 4], rounded up to between 1 and 32,768 pixels. The first in row
/// order wins a tie. The resized maps are never stored.
Peaks heatmap_peaks(const Value& maps, const Value& boxes);

}  // namespace detfuse
