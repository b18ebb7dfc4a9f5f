#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// Moves arithmetic into the branch that has all its uses, but never into a loop. The Builder
/// hoists out of both alike, and so would make every thread pay for what few of them need.
void sink_into_branches(Function& function);

}  // namespace detfuse::codegen
