#pragma once

#include "ir/core/context.h"

/// Constant folding and algebraic simplification. It is not a separate pass: the Context applies it
/// to each node as that is made. For an integer i:
///
///     before: i * 1 + (2 - 2)
///     after:  i
namespace detfuse::ir {

/// A simpler expression with the same bits as `node`, or null if there is none. `node` has its
/// range, and operands that are simplified already. Float rules never contract, reassociate or
/// take an inexact reciprocal.
Expr simplify(const Node& node);

}  // namespace detfuse::ir
