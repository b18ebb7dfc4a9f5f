#include "scheduler/passes/masks.h"

#include <cmath>

#include "ir/analysis/search.h"
#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Narrows the range to where `test` holds, if it is a bound on `var`. The other side may be any
/// data, so it is brought within the range before anything is added to it.
bool narrow(Masked& range, Expr test, Expr var) {
  if ((!test.is(Op::Lt) && !test.is(Op::Le)) || test[0].uses(var) == test[1].uses(var))
    return false;
  const bool from_below = test[1].uses(var);
  Expr moving = test[from_below ? 1 : 0];
  Expr bound = test[from_below ? 0 : 1];
  const bool shifts = moving.is(Op::Add) || moving.is(Op::Sub);
  if (shifts && moving[0] == var && !moving[1].uses(var) && moving->bounded() && bound->bounded()) {
    bound = moving.is(Op::Add) ? bound - moving[1] : bound + moving[1];
    moving = var;
  }
  if (moving != var) return false;
  if (test.is(from_below ? Op::Lt : Op::Le)) bound = min(var[1], bound) + 1;
  if (from_below) {
    range.lo = max(range.lo, min(var[1], bound));
  } else {
    range.hi = min(range.hi, max(var[0], bound));
  }
  return true;
}

/// Whether `e` never falls as `var` rises, and is never NaN. Rounding keeps both.
bool rises(Expr e, Expr var) {
  if (e == var) return true;
  if (!is_float(e->type)) {
    const bool keeps = e.is(Op::Cast) && is_integer(e[0]->type) && e[0]->range.within(e->range);
    return (keeps || (e.is(Op::Add) && e->bounded() && !e[1].uses(var))) && rises(e[0], var);
  }
  if (e.is(Op::Cast)) return rises(e[0], var);
  const bool scales = e.is(Op::Mul) || e.is(Op::Div);
  if (!scales && !e.is(Op::Add) && !e.is(Op::Sub)) return false;
  const size_t fixed = e[0].is(Op::Const) && (e.is(Op::Add) || e.is(Op::Mul)) ? 0 : 1;
  const double constant = Number{e[fixed]->imm}.real();
  return e[fixed].is(Op::Const) && std::isfinite(constant) && (!scales || constant > 0) &&
         rises(e[1 - fixed], var);
}

/// `narrow`, for a comparison of floats. No formula gives the bound once indices round, but the
/// test changes its answer at most once, so bisection finds just where.
bool narrow_by_search(Masked& range, Expr test, Expr var) {
  const Expr order = test.is(Op::Not) ? test[0] : test;
  if ((!order.is(Op::Lt) && !order.is(Op::Le)) || !is_float(order[0]->type) ||
      order[0].uses(var) == order[1].uses(var)) {
    return false;
  }
  const bool on_left = order[0].uses(var);
  const Expr length = max(0, var[1] - var[0]);
  if (!length->uniform || !rises(order[on_left ? 0 : 1], var)) return false;
  const bool holds_first = on_left != test.is(Op::Not);
  const auto is_before_edge = [&](Expr position, Expr) {
    return substitute(holds_first ? test : ~test, var, var[0] + position);
  };
  const Expr edge = var[0] + count_leading(length, length, is_before_edge, DType::Int64);
  if (holds_first) {
    range.hi = min(range.hi, edge);
  } else {
    range.lo = max(range.lo, edge);
  }
  return true;
}

/// Conditions that all hold if `condition` does.
Exprs implied_by(Expr condition) {
  Exprs found;
  llvm::DenseSet<Expr> seen;
  for (Exprs pending{condition}; !pending.empty();) {
    for (const Expr part : conjuncts(pending.pop_back_val())) {
      if (!seen.insert(part).second) continue;
      if (part.is(Op::Not) && part[0].is(Op::Or)) {
        pending.append({~part[0][0], ~part[0][1]});
      } else {
        found.push_back(part);
      }
    }
  }
  return found;
}

/// Finds the masks of a term: conditions that all hold wherever it is other than the identity.
class MaskFinder {
 public:
  static Exprs masks_of(Term term, Expr var) {
    return MaskFinder(var).find(term.value, identity_of(term));
  }

 private:
  explicit MaskFinder(Expr var) : var_(var) {}

  static Expr identity_of(Term term) {
    return term.value->context->constant(identity(term.combiner, term.value->type),
                                         term.value->type);
  }

  static Exprs common(Exprs a, const Exprs& b) {
    llvm::erase_if(a, [&](Expr mask) { return !llvm::is_contained(b, mask); });
    return a;
  }

  static Exprs all(Exprs a, const Exprs& b) {
    for (const Expr mask : b) {
      if (!llvm::is_contained(a, mask)) a.push_back(mask);
    }
    return a;
  }

  Exprs find(Expr e, Expr neutral) {
    if (!e.uses(var_)) return {};
    if (const auto known = found_.find({e, neutral}); known != found_.end()) return known->second;
    Exprs masks = search(e, neutral);
    found_[{e, neutral}] = masks;
    return masks;
  }

