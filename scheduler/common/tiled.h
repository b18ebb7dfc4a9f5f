#pragma once

#include <optional>

#include "scheduler/kernel/loop_nest.h"

namespace detfuse::scheduler {

/// A streaming kernel in which each block first computes the windows that it needs of the group's
/// `tiles`, into local memory. A block whose windows do not fit computes the elements where they
/// are used instead, with the same result. Nothing if no tile can be laid out.
std::optional<Kernel> tiled_kernel(const Group& group, Setting& setting);

}  // namespace detfuse::scheduler
