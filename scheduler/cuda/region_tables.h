#pragma once

#include "scheduler/analysis/layout.h"
#include "scheduler/fusion/group.h"

namespace detfuse::scheduler::cuda {

/// Fusion stores a table with an entry for each region, since each of the region's many results
/// would repeat its work. But a kernel whose lanes loop over a region's channels does such work at
/// most once for each thread, which costs less than a launch. So this inlines the small tables that
/// only such kernels read, unless they are `kept`.
///
///     before:  boxes[k] = the row of a list that k stands for;  out[k, c, p, q] = pool(boxes[k])
///     after:   out[k, c, p, q] = pool(the row of a list that k stands for)
void inline_region_tables(std::vector<Group>& groups, llvm::ArrayRef<const ir::Tensor*> kept,
                          const Layouts& layouts);

}  // namespace detfuse::scheduler::cuda
