#include "scheduler/kernel/tile_steps.h"

#include "ir/analysis/window.h"
#include "ir/core/rewrite.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// A loop this long takes longer to run than its ends take to find by bisection.
constexpr int64_t kMinSearchedSteps = 16;

}  // namespace

TileSteps::TileSteps(const LoopScatter& scatter, llvm::ArrayRef<Expr> origins,
                     llvm::ArrayRef<int64_t> extents)
    : context_(*scatter.writes[0].value->context),
      scatter_(scatter),
      origins_(origins.begin(), origins.end()),
      extents_(extents.begin(), extents.end()) {}

Expr TileSteps::lands(const LoopScatter::Write& write) const {
  Expr inside = write.mask;
  for (size_t i = 0; i < extents_.size(); ++i) {
    const Expr index = write.indices[scatter_.moving[i]];
    inside = inside & ge(index, origins_[i]) & lt(index, origins_[i] + extents_[i]);
  }
  return inside;
}

Expr TileSteps::position_of(const LoopScatter::Write& write) const {
  Expr position = context_.integer(0);
  for (size_t i = 0; i < extents_.size(); ++i) {
    position = position * extents_[i] + (write.indices[scatter_.moving[i]] & (extents_[i] - 1));
  }
  return position;
}

llvm::ArrayRef<Expr> TileSteps::loops_from(size_t depth) const {
  return llvm::ArrayRef<Expr>(scatter_.loops).drop_front(depth);
}

Expr TileSteps::may_land(size_t depth) const {
  Expr any = context_.boolean(false);
  for (const LoopScatter::Write& write : scatter_.writes) {
    Expr may = context_.boolean(true);
    for (const Expr test : conjuncts(lands(write))) {
      if (!uses_any(test, loops_from(depth))) may = may & test;
    }
    any = any | may;
  }
  return any;
}

std::pair<Expr, Expr> TileSteps::steps_of(size_t depth) const {
  const Expr loop = scatter_.loops[depth];
  const auto [early, late] = skipped_steps(loop, loops_from(depth + 1));
  return {loop[0] + early, loop[1] - late};
}

Statements TileSteps::in_loops(Statements body) const {
  for (size_t depth = scatter_.loops.size(); depth-- > 0;) {
    const auto [begin, end] = steps_of(depth);
    body = {serial_loop(scatter_.loops[depth], begin, end, 1, std::move(body))};
    if (depth > 0) body = {Branch{may_land(depth), std::move(body), {}}};
  }
  return body;
}

/// How many steps at each end of `loop` are sure to miss the box, along any axis.
std::pair<Expr, Expr> TileSteps::skipped_steps(Expr loop, llvm::ArrayRef<Expr> inner) const {
  const Expr zero = context_.integer(0);
  Expr early = zero;
  Expr late = zero;
  const Expr length = max(loop[1] - loop[0], 0);
  for (size_t i = 0; i < extents_.size(); ++i) {
    Exprs taps, outer;
    for (const LoopScatter::Write& write : scatter_.writes) {
      taps.push_back(write.indices[scatter_.moving[i]]);
      llvm::append_range(outer, taps.back()->vars);
    }
    llvm::erase_if(outer, [inner](Expr var) { return llvm::is_contained(inner, var); });
    const std::optional<Window> window = joint_window(taps, loop, outer);
    if (!window || window->valid.equals(0)) continue;
    const Expr side =
        context_.axis(select(ge(length, kMinSearchedSteps), context_.integer(2), zero));
    const Expr steps =
        steps_outside(*window, loop, eq(side, 1), origins_[i], origins_[i] + extents_[i] - 1);
    const Exprs ends = reduce(side, {{Combiner::Max, select(eq(side, 0), steps, zero)},
                                     {Combiner::Max, select(eq(side, 1), steps, zero)}});
    early = max(early, clamp(ends[0], zero, length));
    late = max(late, clamp(ends[1], zero, length));
  }
  return {early, late};
}

}  // namespace detfuse::scheduler
