#pragma once

#include "scheduler/kernel/loop_nest.h"

namespace detfuse::scheduler {

/// The kernels that compute a group in the calls for which `needed` holds. A mapping that pays only
/// at some sizes takes those calls, and leaves the rest to the next.
std::vector<Kernel> map_group(const Group& group, ir::Expr needed, Setting& setting);

}  // namespace detfuse::scheduler
