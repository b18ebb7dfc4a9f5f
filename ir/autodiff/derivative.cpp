#include "ir/autodiff/derivative.h"

#include <llvm/ADT/SetVector.h>

#include <map>
#include <numbers>

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "ir/core/surrogate.h"
#include "ir/support/error.h"

namespace detfuse::ir {
namespace {

/// The operands through which a gradient can pass, which are those of float type. A loop stands
/// for its results.
Exprs carriers_of(Expr e) {
  if (e->uniform) return {};
  if (has_surrogate(*e.get())) return {e[2]};
  if (e.is(Op::Result) && e[0].is(Op::Reduce)) return {e[0][1 + e->imm]};
  Exprs carriers;
  for (const Expr operand : (e.is(Op::Result) ? e[0] : e)->operands) {
    if (is_float(operand->type)) carriers.push_back(operand);
  }
  return carriers;
}

/// `g` times the derivative of a Math node by its operand number `which`.
Expr math_partial(Expr e, size_t which, Expr g) {
  const Expr a = e[0];
  const Expr b = e->operands.back();
  const Expr zero = literal(g, 0);
  switch (static_cast<MathFn>(e->imm)) {
    case MathFn::Exp: return g * e;
    case MathFn::Log: return g / a;
    case MathFn::Sin: return g * math(MathFn::Cos, a);
    case MathFn::Cos: return g * -math(MathFn::Sin, a);
    case MathFn::Tanh: return g * (1 - e * e);
    case MathFn::Tan: return g * (1 + e * e);
    case MathFn::Erf: return g * (math(MathFn::Exp, -(a * a)) * (2 * std::numbers::inv_sqrtpi));
    case MathFn::Log1p: return g / (a + 1);
    case MathFn::Expm1: return g * (e + 1);
    case MathFn::Atan2: {
      const Expr square = a * a + b * b;
      return g * (which == 0 ? b : -a) * select(eq(square, 0), zero, 1 / square);
    }
    case MathFn::Pow:
      if (which == 0) return select(eq(b, 0), zero, g * (b * math(MathFn::Pow, {a, b - 1})));
      return g * select(eq(a, 0) & ge(b, 0), zero, e * math(MathFn::Log, a));
    case MathFn::Fmod: return which == 0 ? g : -g * trunc(a / b);
  }
  return {};
}

/// The part of `adjoint` that goes from `e` to its float operand number `which`; null for none.
Adjoint partial(Expr e, size_t which, Adjoint adjoint) {
  const Expr g = adjoint.value;
  const auto scaled = [&](Expr value) { return Adjoint{adjoint.mask, value}; };
  const auto where = [&](Expr condition) { return Adjoint{adjoint.mask & condition, g}; };
  const auto chosen = [&](Expr first_wins) { return where(which == 0 ? first_wins : ~first_wins); };
  switch (e->op) {
    case Op::Add: return adjoint;
    case Op::Sub: return scaled(which == 0 ? g : -g);
    case Op::Mul: return scaled(g * released(e[1 - which]));
    case Op::Div: return scaled(which == 0 ? g / e[1] : -g * (e / e[1]));
    case Op::Fma: return scaled(which == 2 ? g : g * e[1 - which]);
    case Op::Min: return chosen(lt(e[0], e[1]) | ne(e[0], e[0]));
    case Op::Max: return chosen(gt(e[0], e[1]) | ne(e[0], e[0]));
    case Op::Neg: return scaled(-g);
    case Op::Abs: return scaled(g * (cast(gt(e[0], 0), g->type) - cast(lt(e[0], 0), g->type)));
    case Op::Sqrt: return scaled(g / (2 * e));
    case Op::Math: return scaled(math_partial(e, which, g));
    case Op::Select: return where(which == 1 ? e[0] : ~e[0]);
    case Op::Cast: return scaled(cast(g, compute_type(e[0]->type)));
    case Op::Load: return where(~Access(e).mask);
    case Op::Floor:
    case Op::Ceil:
    case Op::Round:
    case Op::Trunc: return {};
    case Op::Const:
    case Op::Symbol:
    case Op::Var:
    case Op::Carry:
    case Op::Mod:
    case Op::And:
    case Op::Or:
    case Op::Xor:
    case Op::Shl:
    case Op::Shr:
    case Op::Not:
    case Op::Eq:
    case Op::Ne:
    case Op::Lt:
    case Op::Le:
    case Op::Bitcast:
    case Op::Read:
    case Op::Item:
    case Op::Reduce:
    case Op::Fold:
    case Op::Result: break;
  }
  internal_error("a gradient reached a node that has no float operand");
}

/// The conditions that both have stay a mask, where they can still bound a loop.
Adjoint both(const Adjoint& a, const Adjoint& b) {
  const Exprs theirs = conjuncts(b.mask);
  Expr common = literal(a.mask, 1);
  for (const Expr test : conjuncts(a.mask)) {
    if (llvm::is_contained(theirs, test)) common = common & test;
  }
  const auto alone = [&](const Adjoint& adjoint) {
    return adjoint.mask == common ? adjoint.value : adjoint.or_zero();
  };
  return {common, alone(a) + alone(b)};
}

class Propagator {
 public:
  Propagator(std::string_view op, llvm::function_ref<bool(const Tensor*)> wanted)
      : op_(op), wanted_(wanted) {}

  llvm::SmallVector<LoadAdjoint> run(Expr e, Adjoint adjoint) {
    propagate(e, adjoint);
    return std::move(reads_);
  }

