#pragma once

#include <optional>

#include "codegen/translate/translation.h"

namespace detfuse::codegen {

/// A reduction over several axes runs them as one loop, and divides its index to find those of a
/// tensor that is broadcast. In most iterations all lanes are in one row. The quotient is then one
/// number and the remainders are consecutive, so nothing is gathered.
///
///     any iteration:   x[i] * w[i / n] + b[i % n]
///     within one row:  x[i] * w[first / n] + b[first % n + (i - first)]
class RowRuns {
 public:
  /// For a Reduce whose range is shared among `lanes`. Nothing if its terms divide no index, or if
  /// it would not pay.
  static std::optional<RowRuns> of(Translation& t, ir::Expr reduce, int lanes);

  /// Whether the iteration that starts at `first` stays in one row.
  Value stays_in_row(Value first) const;
  /// Translates the terms of such an iteration, where the accumulators will find them.
  void translate_terms() const;

 private:
  RowRuns(Translation& t, ir::Expr reduce, ir::Expr quotient, int lanes);

  Translation& t_;
  ir::Expr first_;
  ir::Expr stays_;
  ir::Exprs terms_;
  ir::Exprs terms_in_row_;
};

}  // namespace detfuse::codegen
