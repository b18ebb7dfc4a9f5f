#pragma once

#include "scheduler/common/backend.h"

namespace detfuse::scheduler::cpu {

/// If data tells each item of a gather, such as a box, where to read, and the source outgrows the
/// cache, this has the items sorted by that place first. Neighbours then find each other's rows in
/// the cache.
///
///     before:  for k:  out[k] = pool(x, boxes[k])
///     after:   order = argsort(where box k reads);  for k in order:  out[k] = pool(x, boxes[k])
///
/// It gives the sort's kernels, if any, and then `kernel`, which computes `group` in `calls` with
/// lanes along `lane`.
std::vector<Kernel> in_order_of_source(Kernel kernel, ir::Expr calls, const Group& group,
                                       ir::Expr lane, Setting& setting);

}  // namespace detfuse::scheduler::cpu
