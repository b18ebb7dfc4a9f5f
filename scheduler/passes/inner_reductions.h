#pragma once

#include "ir/passes/relink.h"

namespace detfuse::scheduler {

/// Only a Map's outermost reductions are shared among lanes and threads. So where a reduction along
/// memory lies inside another, as in a sum over axes 0, 2 and 3, this makes it a Map of its own.
void separate_inner_reductions(ir::Relinker& relink);

}  // namespace detfuse::scheduler
