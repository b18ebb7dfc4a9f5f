#include "codegen/translate/row_runs.h"

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/layout.h"

namespace detfuse::codegen {

using namespace ir;

namespace {

bool divides_by_size(Expr e) {
  return (e.is(Op::Div) || e.is(Op::Mod)) && e->type == DType::Int64 && e[1]->uniform &&
         e[1]->range.min >= 0;
}

/// The number of the row that `var` is in, for the longest rows that `nodes` tell apart. Null if
/// they do not divide it.
Expr row_number(llvm::ArrayRef<Expr> nodes, Expr var) {
  const auto* first = llvm::find_if(nodes, [var](Expr e) {
    return divides_by_size(e) && e[0]->bounded() && scheduler::step_of(e[0], var) == 1;
  });
  if (first == nodes.end()) return {};
  Expr quotient = (*first)[0] / (*first)[1];
  while (!llvm::is_contained(nodes, quotient[0] % quotient[1])) {
    Exprs users;
    for (const Expr e : nodes) {
      if (llvm::is_contained(e->operands, quotient)) users.push_back(e);
    }
    if (users.size() != 1 || !users[0].is(Op::Div) || !divides_by_size(users[0])) break;
    quotient = users[0];
  }
  return quotient;
}

}  // namespace

std::optional<RowRuns> RowRuns::of(Translation& t, Expr reduce, int lanes) {
  const llvm::ArrayRef<Expr> terms = reduce->operands.drop_front();
  if (lanes == 1 || t.uses.is_pinned(reduce) ||
      llvm::any_of(terms, [](Expr e) { return e->has_loop; }))
    return std::nullopt;
  std::vector<Expr> nodes = nodes_of(terms);
  llvm::erase_if(nodes, [&](Expr e) { return !e.uses(reduce[0]); });
  const Expr quotient = row_number(nodes, reduce[0]);
  if (!quotient || !quotient.is(Op::Div)) return std::nullopt;
  const bool pays = quotient[0].is(Op::Div) || quotient[1]->range.max >= lanes;
  return pays ? std::optional(RowRuns(t, reduce, quotient, lanes)) : std::nullopt;
}

RowRuns::RowRuns(Translation& t, Expr reduce, Expr quotient, int lanes)
    : t_(t),
      first_(t.context.var(reduce[0][0], reduce[0][1])),
      terms_(reduce->operands.begin() + 1, reduce->operands.end()) {
  const Expr var = reduce[0];
  const Expr row = substitute(quotient, var, first_);
  stays_ = eq(row, substitute(quotient, var, first_ + (lanes - 1)));
  Rewriter in_row(t.context);
  in_row.replace(quotient, row);
  if (const Expr column = quotient[0] % quotient[1]; !quotient[0].is(Op::Div))
    in_row.replace(column, substitute(column, var, first_) + (var - first_));
  terms_in_row_ = in_row(terms_);
}

Value RowRuns::stays_in_row(Value first) const {
  t_.scope.bind(first_, first);
  return t_.value(stays_);
}

void RowRuns::translate_terms() const {
  for (const auto [term, in_row] : llvm::zip(terms_, terms_in_row_))
    t_.scope.remember(term, {t_.value(in_row)});
}

}  // namespace detfuse::codegen
