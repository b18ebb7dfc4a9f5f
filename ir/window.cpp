#include "ir/window.h"

#include <limits>

#include "ir/builder.h"
#include "ir/rewrite.h"
#include "ir/search.h"

namespace detfuse::ir {

namespace {

/// Whether `e` never turns back as the operand at `moving` rises and the others stay.
bool keeps_direction(Expr e, size_t moving) {
  const bool real = is_float(e->type);
  if (e.is(Op::Add) || e.is(Op::Sub) || e.is(Op::Mul) || e.is(Op::Neg)) {
    return real || e->bounded() || arithmetic_range(*e.get()).has_value();
  }
  if (e.is(Op::Div)) return moving == 0 && (real || e[1]->range.min >= 0 || e->bounded());
  if (e.is(Op::Cast) || e.is(Op::Lt) || e.is(Op::Le)) return true;
  return e.is(Op::Min) || e.is(Op::Max) || e.is(Op::Fma) ||
         (e->op >= Op::Floor && e->op <= Op::Trunc);
}

/// Whether `e` is monotone in `var`, where `valid` holds. That rules out NaN and wrapping on the
/// way, and a Select that changes sides. Those in `seen` are known to be.
bool is_monotone(Expr e, Expr var, Expr& valid, llvm::DenseSet<Expr>& seen) {
  while (e != var && e.uses(var) && seen.insert(e).second) {
    if (e.is(Op::Select)) {
      for (const Expr test : conjuncts(e[0])) {
        if (!is_monotone(test, var, valid, seen)) return false;
        valid = valid & eq(substitute(test, var, var[0]), substitute(test, var, var[1] - 1));
      }
      return is_monotone(e[1], var, valid, seen) && is_monotone(e[2], var, valid, seen);
    }
    const auto moves = [var](Expr operand) { return operand.uses(var); };
    const size_t moving = llvm::find_if(e->operands, moves) - e->operands.begin();
    if (llvm::count_if(e->operands, moves) != 1 || !keeps_direction(e, moving)) return false;
    if (e.is(Op::Cast) && is_integer(e->type) && is_integer(e[0]->type)) {
      for (const Expr end : {var[0], var[1] - 1}) {
        const Expr value = substitute(e[0], var, end);
        valid = valid & eq(cast(cast(value, e->type), value->type), value);
      }
    }
    for (size_t i = 0; i < e->operands.size(); ++i) {
      if (i == moving || !is_float(e[i]->type)) continue;
      valid = valid & lt(abs(e[i]), std::numeric_limits<double>::infinity());
      const bool scales = e.is(Op::Mul) || e.is(Op::Div) || (e.is(Op::Fma) && i < 2);
      if (scales) valid = valid & ne(e[i], 0.0);
    }
    e = e[moving];
  }
  return true;
}

bool is_monotone(Expr e, Expr var, Expr& valid) {
  llvm::DenseSet<Expr> seen;
  return is_monotone(e, var, valid, seen);
}

}  // namespace

std::optional<Window> window_of(llvm::ArrayRef<Expr> indices, Expr along,
                                llvm::ArrayRef<Expr> axes) {
  const auto is_loop = [&](Expr var) { return !llvm::is_contained(axes, var); };
  const auto moves = [&](Expr e) { return e.uses(along) || llvm::any_of(e->vars, is_loop); };
  if (llvm::count_if(indices, moves) != 1) return std::nullopt;

  Window window;
  window.axis = llvm::find_if(indices, moves) - indices.begin();
  window.valid = along->context->boolean(true);
  const Expr index = indices[window.axis];
  if (!index.uses(along) || llvm::count_if(index->vars, is_loop) > 1) return std::nullopt;
  window.edges = {index};
  if (const auto* loop = llvm::find_if(index->vars, is_loop); loop != index->vars.end()) {
    if (!is_monotone(index, *loop, window.valid)) return std::nullopt;
    window.edges = {substitute(index, *loop, (*loop)[0]), substitute(index, *loop, (*loop)[1] - 1)};
  }
  for (const Expr edge : window.edges) {
    if (!is_monotone(edge, along, window.valid)) return std::nullopt;
  }
  if (moves(window.valid)) return std::nullopt;
  return window;
}

Expr steps_outside(const Window& window, Expr along, Expr from_end, Expr least, Expr most) {
  const Expr length = along[1] - along[0];
  const auto edges_at = [&](Expr step) {
    return substitute(window.edges, along, select(from_end, along[1] - 1 - step, along[0] + step));
  };
  Expr rises = window.valid;
  Expr falls = window.valid;
  for (const auto [near, far] : llvm::zip(edges_at(literal(length, 0)), edges_at(length - 1))) {
    rises = rises & le(near, far);
    falls = falls & ge(near, far);
  }
  const Expr searched = max(0, min(length, INT32_MAX));
  return count_leading(searched, searched, [&](Expr step, Expr) {
    Expr under = rises;
    Expr over = falls;
    for (const Expr edge : edges_at(min(step, length - 1))) {
      under = under & lt(edge, least);
      over = over & gt(edge, most);
    }
    return under | over;
  });
}

}  // namespace detfuse::ir