 private:
  /// Nodes that await their turn, by id. Users come before operands if the last is taken first.
  using Pending = std::map<uint32_t, std::pair<Expr, Adjoint>>;

  bool is_wanted(const Tensor* tensor) const {
    return wanted_(tensor) || llvm::any_of(tensor->items, wanted_);
  }

  bool varies(Expr e) {
    if (!is_float(e->type)) return false;
    if (const auto known = varies_.find(e); known != varies_.end()) return known->second;
    const bool result = (e.is(Op::Load) && is_wanted(e->tensor)) ||
                        llvm::any_of(carriers_of(e), [this](Expr part) { return varies(part); });
    return varies_[e] = result;
  }

  void send(Pending& pending, Expr e, const Adjoint& adjoint) {
    if (!adjoint.value || adjoint.mask.equals(0) || !varies(e)) return;
    const auto [entry, added] = pending.try_emplace(e->id, e, adjoint);
    if (!added) entry->second.second = both(entry->second.second, adjoint);
  }

  /// Works within the innermost of `loops_`, and gives what reaches nodes that lie outside it.
  Pending propagate(Expr root, const Adjoint& seed) {
    Pending pending;
    Pending outside;
    send(pending, root, seed);
    while (!pending.empty()) {
      const auto [e, adjoint] = pending.extract(std::prev(pending.end())).mapped();
      if (!loops_.empty() && !e.uses(loops_.back())) {
        send(outside, e, adjoint);
      } else if (has_surrogate(*e.get())) {
        send(pending, e[2], adjoint);
      } else if (e.is(Op::Result)) {
        enter_loop(e, adjoint, pending);
      } else {
        if (e.is(Op::Load) && is_wanted(e->tensor)) {
          reads_.push_back({e, {adjoint.mask & Access(e).mask, adjoint.value}, loops_});
        }
        for (size_t i = 0; i < e->operands.size(); ++i) {
          if (varies(e[i])) send(pending, e[i], partial(e, i, adjoint));
        }
      }
    }
    return outside;
  }

  void enter_loop(Expr result, Adjoint adjoint, Pending& pending) {
    if (result[0].is(Op::Fold)) {
      throw GradientError(
          std::string(op_) +
              ": a fold has no gradient. Write it with reduce, detach what it reads, "
              "or give it one with with_gradient",
          result->context->origin);
    }
    const Expr bound = result[0][0];
    const auto [combiner, term] = terms_of(result[0])[result->imm];
    const auto fresh = [&] { return bound->context->var(bound[0], bound[1]); };
    Expr& known = steps_[{bound[0], bound[1], static_cast<unsigned>(loops_.size())}];
    const Expr var = known ? known : known = fresh();
    if (combiner != Combiner::Sum) {
      const Expr other = fresh();
      const Combiner first_best = combiner == Combiner::Min ? Combiner::ArgMin : Combiner::ArgMax;
      adjoint.mask =
          adjoint.mask & eq(var, reduce(first_best, other, substitute(term, bound, other)));
    }
    loops_.push_back(var);
    const Pending outside = propagate(substitute(term, bound, var), adjoint);
    loops_.pop_back();
    for (const auto& entry : outside) {
      send(pending, entry.second.first,
           {literal(adjoint.mask, 1), summed(var, entry.second.second)});
    }
  }

  std::string_view op_;
  llvm::function_ref<bool(const Tensor*)> wanted_;
  llvm::DenseMap<Expr, bool> varies_;
  Exprs loops_;
  /// By bounds and depth. Loops that run side by side get one Var, so that their reads can be
  /// joined.
  llvm::DenseMap<std::tuple<Expr, Expr, unsigned>, Expr> steps_;
  llvm::SmallVector<LoadAdjoint> reads_;
};

}  // namespace

Expr Adjoint::or_zero() const { return select(mask, value, literal(value, 0)); }

llvm::SmallVector<const Tensor*> differentiable_sources(Expr e) {
  llvm::SetVector<const Tensor*> sources;
  llvm::DenseSet<Expr> seen;
  for (Exprs pending{e}; !pending.empty();) {
    const Expr next = pending.pop_back_val();
    if (!is_float(next->type) || !seen.insert(next).second) continue;
    if (next.is(Op::Load)) {
      if (next->tensor->items.empty()) sources.insert(next->tensor);
      sources.insert(next->tensor->items.begin(), next->tensor->items.end());
    }
    llvm::append_range(pending, carriers_of(next));
  }
  return {sources.begin(), sources.end()};
}

llvm::SmallVector<LoadAdjoint> back_propagate(std::string_view op, Expr e, Adjoint adjoint,
                                              llvm::function_ref<bool(const Tensor*)> wanted) {
  return Propagator(op, wanted).run(e, adjoint);
}

Expr summed(llvm::ArrayRef<Expr> loops, Adjoint adjoint) {
  if (loops.empty()) return adjoint.or_zero();
  // Each test goes into the outermost loop that allows it, whose bounds it may then become.
  const auto inner = loops.drop_front();
  Expr here = literal(adjoint.mask, 1);
  Expr later = here;
  for (const Expr test : conjuncts(adjoint.mask)) {
    Expr& part = llvm::any_of(inner, [test](Expr var) { return test.uses(var); }) ? later : here;
    part = part & test;
  }
  const Expr term = Adjoint{here, summed(inner, {later, adjoint.value})}.or_zero();
  const Expr var = term->context->var(loops[0][0], loops[0][1]);
  return reduce(Combiner::Sum, var, substitute(term, loops[0], var));
}

}  // namespace detfuse::ir
