#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Expands each StridedLoad into a gather, or into a plain load if it only runs backward.
///
///     v = strided_load(p, s)     =>    v = load(offset(p, mul(iota, s)))
///     v = strided_load(p, -1)    =>    v = shuffle(load(offset(p, -3)), #3, #2, #1, #0)
Function expand_strided_loads(Function function);

}  // namespace detfuse::codegen
