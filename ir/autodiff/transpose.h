#pragma once

#include "ir/autodiff/derivative.h"
#include "ir/core/program.h"

namespace detfuse::ir {

/// What one stage sends back to one tensor that it reads: a float stage of that tensor's shape.
struct Contribution {
  const Tensor* target = nullptr;
  const Tensor* gradient = nullptr;
};

/// Turns the `taps` of a stage over `axes` around, into stages called `name`. A Load becomes a
/// gather if its indices can be solved (ir/autodiff/inversion.h), and else a Scatter. Of the items
/// of a list, only `wanted` ones get anything.
llvm::SmallVector<Contribution> transpose(Program& program, const std::string& name,
                                          llvm::ArrayRef<Expr> axes, llvm::ArrayRef<Tap> taps,
                                          llvm::function_ref<bool(const Tensor*)> wanted);

}  // namespace detfuse::ir
