#pragma once

#include "scheduler/common/suppress.h"

namespace detfuse::scheduler::cuda {

/// The plain schedule of common/suppress.h. Its tiles follow one another, but a candidate is tested
/// only against its own tile and those that are kept.
std::vector<Kernel> tile_suppression(const Group& group, Setting& setting);

}  // namespace detfuse::scheduler::cuda
