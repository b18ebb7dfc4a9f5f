#include "scheduler/common/tile_sums.h"

#include "ir/analysis/window.h"
#include "ir/core/rewrite.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// From this level on, a footprint has so many tiles that each should search for its own steps.
constexpr int64_t kFirstSearchedLevel = 2;

}  // namespace

TileSums::TileSums(const Group& group, const LoopScatter& scatter, const Footprints& footprints,
                   llvm::ArrayRef<int64_t> extents, Expr lane, int64_t span, Setting& setting)
    : scatter(scatter),
      footprints(footprints),
      extents(extents),
      lane(lane),
      span(span),
      setting_(setting),
      context_(setting.context),
      cuda_(setting.target.is_cuda()) {
  for (const int64_t extent : extents) positions *= extent;
  // On CUDA, this spreads the positions that are written out together over the banks.
  pitch = span + (cuda_ ? thread_lanes() : 0);
  const Pieces across(lane, context_.integer(span));
  first_lane = across.begin;
  end_lane = across.end;
  const Expr position = context_.axis(footprints.tile_count());
  Exprs grid;
  for (const size_t axis : scatter.channels) {
    if (scatter.writes[0].indices[axis] != lane) grid.push_back(scatter.writes[0].indices[axis]);
  }
  grid.push_back(across.piece);
  grid.insert(cuda_ ? grid.begin() : grid.end(), position);
  kernel = new_kernel(group, grid, cuda_ ? kWarps * kWarp : 1);
  // Later outputs tend to be the smaller levels of a pyramid, whose tiles take longest.
  place = footprints.tile_at(cuda_ ? position[1] - 1 - position : position, kernel.body);
  sums = setting.add_local(kernel, group.stage->type, positions * pitch);
  if (cuda_) {
    warp = context_.axis(context_.integer(kWarps));
    rank = context_.axis(context_.integer(kWarp));
    llvm::append_range(kernel.body, bind_axes({warp, rank}, kernel.thread));
  }

  const Expr at = context_.axis(context_.integer(positions));
  const Store clear{sums, slot(at), {context_.integer(0, sums->type)}, {}};
  kernel.body.emplace_back(own_lanes({own_positions(at, {clear})}));
}

int TileSums::thread_lanes() const { return static_cast<int>(std::max<int64_t>(span / kWarp, 1)); }

int64_t TileSums::share() const { return cuda_ ? (positions + kWarps - 1) / kWarps : positions; }
Expr TileSums::first_position() const { return cuda_ ? warp * share() : context_.integer(0); }

Loop TileSums::own_positions(Expr at, Statements body) const {
  return serial_loop(at, first_position(), min(first_position() + share(), positions), 1,
                     std::move(body));
}

Loop TileSums::own_lanes(Statements body) const {
  Loop lanes =
      cuda_ ? shared_loop(lane, first_lane, end_lane, thread_lanes(), rank, std::move(body))
            : serial_loop(lane, first_lane, end_lane, static_cast<int>(span), std::move(body));
  lanes.step = {};
  lanes.tail_lanes = std::min(setting_.cpu_lanes(), lanes.lanes / 2);
  return lanes;
}

Expr TileSums::slot(Expr position) const { return position * pitch + (lane - first_lane); }
Expr TileSums::origin(size_t moving) const {
  return place.numbers[scatter.fixed.size() + moving] * extents[moving];
}

Expr TileSums::lands(const LoopScatter::Write& write) const {
  Expr inside = write.mask;
  for (size_t i = 0; i < extents.size(); ++i) {
    const Expr index = write.indices[scatter.moving[i]];
    inside = inside & ge(index, origin(i)) & lt(index, origin(i) + extents[i]);
  }
  return inside;
}

Expr TileSums::position_of(const LoopScatter::Write& write) const {
  Expr position = context_.integer(0);
  for (size_t i = 0; i < extents.size(); ++i) {
    position = position * extents[i] + (write.indices[scatter.moving[i]] & (extents[i] - 1));
  }
  return position;
}

Statement TileSums::add_if(Expr condition, Expr position, Expr value) const {
  return Branch{
      condition, {Store{sums, slot(position), {read(sums, slot(position)) + value}, {}}}, {}};
}

llvm::ArrayRef<Expr> TileSums::loops_from(size_t depth) const {
  return llvm::ArrayRef<Expr>(scatter.loops).drop_front(depth);
}

Expr TileSums::may_land(size_t depth) const {
  Expr any = context_.boolean(false);
  for (const LoopScatter::Write& write : scatter.writes) {
    Expr may = context_.boolean(true);
    for (const Expr test : conjuncts(lands(write))) {
      if (!uses_any(test, loops_from(depth))) may = may & test;
    }
    any = any | may;
  }
  return any;
}

std::pair<Expr, Expr> TileSums::steps_of(size_t depth) const {
  const Expr loop = scatter.loops[depth];
  const auto [early, late] = skipped_steps(loop, loops_from(depth + 1));
  return {loop[0] + early, loop[1] - late};
}

/// How many steps at each end of `loop` are sure to miss the tile, along any axis.
std::pair<Expr, Expr> TileSums::skipped_steps(Expr loop, llvm::ArrayRef<Expr> inner) const {
  const Expr zero = context_.integer(0);
  Expr early = zero;
  Expr late = zero;
  for (size_t i = 0; i < extents.size(); ++i) {
    Window all{0, {}, context_.boolean(true)};
    for (const LoopScatter::Write& write : scatter.writes) {
      const Expr index = write.indices[scatter.moving[i]];
      Exprs outer(index->vars.begin(), index->vars.end());
      llvm::erase_if(outer, [inner](Expr var) { return llvm::is_contained(inner, var); });
      const std::optional<Window> own = window_of(index, loop, outer);
      all.valid = own ? all.valid & own->valid : context_.boolean(false);
      if (own) llvm::append_range(all.edges, own->edges);
    }
    if (all.valid.equals(0)) continue;
    const Expr side =
        context_.axis(select(ge(footprints.level, kFirstSearchedLevel), context_.integer(2), zero));
    const Expr steps = steps_outside(all, loop, eq(side, 1), origin(i), origin(i) + extents[i] - 1);
    const Exprs ends = reduce(side, {{Combiner::Max, select(eq(side, 0), steps, zero)},
                                     {Combiner::Max, select(eq(side, 1), steps, zero)}});
    const Expr length = max(loop[1] - loop[0], 0);
    early = max(early, clamp(ends[0], zero, length));
    late = max(late, clamp(ends[1], zero, length));
  }
  return {early, late};
}

}  // namespace detfuse::scheduler
