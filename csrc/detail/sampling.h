#pragma once

#include <array>

#include "csrc/core/builder.h"

/// Interpolation, for the ops that read a tensor at real coordinates. A sample is a weighted sum of
/// "taps". Linear interpolation at 2.25 has two: element 2 with weight 0.75, and element 3 with
/// 0.25.
namespace detfuse::detail {

/// A coordinate's whole part, clamped to [lo, hi]; NaN counts as 0. Going through int32 keeps the
/// conversion cheap in kernels.
inline Expr to_index(Expr coordinate, Expr lo, Expr hi) {
  return clamp(cast(cast(coordinate, DType::Int32), DType::Int64), lo, hi);
}

/// The way back, for an axis that is shorter than 2^31.
inline Expr to_coordinate(Expr index, DType type) { return cast(cast(index, DType::Int32), type); }

/// Requires that `to_index` can reach every element of axes with these sizes.
inline void require_addressable(Builder& b, Indices sizes) {
  for (const Expr size : sizes) {
    b.require(le(size, INT32_MAX), "spatial sizes must be below 2^31, got ", sizes);
  }
}

/// One element along an axis, and its share of a result.
struct Tap {
  Expr index;
  Expr weight;
};

/// A tap that counts only where `inside` holds.
struct MaskedTap : Tap {
  Expr inside;
};

/// `total + weight * value`, where a null total is none yet.
inline Expr accumulate(Expr total, Expr weight, Expr value) {
  return total ? fma(weight, value, total) : weight * value;
}

/// Keys' cubic kernel with parameter `a`, at distances in [0, 1] and in [1, 2].
inline Expr cubic_near(Expr x, double a) { return ((a + 2) * x - (a + 3)) * x * x + 1; }
inline Expr cubic_far(Expr x, double a) { return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a; }

/// PyTorch's bicubic weights for the elements at -1, 0, 1 and 2 from a point's whole part.
inline std::array<Expr, 4> cubic_weights(Expr fraction) {
  constexpr double kA = -0.75;
  const Expr rest = 1 - fraction;
  return {cubic_far(fraction + 1, kA), cubic_near(fraction, kA), cubic_near(rest, kA),
          cubic_far(rest + 1, kA)};
}

/// Where output element `d` of a resized axis lies in its source, which moves by `step` for each.
inline Expr source_position(Expr d, Expr step) {
  return step * (to_coordinate(d, step->type) + 0.5) - 0.5;
}

using ResizeTaps = llvm::SmallVector<Tap, 4>;

/// How PyTorch's resizing reads position `x` of an axis whose last index is `last`.
inline ResizeTaps linear_taps(Expr x, Expr last) {
  const Expr inside = max(0, x);
  const Expr low = to_index(inside, literal(last, 0), last);
  const Expr fraction = min(1, inside - to_coordinate(low, x->type));
  return {{low, 1 - fraction}, {min(last, low + 1), fraction}};
}

inline ResizeTaps cubic_taps(Expr x, Expr last) {
  const Expr whole = to_index(floor(x), literal(last, -1), last);
  ResizeTaps taps;
  int offset = -1;
  for (const Expr weight : cubic_weights(min(1, x - to_coordinate(whole, x->type)))) {
    taps.push_back({clamp(whole + offset++, literal(last, 0), last), weight});
  }
  return taps;
}

/// The elements that `at(row, column)` gives, blended along each row and then down the rows.
inline Expr blend(llvm::ArrayRef<Tap> rows, llvm::ArrayRef<Tap> columns,
                  llvm::function_ref<Expr(Expr, Expr)> at) {
  Expr total;
  for (const Tap& row : rows) {
    Expr along;
    for (const Tap& column : columns) {
      along = accumulate(along, column.weight, at(row.index, column.index));
    }
    total = accumulate(total, row.weight, along);
  }
  return total;
}

}  // namespace detfuse::detail
