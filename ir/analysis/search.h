#pragma once

#include "ir/core/expr.h"

/// Builds a binary search as an IR expression, for kernels that look for a place in sorted data:
///
///     the question: how many p in [0, n) have a[p] <= v, where a is sorted?
///     the result:   a Fold of about log2(n) steps, each of which decides one bit of the answer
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
