#pragma once

#include "ir/core/expr.h"

/// Expands a maths function into operations that every back end has, when a kernel is lowered:
///
///     before: exp(x)
///     after:  a polynomial in the remainder of x / ln 2, times a power of two
namespace detfuse::ir {

/// Whether this is a function in float32 other than fmod. These are written out in plain
/// arithmetic, so they vectorise and give the same bits on every back end. They are within 2 ulp
/// everywhere.
inline bool is_expanded_math(const Node& node) {
  return node.op == Op::Math && node.type == DType::Float32 &&
         static_cast<MathFn>(node.imm) != MathFn::Fmod;
}

/// A float32 Math node in other terms: plain arithmetic, or fmod in float64.
Expr expand_math(Expr e);

}  // namespace detfuse::ir
