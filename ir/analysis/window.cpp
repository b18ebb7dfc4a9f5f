#include "ir/analysis/window.h"

#include <array>
#include <limits>

#include "ir/analysis/search.h"
#include "ir/core/builder.h"
#include "ir/core/rewrite.h"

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

Expr is_finite(Expr e) { return lt(abs(e), std::numeric_limits<double>::infinity()); }

/// Proves expressions monotone in one Var, and gathers the conditions on which they are. Those rule
/// out NaN and wrapping on the way, and a Select that changes sides.
class Monotony {
 public:
  /// Where there is a choice, no condition depends on `along`.
  Monotony(Expr var, Expr along, Expr& valid) : var_(var), along_(along), valid_(valid) {}

  bool holds(Expr e) {
    while (e != var_ && e.uses(var_) && seen_.insert(e).second) {
      if (e.is(Op::Select)) {
        for (const Expr test : conjuncts(e[0])) {
          if (!holds(test)) return false;
          const auto [first, last] = ends(test);
          valid_ = valid_ & eq(first, last);
        }
        return holds(e[1]) && holds(e[2]);
      }
      const auto moves = [this](Expr operand) { return operand.uses(var_); };
      const size_t moving = llvm::find_if(e->operands, moves) - e->operands.begin();
      if (llvm::count_if(e->operands, moves) != 1 || !keeps_direction(e, moving)) return false;
      if (e.is(Op::Cast) && is_integer(e->type) && is_integer(e[0]->type)) {
        for (const Expr end : ends(e[0]))
          valid_ = valid_ & eq(cast(cast(end, e->type), end->type), end);
      }
      for (size_t i = 0; i < e->operands.size(); ++i) {
        if (i == moving || !is_float(e[i]->type)) continue;
        valid_ = valid_ & is_finite(e[i]);
        if (e.is(Op::Div)) valid_ = valid_ & ne(e[i], 0.0);
        if (e.is(Op::Mul) || (e.is(Op::Fma) && i < 2)) valid_ = valid_ & never_nan(e[i], e[moving]);
      }
      e = e[moving];
    }
    return true;
  }

 private:
  std::array<Expr, 2> ends(Expr e) const {
    return {substitute(e, var_, var_[0]), substitute(e, var_, var_[1] - 1)};
  }

  /// Whether a finite `factor` times the monotone `moving` is never 0 times an infinity. A factor
  /// from data may well be 0, as a sine is.
  Expr never_nan(Expr factor, Expr moving) const {
    const auto [first, last] = ends(moving);
    const Expr finite = is_finite(first) & is_finite(last);
    return factor->uniform || finite.uses(along_) ? ne(factor, 0.0) : ne(factor, 0.0) | finite;
  }

  Expr var_;
  Expr along_;
  Expr& valid_;
  llvm::DenseSet<Expr> seen_;
};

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
    if (!Monotony(*loop, along, window.valid).holds(index)) return std::nullopt;
    window.edges = {substitute(index, *loop, (*loop)[0]), substitute(index, *loop, (*loop)[1] - 1)};
  }
  for (const Expr edge : window.edges) {
    if (!Monotony(along, along, window.valid).holds(edge)) return std::nullopt;
  }
  if (moves(window.valid)) return std::nullopt;
  return window;
}

std::optional<Window> joint_window(llvm::ArrayRef<Expr> taps, Expr along,
                                   llvm::ArrayRef<Expr> axes) {
  Window all{0, {}, along->context->boolean(true)};
  for (const Expr tap : taps) {
    const std::optional<Window> own = window_of(tap, along, axes);
    if (!own) return std::nullopt;
    all.valid = all.valid & own->valid;
    for (const Expr edge : own->edges) {
      if (!llvm::is_contained(all.edges, edge)) all.edges.push_back(edge);
    }
  }
  return all;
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
