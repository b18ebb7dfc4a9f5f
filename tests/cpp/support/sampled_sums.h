#pragma once

#include <llvm/ADT/DenseSet.h>

#include <functional>

#include "tests/cpp/support/rounding.h"

namespace detfuse::test {

/// A float sum whose steps each weigh several elements of one tensor, at places from data, may be
/// multiplied out. Its terms are then the products of each element and its weights, in any
/// grouping, and this bounds what that changes.
class SampledSum {
 public:
  /// How to evaluate a node, and how to run a body for each value of a loop's Var.
  struct Evaluator {
    std::function<Rounded(ir::Expr)> measure;
    std::function<void(ir::Expr, const std::function<void()>&)> for_each;
  };

  SampledSum(ir::Expr var, const ir::Term& term);

  /// What to add to the slack of the sum. It is 0 for any other kind of reduction.
  double slack(const Evaluator& evaluator) const;

 private:
  /// The sum of the magnitudes of the products in `e`. Their number is added to `count`.
  double magnitude(ir::Expr e, const Evaluator& evaluator, double& count) const;

  ir::Expr var_, term_;
  /// The nodes that have such an element in them.
  llvm::DenseSet<ir::Expr> sampled_;
};

}  // namespace detfuse::test
