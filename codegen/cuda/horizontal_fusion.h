#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// A CUDA kernel, and the uniform number of blocks that it has in a launch, which may be 0.
struct LaunchPart {
  Function function;
  ir::Expr blocks;
};

/// Makes one kernel whose grid is those of `parts` end to end, which saves their launches. No part
/// may read what another writes in the same launch. One that has fewer than `threads` must have no
/// barrier.
///
///     f<<<m>>>: a(block)          fg<<<m + n>>>: if block < m: a(block)
///     g<<<n>>>: b(block)    =>                   if 0 <= block - m < n: b(block - m)
Function fuse_horizontally(std::string name, int threads, llvm::ArrayRef<LaunchPart> parts);

}  // namespace detfuse::codegen
