#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Removes the instructions and parameters that no effect needs.
///
///     a = argument(#0)
///     p = argument(#1)         p = argument(#0)
///     v = mul(a, a)      =>    store(p, 1)
///     store(p, 1)
Function remove_dead_code(Function function);

}  // namespace detfuse::codegen
