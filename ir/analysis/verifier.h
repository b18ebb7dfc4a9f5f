#pragma once

#include "ir/core/program.h"

namespace detfuse::ir {

/// Throws InternalError unless every node has a legal form, every Var is bound, and tensors only
/// read earlier ones.
void verify(const Program& program);

}  // namespace detfuse::ir
