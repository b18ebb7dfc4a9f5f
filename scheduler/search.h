#pragma once

#include "ir/expr.h"

namespace detfuse::scheduler {

/// How many bits `n` takes, which is a size.
ir::Expr bit_width(ir::Expr n);

/// By bisection, how many of the positions below `length` pass `test`, given that those come first.
/// `most` is uniform, at least `length` and below 2^31. `test` gets a position and whether it is
/// below `length`.
ir::Expr count_leading(ir::Expr length, ir::Expr most,
                       llvm::function_ref<ir::Expr(ir::Expr position, ir::Expr within)> test);

}  // namespace detfuse::scheduler
