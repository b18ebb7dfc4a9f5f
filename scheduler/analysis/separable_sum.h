#pragma once

#include <optional>

#include "ir/core/expr.h"

/// Finds the sums that sample a tensor on a grid whose rows and columns are placed independently.
/// However such a sum is written, it comes to this for each channel c and each bin (p, q):
///
///     sum(i, j, row tap s, column tap t:  wy(p, i, s) * wx(q, j, t) * x[c, y(p, i, s), x(q, j,
///     t)])
///
/// The weights and indices of one axis then serve all channels, and all bins of the other axis.
namespace detfuse::scheduler {

/// One element along an axis that a sample reads if `mask` holds, and its share of the result.
struct Tap {
  ir::Expr index;
  ir::Expr weight;
  ir::Expr mask;
  bool operator==(const Tap&) const = default;
};

/// The samples along one axis of the source.
struct SampledAxis {
  /// Which of the Load's indices they give.
  size_t dimension = 0;
  /// The axis of the result that moves them, and not those of the other axis. Null if none does.
  ir::Expr bin;
  /// The loop over a bin's samples. Null if it has been written out, as more taps.
  ir::Expr sample;
  llvm::SmallVector<Tap, 4> taps;
};

struct SeparableSum {
  /// The result of the outer loop, which is that over the rows of samples.
  ir::Expr sum;
  SampledAxis rows, columns;
  /// An axis of the result on which no tap depends.
  ir::Expr channel;
  /// One of the Loads, and its value in the type of the sum.
  ir::Expr load;
  ir::Expr element;
  /// What a row of samples adds even if it reads nothing: 0, or NaN for a factor that is not
  /// finite. Null if it has no such factor.
  ir::Expr unread;
};

/// The sum in `values`, which are expressions of `axes`, if it is their only loop over channels and
/// is separable. Data must place its samples, and each must have several taps.
std::optional<SeparableSum> find_separable_sum(llvm::ArrayRef<ir::Expr> values,
                                               llvm::ArrayRef<ir::Expr> axes);

}  // namespace detfuse::scheduler
