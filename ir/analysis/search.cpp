#include "ir/analysis/search.h"

#include "ir/core/builder.h"

namespace detfuse::ir {

Expr bit_width(Expr n) {
  // The exponent of a float64, which holds any size exactly.
  return min(63, max(0, (bitcast(cast(n, DType::Float64), DType::Int64) >> 52) - 1022));
}

Expr count_leading(Expr length, Expr most, llvm::function_ref<Expr(Expr, Expr)> test,
                   DType counter) {
  Context& context = *length->context;
  const Expr step = context.axis(bit_width(most));
  const Expr passed = context.carry(step, counter);
  const Expr tried = passed + (1 << cast(step[1] - 1 - step, counter));
  const Expr position = cast(tried - 1, DType::Int64);
  const Expr within = lt(position, length);
  const Expr count = fold(step, passed, literal(passed, 0),
                          select(within & test(position, within), tried, passed))[0];
  return min(most, max(0, cast(count, DType::Int64)));
}

}  // namespace detfuse::ir
