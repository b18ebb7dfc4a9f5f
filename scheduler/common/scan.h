#pragma once

#include "scheduler/common/backend.h"

/// The schedules of a Scan. A long one is cut into parts. Each part is scanned by itself, starting
/// from the totals of those before it.
///
///     before:  out[i] = sum(j <= i, x[j])
///     after:   totals[t] = sum(x in part t);
///              out[i] = sum(totals before i's part) + sum(x in i's part, up to i)
///
/// Floats are added in float64, and in order: a result is a + (b + (c + ...)), where each term is
/// the sum, in order, of the earlier parts at one level, and a part's total is what its own last
/// element has from the levels below. So a sum of terms that are not negative never falls.
namespace detfuse::scheduler {

/// For rows so short that each element can reduce those before it.
Outcome short_scan(const Request& request);

/// The arithmetic of one Scan, from which each back end builds its kernels.
struct Scanner {
  explicit Scanner(const Group& group);

  /// The combiner's identity.
  ir::Expr nothing() const;
  /// The term at `position` of the scanned axis. Its Loads are not flattened.
  ir::Expr term_at(ir::Expr position) const;
  /// These combine the range [lo, hi) of some terms, and of a table.
  ir::Expr over(ir::Expr lo, ir::Expr hi, llvm::function_ref<ir::Expr(ir::Expr)> term) const;
  ir::Expr over(const ir::Tensor* table, ir::Expr lo, ir::Expr hi) const;
  /// Each of `terms` combined with those before it.
  ir::Exprs prefixes_of(llvm::ArrayRef<ir::Expr> terms) const;
  /// `own` after what precedes it at each of `levels`, the highest first.
  ir::Expr after(llvm::ArrayRef<ir::Expr> levels, ir::Expr own) const;
  /// The store of the element at `x`.
  Store result(ir::Expr value) const;

  const Group& group;
  ir::Context& context;
  ir::Combiner combiner;
  /// Whether it adds floats, and so must keep the order above.
  bool ordered;
  /// That of all partial results.
  DType type;
  /// The axis that is scanned.
  ir::Expr x;
};

}  // namespace detfuse::scheduler
