#include "csrc/detail/gradient_rules.h"

namespace detfuse::detail {
namespace {

Expr shared(Expr best, Expr a, Expr a_loses, Expr b, Expr b_loses) {
  if (!is_float(best->type)) return best;
  const Expr zero = literal(a, 0);
  const Expr share = select(eq(a, b), literal(a, 0.5), literal(a, 1));
  return with_surrogate(best, (select(a_loses, zero, a) + select(b_loses, zero, b)) * share);
}

}  // namespace

Expr even_min(Expr a, Expr b) { return shared(min(a, b), a, gt(a, b), b, gt(b, a)); }
Expr even_max(Expr a, Expr b) { return shared(max(a, b), a, lt(a, b), b, lt(b, a)); }

Source placed(Builder& b, Indices shape, const Source& x,
              llvm::function_ref<Exprs(Indices)> destination) {
  const Exprs at = b.domain(x.shape);
  return b.source(
      b.context().scatter(b.op(), shape, at, ir::Combiner::Sum, cast(x(at), compute_type(x.type())),
                          b.context().boolean(true), destination(at), ir::Tensor::Items::Distinct));
}

}  // namespace detfuse::detail
