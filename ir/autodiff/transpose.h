#pragma once

#include "ir/autodiff/derivative.h"
#include "ir/core/program.h"

/// Turns the gradient that reaches a Load into a gradient of the whole loaded tensor. Reading is a
/// linear map, and this is its transpose:
///
///     y[i] = x[i + 1]      gives a gather:   dx[e] = dy[e - 1] where that exists, else 0
///     y[i] = x[index[i]]   gives a Scatter:  dx[index[i]] += dy[i]
namespace detfuse::ir {

/// What one stage sends back to one tensor that it reads: a float stage of that tensor's shape.
struct Contribution {
  const Tensor* target = nullptr;
  const Tensor* gradient = nullptr;
};

/// Turns the `reads` of a stage over `axes` around, into stages called `name`. A Load becomes a
/// gather if its indices can be solved (ir/autodiff/inversion.h), and else a Scatter. Of the items
/// of a list, only `wanted` ones get anything.
llvm::SmallVector<Contribution> transpose(Program& program, const std::string& name,
                                          llvm::ArrayRef<Expr> axes,
                                          llvm::ArrayRef<LoadAdjoint> reads,
                                          llvm::function_ref<bool(const Tensor*)> wanted);

}  // namespace detfuse::ir
