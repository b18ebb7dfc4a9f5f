#pragma once

#include "ir/core/expr.h"

namespace detfuse::scheduler {

/// Makes the Reduces in `exprs` cheaper in three ways. Masks become loop bounds (masks.h). Short
/// loops are unrolled. Independent loops over equal ranges are joined, so that they share their
/// loads and arithmetic.
///
///     before:  sum(j < n, x[j]) / max(k < n, x[k])
///     after:   (s, m) = reduce(j < n, sum: x[j], max: x[j]);  s / m
ir::Exprs simplify_reductions(llvm::ArrayRef<ir::Expr> exprs);

/// The last of those alone, which changes no result. It takes Reads as well as Loads.
ir::Exprs join_loops(llvm::ArrayRef<ir::Expr> exprs);

}  // namespace detfuse::scheduler
