#include "scheduler/fusion/unfold.h"

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// A row of a constant length is worth a loop of lanes from here on.
constexpr int64_t kLeastRow = 16;
/// A short remainder must be unrolled, which is sure up to this many nodes.
constexpr size_t kMaxUnrolledNodes = 250;

/// If `e` divides `axis` plus some whole rows by the length of a row: how many rows.
std::optional<Polynomial> rows_before(Expr e, Expr axis) {
  if ((!e.is(Op::Div) && !e.is(Op::Mod)) || e->type != DType::Int64 || !e[1]->uniform ||
      !e[0]->bounded() || step_of(e[0], axis) != 1)
    return std::nullopt;
  return address_polynomial(e[0]).split(axis).second.divide(address_polynomial(e[1]));
}

Exprs with_axis_apart(llvm::ArrayRef<Expr> exprs, Expr axis, const Factors& parts) {
  Context& context = *axis->context;
  Rewriter divided(context, [&](Expr e, Rewriter&) {
    if (!e.uses(axis)) return e;
    const std::optional<Polynomial> rows = rows_before(e, axis);
    if (!rows || e[1] != parts.remainder[1]) return Expr();
    return e.is(Op::Mod) ? parts.remainder : rows->to_expr(context) + parts.quotient;
  });
  return substitute(divided(exprs), axis, parts.whole());
}

void take_apart(Group& group, Expr axis, const Factors& parts) {
  group.axes.insert(group.axes.erase(llvm::find(group.axes, axis)),
                    {parts.quotient, parts.remainder});
  group.indices = substitute(group.indices, axis, parts.whole());
  group.values = with_axis_apart(group.values, axis, parts);
}

bool has_loops(const Group& group) {
  return llvm::any_of(group.values, [](Expr e) { return e->has_loop; });
}

/// The factors of `x` that spare the lanes of some Load a gather.
std::optional<Factors> rows_of_loads(const Group& group, Expr x, const Layouts& layouts) {
  for (const Expr e : nodes_of(group.values)) {
    if (!e.is(Op::Load) || !e.uses(x) || layouts.step(e, x)) continue;
    for (const Expr index : Access(e).indices) {
      if (!rows_before(index, x)) continue;
      // A quotient alone is a broadcast.
      if (index.is(Op::Div) && index[1]->range.max < kLeastRow) continue;
      const std::optional<Factors> parts = factor(x, index[1]);
      // Loops take longer than any access, so they are worth it only for contiguous lanes.
      if (parts && (!has_loops(group) ||
                    layouts.step(with_axis_apart(e, x, *parts)[0], parts->remainder) == 1))
        return parts;
    }
  }
  return std::nullopt;
}

/// The factors of `axis` if its elements take turns among a few values, as interleaved ones do.
std::optional<Factors> turns_of(const Group& group, Expr axis) {
  const std::vector<Expr> nodes = nodes_of(group.values);
  if (has_loops(group) || is_short(axis) || nodes.size() > kMaxUnrolledNodes) return std::nullopt;
  for (const Expr e : nodes) {
    if (!e.is(Op::Mod) || !e[1].is(Op::Const) || !e[1]->range.within({2, kMaxUnrolled}) ||
        !rows_before(e, axis))
      continue;
    if (const std::optional<Factors> parts = factor(axis, e[1])) return parts;
  }
  return std::nullopt;
}

/// Takes apart one outer axis that an index of a Load divides. False if there is none.
bool take_outer_axis_apart(Group& group) {
  for (const Expr e : nodes_of(group.values)) {
    if (!e.is(Op::Load)) continue;
    for (const Expr part : nodes_of(Access(e).indices)) {
      for (const Expr axis : llvm::ArrayRef<Expr>(group.axes).drop_back()) {
        const auto parts = rows_before(part, axis) ? factor(axis, part[1]) : std::nullopt;
        if (!parts) continue;
        take_apart(group, axis, *parts);
        return true;
      }
    }
  }
  return false;
}

}  // namespace

bool hides_transposition(const Group& group, const Layouts& layouts) {
  const Expr x = inner_axis(group.axes);
  if (!x || !group.tiles.empty() || has_loops(group)) return false;
  return llvm::any_of(nodes_of(group.values), [&](Expr e) {
    if (!e.is(Op::Load) || !e.uses(x) || e->tensor->is_list()) return false;
    const Polynomial offset = layouts.offset(e->tensor, Access(e).indices);
    const std::optional<Polynomial> stride = stride_along(offset, x);
    if (stride && std::abs(stride->as_constant().value_or(kLeastRow)) < kLeastRow) return false;
    const auto is_run = [&](Expr axis) { return stride_along(offset, axis) == Polynomial(1); };
    const auto divides = [x](Expr atom) {
      return (atom.is(Op::Div) || atom.is(Op::Mod)) && !atom->uniform && !atom.uses(x);
    };
    return llvm::none_of(group.axes, is_run) && llvm::any_of(offset.atoms(), divides);
  });
}

Group unfolded(Group group, const Layouts& layouts) {
  const Expr x = inner_axis(group.axes);
  if (!x || !group.tiles.empty()) return group;
  if (hides_transposition(group, layouts)) {
    Group apart = group;
    while (apart.axes.size() < kMaxRank && take_outer_axis_apart(apart)) {
    }
    if (!hides_transposition(apart, layouts)) return apart;
  }
  if (const std::optional<Factors> parts = rows_of_loads(group, x, layouts)) {
    take_apart(group, x, *parts);
    return group;
  }
  for (const Expr axis : llvm::reverse(group.axes)) {
    if (const std::optional<Factors> parts = turns_of(group, axis)) {
      take_apart(group, axis, *parts);
      const auto rows = axis == x ? rows_of_loads(group, parts->quotient, layouts) : std::nullopt;
      if (rows) take_apart(group, parts->quotient, *rows);
      break;
    }
  }
  return group;
}

}  // namespace detfuse::scheduler
