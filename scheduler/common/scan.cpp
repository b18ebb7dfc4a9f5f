#include "scheduler/common/scan.h"

#include "ir/core/rewrite.h"
#include "scheduler/analysis/reductions.h"

namespace detfuse::scheduler {

using namespace ir;

Outcome short_scan(const Request& request) {
  // Up to here, a block's tile for the row would cost as much.
  constexpr int64_t kShort = 128;
  const Scanner scanner(request.group);
  return request.accept_if(le(scanner.x[1], kShort), "its rows are long", [&](Expr) {
    const Expr prefix =
        scanner.over(scanner.x[0], scanner.x + 1, [&](Expr j) { return scanner.term_at(j); });
    Group prefixes = request.group;
    prefixes.values = {cast(prefix, prefixes.stage->type)};
    return std::vector{request.setting.backend.elementwise_kernel(prefixes, request.setting)};
  });
}

Scanner::Scanner(const Group& group)
    : group(group),
      context(group.context()),
      combiner(group.stage->combiner),
      ordered(is_float_sum({combiner, group.values[0]})),
      type(ordered ? DType::Float64 : group.stage->type),
      x(group.axes.back()) {}

Expr Scanner::nothing() const { return context.constant(identity(combiner, type), type); }

Expr Scanner::term_at(Expr position) const { return substitute(group.values[0], x, position); }

Expr Scanner::over(Expr lo, Expr hi, llvm::function_ref<Expr(Expr)> term) const {
  const Expr var = context.var(lo, hi);
  const Expr value = cast(term(var), type);
  if (!ordered) return reduce(combiner, var, value);
  const Expr sum = context.carry(var, type);
  return fold(var, sum, nothing(), sum + value)[0];
}

Expr Scanner::over(const Tensor* table, Expr lo, Expr hi) const {
  return over(lo, hi, [&](Expr i) { return read(table, i); });
}

Exprs Scanner::prefixes_of(llvm::ArrayRef<Expr> terms) const {
  Exprs prefixes;
  for (const Expr term : terms) {
    const Expr own = cast(term, type);
    prefixes.push_back(prefixes.empty() ? own : combine(combiner, prefixes.back(), own));
  }
  return prefixes;
}

Expr Scanner::after(llvm::ArrayRef<Expr> levels, Expr own) const {
  // Where the grouping does not matter, elements can share all but the last step.
  if (!ordered) return combine(combiner, prefixes_of(levels).back(), own);
  for (const Expr level : llvm::reverse(levels)) own = level + own;
  return own;
}

Store Scanner::result(Expr value) const {
  return {group.stage,
          ravel(context, group.axes, group.stage->shape),
          {cast(value, group.stage->type)},
          {}};
}

}  // namespace detfuse::scheduler
