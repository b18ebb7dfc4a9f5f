#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Expands each Min and Max into selects. Machines' own instructions disagree on NaN and on the
/// signs of zeros.
///
///     v = min(x, y)    =>    v = select(eq(x, x), select(lt(x, y), x, y), x)
Function expand_min_max(Function function);

}  // namespace detfuse::codegen
