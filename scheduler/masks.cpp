#include "scheduler/masks.h"

#include "ir/builder.h"
#include "ir/rewrite.h"
#include "scheduler/cost.h"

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
  if (moving.is(Op::Add) && moving[0] == var && !moving[1].uses(var) && moving->bounded() &&
      bound->bounded()) {
    bound = bound - moving[1];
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

}  // namespace

std::optional<Masked> split_by_mask(Expr e, Expr var) {
  if (e.is(Op::Cast)) {
    std::optional<Masked> masked = split_by_mask(e[0], var);
    if (!masked) return std::nullopt;
    return Masked{masked->lo, masked->hi, cast(masked->inside, e->type),
                  cast(masked->outside, e->type)};
  }
  const bool selects = e.is(Op::Select);
  if (!selects && !(e.is(Op::And) && e->type == DType::Bool)) return std::nullopt;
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
      if (llvm::all_of(test->vars, [&](Expr used) { return node.uses(used); })) runs = runs & test;
    }
    if (runs.equals(1) || is_short(var) || llvm::is_contained(needed, node)) return node;
    Rewriter rename(context);
    rename.replace(var, context.var(var[0], select(runs, var[1], var[0])));
    return rename(node);
  });
  return rewrite(e);
}

}  // namespace detfuse::scheduler
