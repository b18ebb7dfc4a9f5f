#pragma once

#include "ir/core/expr.h"

namespace detfuse::ir {

/// How many bits `n` takes, which is a size.
Expr bit_width(Expr n);

/// By bisection, how many of the positions below `length` pass `test`, given that those come first.
/// `most` is at least `length`, and fits in `counter`. `test` gets a position and whether it is
/// below `length`.
Expr count_leading(Expr length, Expr most,
                   llvm::function_ref<Expr(Expr position, Expr within)> test,
                   DType counter = DType::Int32);

}  // namespace detfuse::ir
