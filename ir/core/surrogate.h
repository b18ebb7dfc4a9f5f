#pragma once

#include "ir/core/builder.h"

/// Custom gradients. A "surrogate" is an expression that is differentiated in place of the real
/// one, and is never computed for its own sake. A straight-through rounding would be:
///
///     with_surrogate(round(x), x)   // The value is round(x), and the derivative is 1.
///
/// This file has the surrogates of single elements, and Program::surrogates holds those of stages.
/// Such a node is a Select that always takes its first side, so only gradients need know of it.
/// The simplifier leaves it alone, and `without_surrogates` (ir/passes/copy.h) removes it.
namespace detfuse::ir {

inline bool has_surrogate(const Node& node) { return node.op == Op::Select && node.imm != 0; }

/// `value`, with the gradient of `surrogate`, of which only the derivative need be right.
inline Expr with_surrogate(Expr value, Expr surrogate) {
  if (!is_float(value->type) || value == surrogate || (value->uniform && surrogate->uniform)) {
    return value;
  }
  Context& context = *value->context;
  return context.make(Op::Select, value->type,
                      {context.boolean(true), value, cast(surrogate, value->type)}, 1);
}

/// `value`, through which no gradient passes.
inline Expr detached(Expr value) { return with_surrogate(value, literal(value, 0)); }

/// The `imm` of what `slope` holds still.
inline constexpr int64_t kSlope = 2;

/// A term of a surrogate, which says that the derivative by `x` is `derivative`. Unlike a detached
/// factor, that has a gradient of its own when the result is differentiated again.
inline Expr slope(Expr derivative, Expr x) {
  Context& context = *x->context;
  return x * context.make(Op::Select, x->type, {context.boolean(true), derivative, literal(x, 0)},
                          kSlope);
}

/// What a factor stands for in a derivative.
inline Expr released(Expr factor) {
  return factor.is(Op::Select) && factor->imm == kSlope ? factor[1] : factor;
}

}  // namespace detfuse::ir
