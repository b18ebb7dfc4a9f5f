#pragma once

#include "csrc/detail/pointwise.h"
#include "ir/core/surrogate.h"

/// Relatives of the logistic function, in forms that neither overflow nor cancel.
namespace detfuse::detail {

/// The gradient comes from a form whose exponential cannot overflow.
inline Expr logistic(Expr x) {
  const Expr negative = lt(x, 0);
  const Expr greater = 1 / (1 + detail::math(ir::MathFn::Exp, select(negative, x, -x)));
  return with_surrogate(1 / (1 + detail::math(ir::MathFn::Exp, -x)),
                        select(negative, 1 - greater, greater));
}

/// log(1 + exp(-|x|)). At 0, its gradient is that of the positive side.
inline Expr softplus_excess(Expr x) {
  return detail::math(ir::MathFn::Log1p, detail::math(ir::MathFn::Exp, select(lt(x, 0), x, -x)));
}

/// log(1 / (1 + exp(-x))).
inline Expr log_logistic(Expr x) { return select(lt(x, 0), x, literal(x, 0)) - softplus_excess(x); }

}  // namespace detfuse::detail
