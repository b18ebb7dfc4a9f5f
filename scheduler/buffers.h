#pragma once

#include <llvm/ADT/DenseMap.h>

#include "scheduler/kernel.h"
#include "scheduler/layout.h"

namespace detfuse::scheduler {

/// Where the tensors that only pass between kernels lie in one workspace. Those that are never
/// alive together share a slot.
struct BufferPlan {
  static constexpr int64_t kAlignment = 256;

  /// Uniform, in bytes. A tensor takes room only in calls that run a kernel which uses it.
  llvm::DenseMap<const ir::Tensor*, ir::Expr> offsets;
  ir::Expr bytes;
};

/// Plans every Map and Buffer that `kernels` use, but for `kept` and the kernels' locals.
BufferPlan plan_buffers(ir::Context& context, llvm::ArrayRef<Kernel> kernels,
                        llvm::ArrayRef<const ir::Tensor*> kept, const Layouts& layouts);

}  // namespace detfuse::scheduler
