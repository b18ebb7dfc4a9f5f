#pragma once

#include <string>
#include <string_view>

#include "csrc/core/value.h"

/// Padding, resizing and sampling, as in torch.nn.functional. None needs a run-time bounds check.
namespace detfuse {

/// `amounts` holds (before, after) pairs, from the last axis backwards; negative ones crop. `mode`
/// is "constant", "reflect", "replicate" or "circular". Only the first takes a `value`.
Value pad(const Value& x, const std::vector<Value>& amounts, std::string_view mode = "constant",
          const std::optional<Value>& value = {});

struct InterpolateOptions {
  /// Give one of these two, with one entry for each spatial axis or one for all.
  Shape size{};
  std::vector<Value> scale_factor{};
  /// "nearest", "nearest-exact", "linear", "bilinear", "trilinear" or "bicubic".
  std::string mode = "nearest";
  bool align_corners = false;
  bool recompute_scale_factor = false;
  bool antialias = false;
};
/// Resizes the axes after the first two. The nearest modes take any type, and the others floats or
/// integers of 8 or 16 bits, which are blended in float32 and rounded. Bicubic uint8 is rounded
/// after each axis, the last first.
Value interpolate(const Value& x, const InterpolateOptions& options);

/// `x` is [N, C, H, W] and `grid` [N, Ho, Wo, 2], or [N, C, D, H, W] and [N, Do, Ho, Wo, 3]. `mode`
/// is "bilinear", "nearest" or "bicubic"; `padding_mode` is "zeros", "border" or "reflection".
Value grid_sample(const Value& x, const Value& grid, std::string_view mode = "bilinear",
                  std::string_view padding_mode = "zeros", bool align_corners = false);

}  // namespace detfuse
