#pragma once

#include "codegen/loop_ir/function.h"

namespace detfuse::codegen {

/// A CUDA kernel, and the uniform number of blocks that it has in a launch, which may be 0.
struct LaunchPart {
  Function function;
  ir::Expr blocks;
};

/// One kernel whose grid is those of `parts`, end to end. No part may read what another writes in
/// the same launch. One that has fewer than `threads` must have no barrier.
Function side_by_side(std::string name, int threads, llvm::ArrayRef<LaunchPart> parts);

}  // namespace detfuse::codegen
