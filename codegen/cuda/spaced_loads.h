#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Expands each SpacedLoad into one wide load for each group of lanes.
///
///     v = spaced_load(p, 32), of 8 lanes    =>    v = shuffle(load(p), load(offset(p, 32)), ...)
Function expand_spaced_loads(Function function);

}  // namespace detfuse::codegen
