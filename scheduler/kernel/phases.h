#pragma once

#include "scheduler/kernel/kernel.h"

namespace detfuse::scheduler {

/// The host must read a count, a size that comes from data, before it launches a kernel that uses
/// it. This puts each kernel in the first phase that has what it reads and the counts that it uses,
/// and sorts the kernels by phase. The host reads counts in order, as many at a time as are ready.
///
///     before:  n = count(mask);  y = x[mask], of n rows;  z = 2 * x
///     after:   phase 0: n, z;  the host reads n;  phase 1: y
///
/// `counts` are the tensors that the host reads. The result says, for each phase, how many of them
/// it has read when that phase starts.
std::vector<size_t> assign_phases(std::vector<Kernel>& kernels,
                                  llvm::ArrayRef<const ir::Tensor*> counts);

}  // namespace detfuse::scheduler
