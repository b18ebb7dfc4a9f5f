#pragma once

#include "ir/analysis/prover.h"

namespace detfuse::scheduler {

/// A reshape takes a position apart into one index for each axis, and each index is then tested
/// against its size. The strides put the position together again, so the tests are often all that
/// still divides. This gives an equal condition that tests the position itself, less the parts that
/// `facts` then prove.
///
///     before:  p / w / h < c  &&  p / w % h < h  &&  p % w < w
///     after:   p < c * h * w
ir::Expr merge_range_tests(ir::Expr condition, const ir::Prover& facts);

}  // namespace detfuse::scheduler
