#include "scheduler/passes/simplify_reductions.h"

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/layout.h"
#include "scheduler/analysis/reductions.h"
#include "scheduler/passes/masks.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Loops with more nodes than this stay loops, however short.
constexpr size_t kMaxUnrolledTermNodes = 200;

Expr unrolled(Expr result, Rewriter& rewrite) {
  const Expr var = result[0][0];
  const auto [combiner, value] = terms_of(result[0])[result->imm];
  if (!is_short(var) || is_arg(combiner) || value->has_loop ||
      nodes_of(value).size() > kMaxUnrolledTermNodes) {
    return {};
  }

  Expr total = var->context->constant(identity(combiner, value->type), value->type);
  for (int64_t i = var[0]->imm; i < var[1]->imm; ++i) {
    total = combine(combiner, total, rewrite(substitute(value, var, literal(var, i))));
  }
  return total;
}

/// Whether some Load in `value` steps evenly with each of `vars`.
bool steps_evenly(Expr value, llvm::ArrayRef<Expr> vars) {
  return llvm::any_of(nodes_of(value), [&](Expr e) {
    return e.is(Op::Load) && llvm::all_of(vars, [&](Expr var) {
             return llvm::any_of(Access(e).indices, [&](Expr index) {
               return index.uses(var) && stride_along(address_polynomial(index), var);
             });
           });
  });
}

/// A Reduce over several axes runs them as one loop. This gives it a loop for each, if a mask
/// bounds one of them. One that steps evenly through a tensor is better left whole, for lanes to
/// share.
Expr loop_for_each_axis(Term term, Expr var) {
  Exprs vars{var};
  const auto take_apart = [&](Expr e) {
    const bool divides =
        (e.is(Op::Div) || e.is(Op::Mod)) && e[0] == vars[0] && e[1]->range.min >= 0;
    const std::optional<Factors> factors = divides ? factor(vars[0], e[1]) : std::nullopt;
    if (!factors) return false;
    term.value = substitute(term.value, vars[0], factors->whole());
    vars[0] = factors->remainder;
    vars.insert(vars.begin(), factors->quotient);
    return true;
  };
  while (llvm::any_of(nodes_of(term.value), take_apart)) {
  }
  const auto is_bounded = [&](Expr part) {
    return !is_short(part) && has_bounding_mask(term, part);
  };
  if (vars.size() == 1 || llvm::none_of(vars, is_bounded) || steps_evenly(term.value, vars))
    return {};
  for (const Expr part : llvm::reverse(vars)) term.value = reduce(term.combiner, part, term.value);
  return term.value;
}

/// A Reduce's result, over just the range where masks let its term be other than the identity.
Expr narrowed(Expr result, Rewriter& rewrite) {
  const Expr var = result[0][0];
  const Term term = terms_of(result[0])[result->imm];
  if (is_arg(term.combiner) || is_short(var)) return {};
  // A lone result must stay one loop of a known length, or it would not be shared out.
  const bool lone = result->vars.empty();
  if (const Expr loops = lone ? Expr() : loop_for_each_axis(term, var)) return rewrite(loops);
  const Expr shorter = reduce_within_masks(term, var);
  if (!shorter || shorter.is(Op::Const)) return shorter;
  if (lone && !trip_limit(shorter[0][0])) return {};
  const Expr written_out = unrolled(shorter, rewrite);
  return written_out ? written_out : rewrite.rebuild(shorter);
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

/// Makes one loop of Reduces that run side by side over equal ranges, at each step of the loop over
/// `outer` if that is set, and so on inward.
Exprs with_loops_joined(llvm::ArrayRef<Expr> values, Expr outer) {
  Context& context = *values[0]->context;
  Exprs rest = independent_reductions(values);
  llvm::erase_if(rest, [&](Expr loop) { return outer && !loop.uses(outer); });
  Rewriter joined(context);
  while (!rest.empty()) {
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
  Rewriter within(context, [](Expr e, Rewriter&) {
    if (!e->has_loop || e.is(Op::Fold) || e.is(Op::Var)) return e;
    if (!e.is(Op::Reduce)) return Expr();
    Exprs operands = with_loops_joined(e->operands.drop_front(), e[0]);
    operands.insert(operands.begin(), e[0]);
    return e->context->make(Op::Reduce, e->type, operands, e->imm);
  });
  return within(joined(values));
}

}  // namespace

Exprs simplify_reductions(llvm::ArrayRef<Expr> exprs) {
  Context& context = *exprs[0]->context;
  Rewriter unroll(context, [](Expr e, Rewriter& self) {
    if (!e.is(Op::Result) || !e[0].is(Op::Reduce)) return Expr();
    const Expr shorter = narrowed(e, self);
    return shorter ? shorter : unrolled(e, self);
  });
  return join_loops(unroll(exprs));
}

Exprs join_loops(llvm::ArrayRef<Expr> exprs) { return with_loops_joined(exprs, {}); }

}  // namespace detfuse::scheduler