  Exprs search(Expr e, Expr neutral) {
    if (e.is(Op::Result) && e[0].is(Op::Reduce)) {
      const Term term = terms_of(e[0])[e->imm];
      if (is_arg(term.combiner) || identity_of(term) != neutral) return {};
      Exprs masks = find(term.value, neutral);
      llvm::erase_if(masks, [&](Expr mask) { return mask.uses(e[0][0]); });
      return masks;
    }
    if (e->type == DType::Bool) return implied_by(neutral.equals(0) ? e : ~e);
    if (e.is(Op::Select)) {
      const auto side = [&](size_t i) {
        return all(implied_by(i == 1 ? e[0] : ~e[0]), find(e[i], neutral));
      };
      return e[2] == neutral ? side(1) : e[1] == neutral ? side(2) : common(side(1), side(2));
    }
    if (e.is(Op::Cast)) {
      const Expr before = cast(neutral, e[0]->type);
      return cast(before, e->type) == neutral ? find(e[0], before) : Exprs();
    }
    if (e.is(Op::Min) || e.is(Op::Max) || (e.is(Op::Add) && neutral->imm == 0)) {
      return common(find(e[0], neutral), find(e[1], neutral));
    }
    // A float 0 is no mask, since its product with an infinity is NaN.
    if (e.is(Op::Mul) && neutral.equals(0)) return all(find(e[0], neutral), find(e[1], neutral));
    return {};
  }

  Expr var_;
  llvm::DenseMap<std::pair<Expr, Expr>, Exprs> found_;
};

/// `e`, within a loop over `var` in which `masks` hold. What does not use `var` may leave that
/// loop, so it keeps its own tests.
Expr assuming(llvm::ArrayRef<Expr> masks, Expr e, Expr var) {
  Rewriter rewrite(*e->context, [&](Expr node, Rewriter&) {
    const bool connects = node.is(Op::And) || node.is(Op::Or) || node.is(Op::Not);
    return node.uses(var) || (connects && node->type == DType::Bool) ? Expr() : node;
  });
  for (const Expr mask : masks) {
    rewrite.replace(mask, literal(mask, 1));
    rewrite.replace(~mask, literal(mask, 0));
  }
  return rewrite(e);
}

/// `split_by_mask` for a cast, or for arithmetic on floats of which only one depends on `var`.
std::optional<Masked> split_operand(Expr e, Expr var) {
  const bool scales = e.is(Op::Add) || e.is(Op::Sub) || e.is(Op::Mul) || e.is(Op::Div);
  if (!e.is(Op::Cast) && !(scales && is_float(e->type) && e[0].uses(var) != e[1].uses(var)))
    return std::nullopt;
  const size_t moving = scales && e[1].uses(var) ? 1 : 0;
  std::optional<Masked> masked = split_by_mask(e[moving], var);
  if (!masked) return std::nullopt;
  for (Expr* part : {&masked->inside, &masked->outside}) {
    Exprs operands(e->operands.begin(), e->operands.end());
    operands[moving] = *part;
    *part = scales ? binary(e->op, operands[0], operands[1]) : cast(*part, e->type);
  }
  return masked;
}

}  // namespace

bool has_bounding_mask(Term term, Expr var) {
  Masked range{var[0], var[1], {}, {}};
  return llvm::any_of(MaskFinder::masks_of(term, var), [&](Expr mask) {
    return narrow(range, mask, var) || narrow_by_search(range, mask, var);
  });
}

Expr reduce_within_masks(Term term, Expr var) {
  Masked range{var[0], var[1], {}, {}};
  Expr occupied = var->context->boolean(true);
  Exprs spent;
  for (const Expr mask : MaskFinder::masks_of(term, var)) {
    if (!mask.uses(var)) {
      occupied = occupied & mask;
    } else if (!narrow(range, mask, var) && !narrow_by_search(range, mask, var)) {
      continue;
    }
    spent.push_back(mask);
  }
  if (spent.empty()) return {};
  const Expr inner = var->context->var(range.lo, select(occupied, range.hi, range.lo));
  // One substitution for all, so that a mask with a loop in it stays part of the value.
  spent.push_back(term.value);
  spent = substitute(spent, var, inner);
  const Expr value = spent.pop_back_val();
  return reduce(term.combiner, inner, assuming(spent, value, inner));
}

std::optional<Masked> split_by_mask(Expr e, Expr var) {
  const bool selects = e.is(Op::Select);
  if (!selects && !(e.is(Op::And) && e->type == DType::Bool)) return split_operand(e, var);
  const Expr condition = selects ? e[0] : e;
  Masked masked{var[0], var[1], {}, selects ? e[2] : literal(e, 0)};
  Expr rest = literal(condition, 1);
  Expr occupied = rest;
  for (const Expr test : conjuncts(condition)) {
    if (!test.uses(var)) {
      occupied = occupied & test;
    } else if (!narrow(masked, test, var)) {
      rest = rest & test;
    }
  }
  masked.hi = select(occupied, masked.hi, masked.lo);
  if (masked.lo == var[0] && masked.hi == var[1]) return std::nullopt;
  masked.inside = selects ? select(rest, e[1], e[2]) : rest;
  return masked;
}

Expr skip_loops_unless(Expr condition, Expr e) {
  if (condition.equals(1) || !e->has_loop) return e;
  Context& context = *e->context;
  const std::vector<Expr> needed = nodes_of(condition);
  Rewriter rewrite(context, [&](Expr node, Rewriter&) {
    if (!node->has_loop) return node;
    if (!node.is(Op::Reduce) && !node.is(Op::Fold)) return Expr();
    const Expr var = node[0];
    Expr runs = context.boolean(true);
    for (const Expr test : conjuncts(condition)) {
      // Lanes that share a loop of a length from data would each get one of their own.
      const bool divides = !var[1]->vars.empty() && test.is(Op::Lt) && test[0].is(Op::Var) &&
                           !var.uses(test[0]) && test[1]->uniform;
      if (!divides && llvm::all_of(test->vars, [&](Expr used) { return node.uses(used); }))
        runs = runs & test;
    }
    if (runs.equals(1) || is_short(var) || llvm::is_contained(needed, node)) return node;
    Rewriter rename(context);
    rename.replace(var, context.var(var[0], select(runs, var[1], var[0])));
    return rename(node);
  });
  return rewrite(e);
}

}  // namespace detfuse::scheduler
