#pragma once

#include "ir/core/expr.h"

/// The chain rule within one stage's expression. An "adjoint" is the gradient of the final result
/// with respect to a subexpression. It is carried from the root down to each Load:
///
///     before: exp(x[i]) * w[j] has the adjoint g
///     after:  x[i] gets g * w[j] * exp(x[i]), and w[j] gets g * exp(x[i])
namespace detfuse::ir {

/// A gradient that is `value` where `mask` holds, and 0 elsewhere even if `value` is not finite.
struct Adjoint {
  Expr mask;
  /// float32 or float64.
  Expr value;

  Expr or_zero() const;
};

/// The adjoint that reaches one Load.
struct LoadAdjoint {
  Expr load;
  Adjoint adjoint;
  /// The loops at each step of which it does, outermost first. Nothing binds these Vars.
  Exprs loops;
};

/// The tensors whose elements can pass a gradient to `e`. A list stands for its items.
llvm::SmallVector<const Tensor*> differentiable_sources(Expr e);

/// Carries `adjoint` from `e` back to its Loads of `wanted` tensors. Throws GradientError, in the
/// name of `op`, if a Fold is in the way.
llvm::SmallVector<LoadAdjoint> back_propagate(std::string_view op, Expr e, Adjoint adjoint,
                                              llvm::function_ref<bool(const Tensor*)> wanted);

/// The sum of `adjoint` over `loops`, which are Vars from the outermost in. The result binds new
/// ones.
Expr summed(llvm::ArrayRef<Expr> loops, Adjoint adjoint);

}  // namespace detfuse::ir
