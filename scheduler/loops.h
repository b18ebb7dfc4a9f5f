#pragma once

#include "ir/expr.h"

namespace detfuse::scheduler {

/// The Reduces in `exprs` that use no Var but `axes`, and so run once for each element.
ir::Exprs outer_reductions(llvm::ArrayRef<ir::Expr> exprs, llvm::ArrayRef<ir::Expr> axes);

/// Whether a Reduce has a term whose result depends on the order in which it is combined.
bool sums_floats(ir::Expr reduction);

/// `exprs` with short sums and extremes written out, and with independent Reduces over equal
/// ranges joined into one, so that they share their loads and arithmetic.
ir::Exprs tidy_loops(llvm::ArrayRef<ir::Expr> exprs);

}  // namespace detfuse::scheduler
