#pragma once

#include "scheduler/common/backend.h"

/// The rows schedule, for reductions that run along memory or have few results. Lanes, and on CUDA
/// threads, share out each result's range and then combine their parts by a fixed tree.
///
///     before:  out[i] = sum(j < n, x[i, j])
///     after:   for each i:  lane l adds x[i, l], x[i, l + 16], ...;  out[i] = the sum of the lanes
namespace detfuse::scheduler {

Outcome rows(const Request& request);

/// For the group of a RowFusion. It reduces each row as `rows` does, and then the same lanes and
/// threads write the row. Each of the uniform `calls` runs one of the kernels.
std::vector<Kernel> fused_rows(const Group& group, ir::Expr calls, Setting& setting);

}  // namespace detfuse::scheduler
