#pragma once

#include <llvm/ADT/DenseMap.h>

#include "scheduler/analysis/layout.h"
#include "scheduler/kernel/kernel.h"

namespace detfuse::scheduler {

/// Where the tensors that only pass between kernels lie. Each phase has a workspace, which lasts
/// for the rest of the call. Tensors that are never alive together share a slot in it.
///
///     before:  a = f(x);  b = g(a);  c = h(b);  y = k(c)
///     after:   a and c are at offset 0, and b follows the larger of them
struct BufferPlan {
  static constexpr int64_t kAlignment = 256;

  struct Place {
    size_t phase = 0;
    ir::Expr offset;
  };
  /// All sizes are uniform, in bytes. A tensor takes room only in calls that run a kernel which
  /// uses it.
  llvm::DenseMap<const ir::Tensor*, Place> places;
  /// For each phase.
  ir::Exprs bytes;
  /// What they come to if every kernel runs.
  ir::Expr most_bytes;
};

/// Plans every tensor that `kernels` and their fused checks use, but for inputs, `kept` and the
/// kernels' locals.
BufferPlan plan_buffers(ir::Context& context, llvm::ArrayRef<Kernel> kernels, size_t phases,
                        llvm::ArrayRef<const ir::Tensor*> kept, const Layouts& layouts);

}  // namespace detfuse::scheduler
