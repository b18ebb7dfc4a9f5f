#pragma once

#include <optional>

#include "ir/core/expr.h"

namespace detfuse::scheduler {

/// Where a test of an axis changes its answer, as those of a concatenation and of a slice do.
///
///     x - m < n    fails from m + n on
///     1 <= 2 * x   holds from 1 on
struct Seam {
  /// Uniform, and possibly outside the axis.
  ir::Expr at;
  bool holds_after = false;
};

/// Nothing unless `test` compares a multiple of `axis` with what the host knows.
std::optional<Seam> seam_of(ir::Expr test, ir::Expr axis);

}  // namespace detfuse::scheduler
