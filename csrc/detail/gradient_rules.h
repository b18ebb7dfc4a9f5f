#pragma once

#include "csrc/core/builder.h"
#include "ir/core/surrogate.h"

/// The custom gradients that several ops share, such as what `maximum` does at a tie. Each is
/// written as a surrogate (ir/core/surrogate.h), so none changes a value or slows a forward pass.
namespace detfuse::detail {

/// `value`, whose gradient goes to `x` where `open` holds. Elsewhere `x` gets 0, even for a NaN.
inline Expr gated(Expr value, Expr x, Expr open) {
  return with_surrogate(value, select(open, x, literal(x, 0)));
}

/// ir::min and ir::max, where equal operands get half of the gradient each. If one is NaN, both get
/// all of it.
Expr even_min(Expr a, Expr b);
Expr even_max(Expr a, Expr b);

/// max(lo, x) and min(hi, x). Only an `x` that is strictly within the bound gets the gradient.
/// Otherwise the bound does, if it comes from a tensor.
inline Expr at_least(Expr x, Expr lo) {
  return with_surrogate(max(lo, x), select(gt(x, lo), x, lo));
}
inline Expr at_most(Expr x, Expr hi) {
  return with_surrogate(min(hi, x), select(lt(x, hi), x, hi));
}

/// Whether `x` is among the elements whose minimum or maximum is `best`.
inline Expr attains(Expr x, Expr best) { return eq(x, best) | ne(x, x); }

/// Zeros of `shape`, with each element of `x` at its `destination`, unless that is out of range.
/// No two have the same. As the surrogate of a gather that reads no element twice, it makes the
/// gradient a gather too, where the derived one would sort the indices.
Source placed(Builder& b, Indices shape, const Source& x,
              llvm::function_ref<Exprs(Indices)> destination);

}  // namespace detfuse::detail
