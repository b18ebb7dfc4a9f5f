#pragma once

#include <optional>

#include "ir/core/expr.h"

/// Questions about the Reduces in expressions, and about the axes that they run over.
namespace detfuse::scheduler {

/// Two axes that together run over the range of one.
struct Factors {
  ir::Expr quotient;
  ir::Expr remainder;
  ir::Expr whole() const;
};

/// Takes `var` apart, if its range is plainly a multiple of `divisor`.
std::optional<Factors> factor(ir::Expr var, ir::Expr divisor);

/// The Reduces in `exprs` that use no Var but `axes`, and so run once for each element.
ir::Exprs outer_reductions(llvm::ArrayRef<ir::Expr> exprs, llvm::ArrayRef<ir::Expr> axes);

/// Whether a term's result depends on the order in which it is combined; and whether a Reduce has
/// such a term.
bool is_float_sum(const ir::Term& term);
bool sums_floats(ir::Expr reduction);

/// Whether a Reduce's terms are loops themselves, and integers, so that no order changes its
/// result. One such term is enough work for a GPU's thread.
bool has_long_terms(ir::Expr reduction);

}  // namespace detfuse::scheduler
