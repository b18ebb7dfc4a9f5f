#include "scheduler/kernel/loop_nest.h"

#include "ir/core/builder.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/passes/simplify_reductions.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// Axes are written out while the nest stays within this many nodes.
constexpr size_t kMaxUnrolledNestNodes = 1200;
constexpr size_t kMaxUnrolledValues = 32;
/// Copies of a loop are worth their code unless each does this many times the work that they share.
constexpr double kMostOwnWork = 16;

Expr axis_size(Expr axis) { return max(axis[1], 0); }

/// Whether data says where each value of `x` reads.
bool gathers_along(llvm::ArrayRef<Expr> values, Expr x) {
  const auto is_read = [x](Expr e) { return e.is(Op::Read) && e.uses(x); };
  return llvm::any_of(nodes_of(values), [&](Expr e) {
    return is_read(e) && llvm::any_of(nodes_of(offset_of(e)), is_read);
  });
}

/// Whether a short axis is an outer one whose values each run loops or gather, and share next to
/// nothing. Side by side, the gathers would only crowd each other out of the cache.
bool is_better_rolled(const LoopNest& nest, size_t position) {
  const Expr axis = nest.axes[position];
  const Expr x = inner_axis(llvm::ArrayRef<Expr>(nest.axes).drop_front(position));
  const Exprs values = nest.values();
  const auto loops = [](Expr e) { return e->has_loop; };
  if (!x || (llvm::none_of(values, loops) && !gathers_along(values, x))) return false;
  const auto cost = [&](bool own) {
    return nominal_cost(values, nest.axes, [&](Expr e) {
      return e.uses(x) && e.uses(axis) == own ? weight_of(e) : 0;
    });
  };
  return cost(true) > kMostOwnWork * cost(false);
}

}  // namespace

LoopNest::LoopNest(const Group& group, llvm::ArrayRef<Expr> values, const Layouts& layouts)
    : axes(group.axes) {
  for (size_t i = 0; i < values.size(); ++i) {
    const Expr offset = layouts.offset(group.outputs[i], group.indices).to_expr(group.context());
    stores.push_back({group.outputs[i], offset, {values[i]}, {}});
  }
  for (size_t i = axes.size(); i-- > 0;) {
    if (axes[i][1].equals(1)) unroll(i);
  }
}

Exprs LoopNest::values() const {
  Exprs all;
  for (const Store& store : stores) llvm::append_range(all, store.values);
  return all;
}

void LoopNest::set_values(llvm::ArrayRef<Expr> values) {
  const Expr* next = values.begin();
  for (Store& store : stores) {
    for (Expr& value : store.values) value = *next++;
  }
}

void LoopNest::merge_axes(Expr* followed) {
  for (size_t outer = axes.size(); outer-- > 0;) {
    if (outer + 1 == axes.size()) continue;
    const bool follows = followed && (*followed == axes[outer] || *followed == axes[outer + 1]);
    if (try_merge(outer) && follows) *followed = axes[outer];
  }
}

bool LoopNest::try_merge(size_t outer) {
  const Expr a = axes[outer];
  const Expr b = axes[outer + 1];
  Context& context = *a->context;
  const Expr both = context.axis(axis_size(a) * axis_size(b));
  const auto joined = [&](Expr offset) {
    const Polynomial whole = address_polynomial(offset);
    const auto [along_a, without_a] = whole.split(a);
    const auto [along_b, rest] = without_a.split(b);
    if (along_a != along_b * address_polynomial(b[1])) return offset;
    return (along_b * Polynomial::atom(both) + rest).to_expr(context);
  };
  const auto keeps_apart = [&](Expr e) { return e.uses(a) || e.uses(b); };
  Rewriter rewrite(context, [&](Expr e, Rewriter& self) {
    if (!keeps_apart(e)) return e;
    if (!e.is(Op::Read)) return Expr();
    Exprs operands(e->operands.begin(), e->operands.end());
    operands[operands.size() - 3] = joined(offset_of(e));
    return context.make(Op::Read, e->type, self(operands), 0, e->tensor);
  });

  std::vector<Store> merged = stores;
  for (Store& store : merged) {
    store.offset = joined(store.offset);
    if (keeps_apart(store.offset)) return false;
    store.values = rewrite(store.values);
    if (llvm::any_of(store.values, keeps_apart)) return false;
  }
  stores = std::move(merged);
  axes[outer] = both;
  axes.erase(axes.begin() + outer + 1);
  return true;
}

void LoopNest::unroll_axes() {
  for (size_t i = axes.size(); i-- > 0;) {
    if (is_short(axes[i]) && !is_better_rolled(*this, i)) unroll_if_small(i);
  }
}

void LoopNest::unroll_if_small(size_t position) {
  const Expr axis = axes[position];
  const Exprs all = values();
  const size_t copies = axis[1]->imm;
  const size_t nodes = llvm::count_if(nodes_of(all), [&](Expr e) { return e.uses(axis); });
  if (copies == 0) return;  // A nest must keep a store.
  if (nodes * copies > kMaxUnrolledNestNodes || all.size() * copies > kMaxUnrolledValues) return;
  unroll(position);
  set_values(join_loops(values()));
}

void LoopNest::unroll(size_t position) {
  const Expr axis = axes[position];
  axes.erase(axes.begin() + position);
  std::vector<LoopNest> copies(axis[1]->imm, *this);
  for (size_t i = 0; i < copies.size(); ++i) {
    const Expr value = literal(axis, i);
    copies[i].set_values(substitute(values(), axis, value));
    for (Store& store : copies[i].stores) store.offset = substitute(store.offset, axis, value);
  }
  std::vector<Store> all;
  for (size_t s = 0; s < stores.size(); ++s) {
    const bool adjacent = step_of(stores[s].offset, axis) == std::ssize(stores[s].values);
    for (size_t i = 0; i < copies.size(); ++i) {
      if (adjacent && i > 0) {
        llvm::append_range(all.back().values, copies[i].stores[s].values);
      } else {
        all.push_back(copies[i].stores[s]);
      }
    }
  }
  stores = std::move(all);
}

}  // namespace detfuse::scheduler
