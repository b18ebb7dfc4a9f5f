#pragma once

#include "scheduler/nest.h"

/// Ways for the threads of a CUDA block, and for blocks, to work together.
namespace detfuse::scheduler {

/// A Var that a statement may bind to any value of `type`, which is int32 or int64.
ir::Expr word_var(ir::Context& context, DType type = DType::Int64);

/// Binds `grid` by the order in which blocks start, counted at `offset` of the int64 `counter`,
/// which starts as 0. A block may then wait for any earlier one, since that is sure to run. The
/// statements end after a Barrier.
Statements take_ticket(Kernel& kernel, Setting& setting, llvm::ArrayRef<ir::Expr> grid,
                       const ir::Tensor* counter, ir::Expr offset);

/// The sum of the int64 `value` over the block's earlier threads. Every thread must run what this
/// adds to `statements`, once.
ir::Expr sum_before(Kernel& kernel, Setting& setting, ir::Expr value, Statements& statements);

}  // namespace detfuse::scheduler
