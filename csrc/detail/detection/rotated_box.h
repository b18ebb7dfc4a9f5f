#pragma once

#include <array>

#include "csrc/core/builder.h"

/// The geometry of rotated boxes.
namespace detfuse::detail {

struct RotatedBox {
  /// The centre.
  Expr x, y;
  Expr half_width, half_height;
  /// The width runs along (cos, -sin), and the height along (sin, cos).
  Expr cos, sin;
  /// Its area over the product of its half sides: 4, or 0 for a box that counts as empty, or NaN
  /// for one that is not finite.
  Expr solidity;
  /// What `zoom_for` gives for the side of a square of its area.
  Expr zoom;

  Expr area() const { return half_width * half_height * solidity; }
};

/// Intersection over union. Whatever the finite numbers of the boxes, it is in 0..1.
Expr iou(const RotatedBox& a, const RotatedBox& b);

/// False only if the true IoU is not above `threshold`: see Core. In a Suppress's test, it shows
/// which pairs need no other.
Expr cores_meet(const RotatedBox& a, const RotatedBox& b, Expr threshold);

/// Rows of a tensor [N, 5]. Each field is a Map of its own, so that a sine is taken once for each
/// box and not for each pair.
class RotatedBoxes {
 public:
  /// Box i is row `row_of(i)`, or empty if there is no such row.
  RotatedBoxes(Builder& b, const Source& rows, DType type, llvm::function_ref<Expr(Expr)> row_of);

  RotatedBox operator()(Indices at) const;

 private:
  std::array<Source, 8> fields_;
};

}  // namespace detfuse::detail
