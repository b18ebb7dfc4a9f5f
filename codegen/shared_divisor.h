#pragma once

#include "codegen/builder.h"

namespace detfuse::codegen {

/// The float32 quotients of many lanes `x` by one scalar `y`, correctly rounded, on a CPU with FMA.
Value divide_by_shared(Builder& b, Value x, Value y);

}  // namespace detfuse::codegen
