#pragma once

#include "ir/core/expr.h"

/// The chain rule, within one stage's expression.
namespace detfuse::ir {

/// A gradient that is `value` where `mask` holds, and 0 elsewhere even if `value` is not finite.
struct Flow {
  Expr mask;
  /// float32 or float64.
  Expr value;

  Expr or_zero() const;
};

/// What reaches one Load.
struct Tap {
  Expr load;
  Flow flow;
  /// The loops at each step of which it does, outermost first. Nothing binds these Vars.
  Exprs loops;
};

/// The tensors whose elements can pass a gradient to `e`. A list stands for its items.
llvm::SmallVector<const Tensor*> differentiable_sources(Expr e);

/// Carries `flow` from `e` back to its Loads of `wanted` tensors. Throws GradientError, in the name
/// of `op`, if a Fold is in the way.
llvm::SmallVector<Tap> back_propagate(std::string_view op, Expr e, Flow flow,
                                      llvm::function_ref<bool(const Tensor*)> wanted);

/// The sum of `flow` over `loops`, which are Vars from the outermost in. The result binds new ones.
Expr summed(llvm::ArrayRef<Expr> loops, Flow flow);

}  // namespace detfuse::ir
