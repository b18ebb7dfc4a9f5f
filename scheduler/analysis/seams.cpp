#include "scheduler/analysis/seams.h"

#include "ir/core/builder.h"
#include "scheduler/analysis/layout.h"

namespace detfuse::scheduler {

using namespace ir;

std::optional<Seam> seam_of(Expr test, Expr axis) {
  if ((!test.is(Op::Lt) && !test.is(Op::Le)) || test[0]->type != DType::Int64 ||
      test->vars != llvm::ArrayRef<Expr>(axis) || !test[0]->bounded() || !test[1]->bounded())
    return std::nullopt;
  // The test is step * axis + rest >= 0.
  const auto [factor, others] = (address_polynomial(test[1]) - address_polynomial(test[0]) -
                                 Polynomial(test.is(Op::Lt) ? 1 : 0))
                                    .split(axis);
  const int64_t step = factor.as_constant().value_or(0);
  if (step == 0 || step < INT32_MIN || step > INT32_MAX) return std::nullopt;
  const Polynomial past = step > 0 ? Polynomial(step - 1) - others : others + Polynomial(-step);
  const Expr at = past.to_expr(*axis->context) / std::abs(step);
  return at->uniform ? std::optional(Seam{at, step > 0}) : std::nullopt;
}

}  // namespace detfuse::scheduler
