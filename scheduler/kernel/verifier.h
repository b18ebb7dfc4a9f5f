#pragma once

#include "scheduler/kernel/buffers.h"
#include "scheduler/target/target.h"

namespace detfuse::scheduler {

/// Throws InternalError unless the kernels, which are in order of launch, keep the rules of
/// kernel.h. Their expressions have legal nodes and no Loads, a statement binds every Var before
/// its use, types agree, and locals fit the device. Each tensor that is read is an input, or is
/// written by the same kernel or an earlier launch.
///
///     let i = block;  out[i] = x[i]                passes
///     if (block < n) { let i = block };  out[i] = x[i]   fails, since i is bound only in the
///     branch
void verify(llvm::ArrayRef<Kernel> kernels, const Target& target);

/// Throws InternalError unless each tensor of the plan has its memory from its first use on, and
/// those that share a place are never alive together.
void verify(const BufferPlan& plan, llvm::ArrayRef<Kernel> kernels);

}  // namespace detfuse::scheduler
