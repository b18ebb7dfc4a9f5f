#pragma once

#include "scheduler/fusion/group.h"

namespace detfuse::scheduler {

/// Throws InternalError unless the groups are well formed: their values have legal nodes and suit
/// their outputs, every Var is bound, and each Load is of an input or of an earlier group's output.
///
///     t[i] = x[i] + 1;  y[i] = t[i] * 2    passes
///     y[i] = t[i] * 2                      fails, since t is neither inlined nor stored
void verify(llvm::ArrayRef<Group> groups);

}  // namespace detfuse::scheduler
