#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Moves arithmetic into the branch that has all its uses, but never into a loop. The Builder
/// hoists out of both alike, and so would make every thread pay for what few of them need. A pass
/// that calls `rewrite` would hoist it again, so this comes after those.
///
///     v = mul(a, b)          if c:
///     if c:            =>      v = mul(a, b)
///       store(p, v)            store(p, v)
Function sink_into_branches(Function function);

}  // namespace detfuse::codegen
