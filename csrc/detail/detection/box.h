#pragma once

#include <array>

#include "csrc/core/promotion.h"
#include "csrc/detail/pointwise.h"

/// The geometry of one upright box.
namespace detfuse::detail {

struct Box {
  Expr x1, y1, x2, y2;

  /// The box whose corners are `column(0)` to `column(3)`.
  static Box of(llvm::function_ref<Expr(int)> column) {
    return {column(0), column(1), column(2), column(3)};
  }
  /// The row of `boxes` that `row` leads to, or zeros if there is none.
  static Box read(const Source& boxes, Indices row, DType type);

  std::array<Expr, 4> corners() const { return {x1, y1, x2, y2}; }
  Expr width() const { return x2 - x1; }
  Expr height() const { return y2 - y1; }
  Expr area() const { return width() * height(); }
  Expr is_finite() const;
  Box clipped(Expr bottom, Expr right) const;
};

// Unlike Op::Min and Op::Max these need not pass NaN on, so each is one instruction.
inline Expr lesser(Expr a, Expr b) { return select(lt(a, b), a, b); }
inline Expr greater(Expr a, Expr b) { return select(gt(a, b), a, b); }

/// to - from, and 1 more if `inclusive`.
inline Expr side(Expr from, Expr to, bool inclusive) {
  return inclusive ? to - from + 1 : to - from;
}

/// The power of two that brings `size`, which is not negative, to between 1 and 2, or as near as a
/// normal number can. Multiplying by it rounds nothing, and keeps products within range.
Expr zoom_for(Expr size);
/// The same, for the area of a box, even if that overflows or underflows. An empty box has 1.
Expr zoom_for_area(Expr width, Expr height);
/// width * height * zoom, in an order that stays within range.
inline Expr zoomed_area(Expr width, Expr height, Expr zoom) { return (width * zoom) * height; }

/// Two boxes have an IoU above a threshold only if their cores meet. A core is what is left of a
/// box's bounds when each side has moved inward. This holds for rotated boxes too.
struct Core {
  explicit Core(Expr iou_threshold);

  /// A side moves in by this share of the bounds' length, and out by `slack`. They leave room for
  /// rounding. Below a threshold of 0, the slack is infinite.
  Expr share, slack;
};

/// The type in which coordinates from tensors of these types are computed.
constexpr DType coordinate_type(DType a, DType b = DType::Float32) {
  return promote(promote(a, b), DType::Float32);
}

/// A tensor of any type but bool.
Source numbers(Builder& b, const Value& x, std::string_view what);
/// A tensor of numbers of shape [N, fields].
Source box_rows(Builder& b, const Value& boxes, std::string_view what, int fields = 4);
/// A tensor of numbers of shape [B, N, 4].
Source boxes_of_images(Builder& b, const Value& boxes, std::string_view what);
/// A tensor of numbers of shape [..., 4].
Source quadruples(Builder& b, const Value& x, std::string_view what);
/// A tensor of numbers that holds (height, width) for each of `images`.
Source image_sizes(Builder& b, const Value& sizes, Expr images, std::string_view what);

/// `anchor` moved by `deltas` (dx, dy, dw, dh), from which the weights have been taken out.
/// Coordinates are computed in torchvision's order.
Box decode(const Box& anchor, const std::array<Expr, 4>& deltas, Expr max_log_growth,
           bool inclusive = false);

}  // namespace detfuse::detail
