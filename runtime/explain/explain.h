#pragma once

#include "runtime/compile/executable.h"
#include "runtime/explain/plan.h"

namespace detfuse::runtime {

/// What `executable` would do for arguments that fit its signature. All of it is worked out here,
/// from the kernels' final statements, so that calls pay nothing for it.
Plan plan_of(const Executable& executable, Arguments arguments);

}  // namespace detfuse::runtime
