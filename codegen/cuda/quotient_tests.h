#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Expands each CompareQuotient so that it seldom divides. A division is slow on a GPU, and a test
/// such as `overlap / union > threshold` needs only a sign. The answer is always the same.
///
///     c = compare_quotient(x, y, t)    =>    gap = fma(-t, y, x)
///                                            c = lt(gap, 0)
///                                            if gap is too small to be sure: c = lt(div(x, y), t)
Function expand_quotient_tests(Function function);

}  // namespace detfuse::codegen
