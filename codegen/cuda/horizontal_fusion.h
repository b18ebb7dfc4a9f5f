#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// A CUDA kernel, and the uniform number of blocks that it has in a launch, which may be 0. It may
/// depend on the parts of lower levels.
struct LaunchPart {
  Function function;
  ir::Expr blocks;
  size_t level = 0;
};

/// Makes one kernel whose grid is those of `parts` end to end, which saves their launches. A part
/// that has fewer than `threads` must have no barrier.
///
///     f<<<m>>>: a(block)          fg<<<m + n>>>: if block < m: a(block)
///     g<<<n>>>: b(block)    =>                   if 0 <= block - m < n: b(block - m)
///
/// With several levels, which must rise, the kernel also takes a scheduler::LaunchRange and the
/// `counters` of its scheduler::Chain. If any blocks are awaited, then all take their numbers by
/// ticket, and wait until those of the earlier levels are done. Those have started, so they finish.
Function fuse_horizontally(std::string name, int threads, llvm::ArrayRef<LaunchPart> parts,
                           const ir::Tensor* counters = nullptr);

}  // namespace detfuse::codegen
