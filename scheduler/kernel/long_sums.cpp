#include "scheduler/kernel/long_sums.h"

#include <limits>

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

bool rounds_a_real(Expr e) { return e.is(Op::Cast) && is_integer(e->type) && is_float(e[0]->type); }

/// A real that `bound` makes whole, or an entry that it reads of a table which was worked out from
/// such and from no data. One that is not uniform is preferred. Null if there is none.
Expr coordinate_in(Expr bound) {
  Expr found;
  llvm::DenseSet<Expr> seen;
  for (Exprs pending{bound}; !pending.empty() && (!found || found->uniform);) {
    const Expr e = pending.pop_back_val();
    if (!is_integer(e->type) || e.is(Op::Var) || !seen.insert(e).second) continue;
    if (rounds_a_real(e)) {
      found = e;
    } else if (!e.is(Op::Read)) {
      llvm::append_range(pending, e->operands);
    } else if (e->tensor->body) {
      const std::vector<Expr> formula = nodes_of(e->tensor->body);
      if (llvm::any_of(formula, [](Expr x) { return rounds_a_real(x) && !x->uniform; }) &&
          llvm::none_of(formula, [](Expr x) { return x.is(Op::Load); })) {
        found = e;
      }
    }
  }
  return found;
}

/// Whether `var` runs between real coordinates, or up to a real length from data. The first still
/// holds when a schedule writes out the axis that moves them, so a layout changes no result.
bool is_window(Expr var) {
  const Expr end = coordinate_in(var[1]);
  return end && (coordinate_in(var[0]) || (!end->uniform && !trip_limit(var)));
}

Exprs in_float64(Expr loop) {
  llvm::SmallVector<Term, 2> terms = terms_of(loop);
  for (Term& term : terms) {
    if (is_float_sum(term)) term.value = cast(term.value, DType::Float64);
  }
  Exprs results = reduce(loop[0], terms);
  for (size_t i = 0; i < terms.size(); ++i) {
    if (is_float_sum(terms[i])) results[i] = cast(results[i], loop[i + 1]->type);
  }
  return results;
}

/// Kahan's summation, with a block for each of its terms. One block gives the plain sum's bits.
Exprs in_blocks(Expr loop) {
  Context& context = *loop->context;
  const Expr lo = loop[0][0];
  const Expr hi = loop[0][1];
  const Expr block = context.axis(ceil_div(max(hi, lo) - lo, kAccurateTerms));
  const Expr first = lo + block * kAccurateTerms;
  const Expr step = context.var(first, min(first + kAccurateTerms, hi));

  // The Arg kinds keep a loop of their own.
  llvm::SmallVector<Term, 2> args;
  llvm::SmallVector<Term, 2> others;
  for (const Term& term : terms_of(loop)) (is_arg(term.combiner) ? args : others).push_back(term);
  Exprs values;
  for (const Term& term : others) values.push_back(term.value);
  values = substitute(values, loop[0], step);
  for (size_t i = 0; i < others.size(); ++i) others[i].value = values[i];

  const Exprs parts = reduce(step, others);
  Exprs carries, inits, nexts;
  for (size_t i = 0; i < others.size(); ++i) {
    const DType type = parts[i]->type;
    carries.push_back(context.carry(block, type));
    inits.push_back(context.constant(identity(others[i].combiner, type), type));
    nexts.push_back(combine(others[i].combiner, carries[i], parts[i]));
  }
  for (size_t i = 0; i < others.size(); ++i) {
    if (!is_float_sum(others[i])) continue;
    const Expr zero = literal(parts[i], 0);
    const Expr owed = carries.emplace_back(context.carry(block, zero->type));
    nexts[i] = carries[i] + (parts[i] + owed);
    const Expr lost = (parts[i] + owed) - (nexts[i] - carries[i]);
    inits.push_back(zero);
    // An infinite total must not turn into NaN.
    nexts.push_back(select(lt(abs(lost), std::numeric_limits<double>::infinity()), lost, zero));
  }

  const Exprs totals = fold(block, carries, inits, nexts);
  const Exprs places = args.empty() ? Exprs() : reduce(loop[0], args);
  const Expr* total = totals.begin();
  const Expr* place = places.begin();
  Exprs results;
  for (const Term& term : terms_of(loop))
    results.push_back(is_arg(term.combiner) ? *place++ : *total++);
  return results;
}

}  // namespace

void compensate_long_sums(Kernel& kernel, const Prover& facts) {
  llvm::DenseSet<Expr> loop_vars;
  bool any = false;
  for (const Expr e : nodes_of(expressions_of(kernel.body))) {
    if (e.is(Op::Reduce) || e.is(Op::Fold)) loop_vars.insert(e[0]);
    any |= e.is(Op::Reduce) && sums_floats(e);
  }
  if (!any) return;

  using Method = Exprs (*)(Expr);
  const auto method_for = [&](Expr loop) -> Method {
    const std::optional<Expr> limit = trip_limit(loop[0]);
    if (limit && facts.proves(le(*limit, kAccurateTerms))) return nullptr;
    const auto is_loop_var = [&](Expr var) { return loop_vars.contains(var); };
    if (!kernel.spread.shares() || llvm::any_of(loop->vars, is_loop_var))
      return is_window(loop[0]) ? nullptr : in_blocks;
    return kernel.spread.log2_threads && limit ? nullptr : in_float64;
  };
  llvm::DenseMap<Expr, Exprs> done;
  Rewriter compensate(*kernel.block->context, [&](Expr e, Rewriter& self) {
    if (e.is(Op::Var) && !loop_vars.contains(e)) return e;
    // A sum in a loop's bounds gives the loop a new Var, which all that uses it must get too.
    if (!e->has_loop && llvm::none_of(e->vars, [](Expr var) { return var->has_loop; })) return e;
    if (!e.is(Op::Result) || !e[0].is(Op::Reduce) || !sums_floats(e[0])) return Expr();
    if (done.count(e[0]) == 0) {
      const Method method = method_for(e[0]);
      if (method == nullptr) return Expr();
      const Exprs results = method(self(e[0]));
      done[e[0]] = results;
    }
    return done[e[0]][e->imm];
  });
  rewrite_all(kernel.body, [&](Expr e) { return compensate(e); });
}

}  // namespace detfuse::scheduler
