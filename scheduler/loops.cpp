#include "scheduler/loops.h"

#include "ir/builder.h"
#include "ir/rewrite.h"
#include "scheduler/cost.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Loops with more nodes than this stay loops, however short.
constexpr size_t kMaxUnrolledNodes = 200;

Expr unrolled(Expr result, Rewriter& rewrite) {
  const Expr var = result[0][0];
  const auto [combiner, value] = terms_of(result[0])[result->imm];
  if (!is_short(var) || is_arg(combiner) || value->has_loop ||
      nodes_of(value).size() > kMaxUnrolledNodes) {
    return {};
  }
  const Op op = combiner == Combiner::Sum ? Op::Add : combiner == Combiner::Min ? Op::Min : Op::Max;
  Expr total = var->context->constant(identity(combiner, value->type), value->type);
  for (int64_t i = var[0]->imm; i < var[1]->imm; ++i) {
    total = binary(op, total, rewrite(substitute(value, var, literal(var, i))));
  }
  return total;
}

/// The Reduces that are inside no loop, and have no other such Reduce inside them.
Exprs independent_reductions(llvm::ArrayRef<Expr> exprs) {
  Exprs found;
  llvm::DenseSet<Expr> seen;
  for (Exprs pending(exprs.rbegin(), exprs.rend()); !pending.empty();) {
    const Expr e = pending.pop_back_val();
    if (!e->has_loop || e.is(Op::Fold) || !seen.insert(e).second) continue;
    if (e.is(Op::Reduce)) {
      found.push_back(e);
    } else {
      llvm::append_range(pending, llvm::reverse(e->operands));
    }
  }
  Exprs insides;
  for (const Expr loop : found) llvm::append_range(insides, loop->operands);
  const std::vector<Expr> nodes = nodes_of(insides);
  const llvm::DenseSet<Expr> inner(nodes.begin(), nodes.end());
  llvm::erase_if(found, [&](Expr loop) { return inner.contains(loop); });
  return found;
}

/// Has `rewrite` replace the results of `loops`, whose ranges are equal, by those of one Reduce.
void join(llvm::ArrayRef<Expr> loops, Rewriter& rewrite) {
  const Expr var = loops[0]->context->var(loops[0][0][0], loops[0][0][1]);
  llvm::SmallVector<Term, 4> terms;
  Exprs old_results;
  for (const Expr loop : loops) {
    llvm::append_range(old_results, reduce(loop[0], terms_of(loop)));
    for (const Term& term : terms_of(loop)) {
      terms.push_back({term.combiner, substitute(term.value, loop[0], var)});
    }
  }
  const Exprs results = reduce(var, terms);
  for (size_t i = 0; i < results.size(); ++i) rewrite.replace(old_results[i], results[i]);
}

}  // namespace

Exprs outer_reductions(llvm::ArrayRef<Expr> exprs, llvm::ArrayRef<Expr> axes) {
  Exprs found;
  for (const Expr e : nodes_of(exprs)) {
    const auto is_axis = [&](Expr var) { return llvm::is_contained(axes, var); };
    if (e.is(Op::Reduce) && llvm::all_of(e->vars, is_axis)) found.push_back(e);
  }
  return found;
}

bool sums_floats(Expr reduction) {
  return llvm::any_of(terms_of(reduction), [](const Term& term) {
    return term.combiner == Combiner::Sum && is_float(term.value->type);
  });
}

Exprs tidy_loops(llvm::ArrayRef<Expr> exprs) {
  Context& context = *exprs[0]->context;
  Rewriter unroll(context, [](Expr e, Rewriter& self) {
    return e.is(Op::Result) && e[0].is(Op::Reduce) ? unrolled(e, self) : Expr();
  });
  const Exprs values = unroll(exprs);

  Rewriter joined(context);
  for (Exprs rest = independent_reductions(values); !rest.empty();) {
    const Expr first = rest[0];
    Exprs alike;
    size_t terms = 0;
    llvm::erase_if(rest, [&](Expr loop) {
      if (loop[0]->operands != first[0]->operands || loop->vars != first->vars ||
          terms + terms_of(loop).size() > kMaxTerms) {
        return false;
      }
      terms += terms_of(loop).size();
      alike.push_back(loop);
      return true;
    });
    if (alike.size() > 1) join(alike, joined);
  }
  return joined(values);
}

}  // namespace detfuse::scheduler
