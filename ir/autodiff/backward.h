#pragma once

#include "ir/core/program.h"

/// Makes a backward pass that can be compiled and called apart from its forward pass:
///
///     forward:  (x, w) -> y
///     backward: (x, w, dy) -> (dx, dw)
namespace detfuse::ir {

/// A backward pass as a program of its own. `Backward` in runtime/pipeline.h describes the fields.
struct BackwardProgram {
  Program program;
  std::vector<size_t> outputs;
  std::vector<size_t> parameters;
  std::vector<bool> reads;
};

BackwardProgram backward_of(const Program& forward, llvm::ArrayRef<size_t> outputs,
                            llvm::ArrayRef<size_t> parameters);

}  // namespace detfuse::ir
