#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Expands each FloorDiv and MagicDiv. The result rounds down, and a division by 0 gives 0, while
/// machines round toward zero and may trap. The less that can be negative, the less code it takes.
///
///     q = floor_div(x, 8)       =>    q = shr(x, 3)
///     q = magic_div(x, m, s)    =>    q = ushr(add(mul_high(x, m), x), s)
Function expand_integer_division(Function function);

}  // namespace detfuse::codegen
