#pragma once

#include <llvm/ADT/STLExtras.h>

#include <optional>

#include "ir/core/context.h"

/// Prices, in scalar operations. A schedule serves every size, so it never sees a call's sizes:
/// where it must compare, it takes a symbol to be a few hundred.
namespace detfuse::scheduler {

/// A constant range of at most this length is short, and schedules unroll it.
inline constexpr int64_t kMaxUnrolled = 4;
bool is_short(ir::Expr var);

/// The axis that an elementwise kernel over `axes` runs its lanes along: the last that is not
/// short. Null if all are.
ir::Expr inner_axis(llvm::ArrayRef<ir::Expr> axes);

/// A uniform bound on how many values `var` takes, if its range shows one.
std::optional<ir::Expr> trip_limit(ir::Expr var);

/// A guess at how many values `var` takes. Loops with bounds from data are taken to be short.
double nominal_trips(ir::Expr var);

/// The price of one node, without its operands.
double weight_of(ir::Expr node);

/// The price of `exprs` for one value of `axes`, at nominal sizes. Shared nodes count once.
double nominal_cost(llvm::ArrayRef<ir::Expr> exprs, llvm::ArrayRef<ir::Expr> axes,
                    llvm::function_ref<double(ir::Expr)> weight = weight_of);

/// A uniform float64: the price of `exprs` for all values of `axes`, at a call's own sizes.
ir::Expr total_cost(llvm::ArrayRef<ir::Expr> exprs, llvm::ArrayRef<ir::Expr> axes,
                    llvm::function_ref<double(ir::Expr)> weight = weight_of);

}  // namespace detfuse::scheduler
