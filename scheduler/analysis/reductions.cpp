#include "scheduler/analysis/reductions.h"

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/layout.h"

namespace detfuse::scheduler {

using namespace ir;

Expr Factors::whole() const { return quotient * remainder[1] + remainder; }

std::optional<Factors> factor(Expr var, Expr divisor) {
  if (!var[0].equals(0) || !var[1]->uniform || !divisor->uniform) return std::nullopt;
  const std::optional<Polynomial> rows =
      address_polynomial(var[1]).divide(address_polynomial(divisor));
  if (!rows) return std::nullopt;
  Context& context = *var->context;
  return Factors{context.axis(rows->to_expr(context)), context.axis(divisor)};
}

Exprs outer_reductions(llvm::ArrayRef<Expr> exprs, llvm::ArrayRef<Expr> axes) {
  Exprs found;
  for (const Expr e : nodes_of(exprs)) {
    const auto is_axis = [&](Expr var) { return llvm::is_contained(axes, var); };
    if (e.is(Op::Reduce) && llvm::all_of(e->vars, is_axis)) found.push_back(e);
  }
  return found;
}

bool is_float_sum(const Term& term) {
  return term.combiner == Combiner::Sum && is_float(term.value->type);
}

bool sums_floats(Expr reduction) { return llvm::any_of(terms_of(reduction), is_float_sum); }

bool has_long_terms(Expr reduction) {
  const llvm::ArrayRef<Expr> values = reduction->operands.drop_front();
  return llvm::any_of(values, [](Expr e) { return e->has_loop; }) &&
         llvm::none_of(values, [](Expr e) { return is_float(e->type); });
}

}  // namespace detfuse::scheduler
