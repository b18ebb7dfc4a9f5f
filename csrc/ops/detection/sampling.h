#pragma once

#include "csrc/ops/detection/detection.h"

/// Ops that read maps and images at places which boxes, points or sizes give. Coordinates and sums
/// are never computed in a half type, and results have the type of what is read.
namespace detfuse {

/// torchvision's op: [N, C, H, W] gives [K, C, output_size...], the maximum of each bin. NaN is
/// skipped, and an empty bin gives 0. The first maximum in row-major order takes the gradient.
/// `boxes` and `output_size` are as for `roi_align`. A box that is not finite gives a row of NaN.
Value roi_pool(const Value& input, const Boxes& boxes, const Shape& output_size,
               const Value& spatial_scale = 1.0);

/// torchvision's op: an aligned `roi_align` in which each bin has channels of its own. With
/// `output_size` (PH, PW), [N, C * PH * PW, H, W] gives [K, C, PH, PW], whose element (c, i, j)
/// reads channel (c * PH + i) * PW + j.
Value ps_roi_align(const Value& input, const Boxes& boxes, const Shape& output_size,
                   const Value& spatial_scale = 1.0, const Value& sampling_ratio = -1);

/// mmcv's multi-scale deformable attention: for each query and head, the weighted sum of bilinear
/// samples of a pyramid, which is 0 outside its maps. It gives [B, Q, M * D].
///
/// - `value` [B, S, M, D] holds the maps, row by row. Level l has the (height, width) in row l of
///   `spatial_shapes` [L, 2], and starts at `level_start_index[l]`. It must lie within S.
/// - `sampling_locations` [B, Q, M, L, P, 2] are (x, y), where 0..1 spans a map. One that is not
///   finite is outside. `attention_weights` is [B, Q, M, L, P].
Value deformable_attention(const Value& value, const Value& spatial_shapes,
                           const Value& level_start_index, const Value& sampling_locations,
                           const Value& attention_weights);

/// Resizes each of `images`, floats [C, Hi, Wi], to its (height, width) in `sizes` [B, 2], as
/// bilinear `interpolate` does. They go to the top left of a [B, C, canvas...] of zeros.
Value resize_images(const List& images, const Value& sizes, const Shape& canvas);

struct LetterboxOptions {
  /// The padding's value in each channel. Its length sets the number of channels.
  std::vector<Value> color = {114, 114, 114};
  /// YOLO's `auto`: if all images have one size, whole multiples of `stride` are left unpadded.
  bool trim = false;
  /// Stretches each image to `new_shape`, unless `trim` is set.
  bool scale_fill = false;
  /// Whether an image may grow.
  bool scaleup = true;
  Value stride = 32;
};

struct Letterboxed {
  /// [N, height, width, C].
  Value images;
  /// [N, 2], as (x, y): each image's new size over its own, and the pixel at which it starts. They
  /// are float32, or float64 if the images are.
  Value ratios, padding;
};

/// YOLO's letterbox, for a batch: scales each of `images` [Hi, Wi, C] bilinearly to fit
/// `new_shape`, and centres it on `color`. They are floats or small integers. `new_shape` has one
/// entry or two.
Letterboxed letterbox(const List& images, const Shape& new_shape,
                      const LetterboxOptions& options = {});

}  // namespace detfuse
