#pragma once

#include <llvm/ADT/DenseMap.h>

#include <string>

#include "ir/autodiff/derivative.h"
#include "ir/core/tensor.h"

/// Solves a Load's index equations, so that its gradient needs no Scatter. For upsampling:
///
///     before: y[i] = x[i / 2]
///     after:  dx[e] = the sum of dy[i] over those i in [2 * e, 2 * e + 2) that exist
namespace detfuse::ir {

/// Finds, for each element of a tensor, the steps of a stage that read it, without visiting the
/// others. The gradient of such a Load is then a gather, which fuses like any Map.
///
/// It solves indices that are affine, that take a position apart or put one together, or that never
/// turn back along one axis.
class Inverter {
 public:
  /// `elements` are axes over the tensor. `name` goes on the tables that it adds.
  Inverter(std::string name, Exprs elements)
      : name_(std::move(name)), elements_(std::move(elements)) {}

  /// As an expression of the elements: the sum of `adjoint` over the values of `axes` and `loops`
  /// at which `indices` are those. Null if they cannot be solved.
  Expr gather(llvm::ArrayRef<Expr> axes, llvm::ArrayRef<Expr> loops, llvm::ArrayRef<Expr> indices,
              Adjoint adjoint);

 private:
  class System;

  std::string name_;
  Exprs elements_;
  /// The range of an axis that may read each element, by the index and what it must equal.
  llvm::DenseMap<std::pair<Expr, Expr>, std::pair<Expr, Expr>> ranges_;
};

}  // namespace detfuse::ir
