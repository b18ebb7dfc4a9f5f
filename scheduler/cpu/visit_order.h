#pragma once

#include "scheduler/kernel/loop_nest.h"

namespace detfuse::scheduler {

/// CPU: the kernels that do the work of `kernel`, which computes `group` with lanes along `lane`.
///
/// If data tells each of its items, such as boxes, where to read, and the source outgrows the
/// cache, the items are first sorted by that place. Neighbours then find each other's rows there.
std::vector<Kernel> in_order_of_source(Kernel kernel, const Group& group, ir::Expr lane,
                                       Setting& setting);

}  // namespace detfuse::scheduler
