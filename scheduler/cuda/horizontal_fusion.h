#pragma once

#include "scheduler/kernel/loop_nest.h"

namespace detfuse::scheduler {

/// On CUDA a launch costs more than a check does. This makes each kernel of one a few more
/// blocks of the first launch that a call makes once its inputs are written. It keeps its own
/// statements, so its results do not depend on what it rides with. Those that find no such launch,
/// or are too large to ride, share one. `kernels` are in order of launch, and stay in their phases.
std::vector<Kernel> share_launches(std::vector<Kernel> kernels, const Setting& setting);

}  // namespace detfuse::scheduler
