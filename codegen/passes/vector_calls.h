#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Expands each VectorCall into a call for each lane, since the C library takes only scalars.
///
///     v = vector_call(erf, x)    =>    v = shuffle(call(erf, x[0]), call(erf, x[1]))
Function scalarise_calls(Function function);

}  // namespace detfuse::codegen
