#include "tests/cpp/support/sampled_sums.h"

#include <cmath>

#include "ir/core/rewrite.h"

namespace detfuse::test {

using ir::Expr;
using ir::Op;

SampledSum::SampledSum(Expr var, const ir::Term& term) : var_(var), term_(term.value) {
  if (term.combiner != ir::Combiner::Sum || !is_float(term_->type)) return;
  const auto is_load = [](Expr e) { return e.is(Op::Load); };
  const auto is_tap = [&](Expr e) {
    // It needs an axis of channels, one of rows and one of columns.
    return is_load(e) && e.uses(var) && e->tensor->rank() >= 3 &&
           llvm::any_of(nodes_of(ir::Access(e).indices), is_load);
  };
  const std::vector<Expr> nodes = nodes_of(term_);
  llvm::DenseMap<const ir::Tensor*, int> taps;
  for (const Expr e : nodes) taps[e->tensor] += is_tap(e) ? 1 : 0;
  const auto is_sampled = [&](Expr e) { return sampled_.contains(e); };
  for (const Expr e : nodes) {
    if ((taps[e->tensor] > 1 && is_tap(e)) || llvm::any_of(e->operands, is_sampled))
      sampled_.insert(e);
  }
}

double SampledSum::magnitude(Expr e, const Evaluator& evaluator, double& count) const {
  const auto of = [&](Expr part) { return magnitude(part, evaluator, count); };
  if (sampled_.contains(e)) {
    if (e.is(Op::Add) || e.is(Op::Sub)) return of(e[0]) + of(e[1]);
    if (e.is(Op::Mul)) return of(e[0]) * of(e[1]);
    if (e.is(Op::Fma)) return of(e[0]) * of(e[1]) + of(e[2]);
    if (e.is(Op::Div)) return of(e[0]) / std::abs(evaluator.measure(e[1]).value.real());
    if (e.is(Op::Select)) return of(e[evaluator.measure(e[0]).value.bits != 0 ? 1 : 2]);
    if (e.is(Op::Result) && e[0].is(Op::Reduce)) {
      double sum = 0;
      evaluator.for_each(e[0][0], [&] { sum += of(e[0][e->imm + 1]); });
      return sum;
    }
  }
  ++count;
  const Rounded leaf = evaluator.measure(e);
  // A weight that is this small may be lost in a product.
  return std::abs(leaf.value.real()) + leaf.slack + std::numeric_limits<float>::min();
}

double SampledSum::slack(const Evaluator& evaluator) const {
  if (sampled_.empty()) return 0;
  double sum = 0;
  double count = 0;
  evaluator.for_each(var_, [&] { sum += magnitude(term_, evaluator, count); });
  if (count == 0) return 0;
  // The weights of an infinite element decide between it and NaN, and they may be added up first.
  const bool wide = term_->type == DType::Float64;
  if (!(sum < (wide ? 0x1p1023 : 0x1p127))) return kUnknown;
  // Each product is rounded less often than there are factors in all, by either way of summing.
  return slack_of_ulps(ir::Number::of(sum), term_->type, 1) * count;
}

}  // namespace detfuse::test
