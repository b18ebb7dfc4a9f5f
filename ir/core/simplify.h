#pragma once

#include "ir/core/context.h"

namespace detfuse::ir {

/// A simpler expression with the same bits as `node`, or null if there is none. `node` has its
/// range, and operands that are simplified already. Float rules never contract, reassociate or
/// take an inexact reciprocal.
Expr simplify(const Node& node);

}  // namespace detfuse::ir
