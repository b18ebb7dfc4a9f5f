#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Replaces each Min, Max and Cast that a GPU does in one instruction with just the right result.
/// It leaves the others for the passes that expand them.
///
///     n: int32 = cast(x), from float32    =>    n = convert(x)
///     m: int32 = min(a, b)                =>    m = native_min(a, b)
Function use_native_instructions(Function function);

}  // namespace detfuse::codegen
