#pragma once

#include <llvm/ADT/STLExtras.h>

#include <vector>

#include "ir/core/expr.h"

/// Finds what rules out a conflict between two items of a Suppress, by looking at each item alone.
/// A schedule can then keep such items apart, and need not test them against each other.
///
///     conflict:  label[i] == label[j] and abs(x[i] - x[j]) < r and costly(i, j)
///     gives:     the key label[j], and an extent a little wider than x[j] - r / 2 to x[j] + r / 2
///
/// It knows equalities, intervals that overlap, distances below a bound, and a product of shared
/// lengths above a bound, as in an IoU. A stage may also declare its extents.
namespace detfuse::scheduler {

/// An interval of float32. Two are apart if one's `high` is below the other's `low`, so an end that
/// is NaN rules nothing out.
struct Extent {
  ir::Expr low;
  ir::Expr high;
};

/// All of its expressions are of the later item, j.
struct Separation {
  /// From the operands and the axes of a Suppress.
  Separation(llvm::ArrayRef<ir::Expr> operands, llvm::ArrayRef<ir::Expr> axes);

  /// Items do not conflict if a key differs, or if their extents are apart on some axis.
  ir::Exprs keys;
  std::vector<Extent> extents;

  bool empty() const { return keys.empty() && extents.empty(); }
  /// An int32 of kHashBits that is the same for equal keys, and spreads consecutive ones evenly.
  ir::Expr hash() const;
  static constexpr int kHashBits = 16;

  /// Replaces each of its expressions.
  void rewrite(llvm::function_ref<ir::Expr(ir::Expr)> rule);
  /// False only if this item and the one that `other` describes cannot conflict. It is not empty.
  ir::Expr may_conflict_with(const Separation& other) const;
};

}  // namespace detfuse::scheduler
