#pragma once

#include "codegen/loop_ir/function.h"
#include "scheduler/target/target.h"

namespace detfuse::codegen {

/// Expands each Cast into conversions on which all machines agree. A float becomes an integer with
/// saturation, and NaN becomes 0. A half type that the target cannot convert is taken apart with
/// integer instructions.
///
///     n: int32 = cast(x)    =>    high = le(2^31, x)
///                                 m = convert(select(high, 0, native_max(x, -2^31)))
///                                 n = select(eq(x, x), select(high, 2^31 - 1, m), 0)
Function expand_casts(const Target& target, Function function);

}  // namespace detfuse::codegen
