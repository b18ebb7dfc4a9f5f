#include "scheduler/common/tile_sums.h"

#include <llvm/ADT/StringExtras.h>

#include "ir/analysis/window.h"
#include "ir/core/rewrite.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// From this level on, a footprint has so many tiles that each should search for its own steps.
constexpr int64_t kFirstSearchedLevel = 2;

}  // namespace

TileSums::TileSums(const OwnedTiles& tiles, int64_t span, int64_t padding, Setting& setting)
    : setting_(setting),
      context_(setting.context),
      group_(tiles.group),
      scatter_(tiles.scatter),
      footprints_(tiles.footprints),
      extents_(tiles.extents),
      lane_(tiles.lane),
      span_(span),
      across_(lane_, context_.integer(span)),
      pitch_(span + padding) {
  for (const int64_t extent : extents_) positions_ *= extent;
}

Exprs TileSums::channel_grid() const {
  Exprs grid;
  for (const size_t axis : scatter_.channels) {
    if (scatter_.writes[0].indices[axis] != lane_) grid.push_back(scatter_.writes[0].indices[axis]);
  }
  grid.push_back(across_.piece);
  return grid;
}

void TileSums::start(llvm::ArrayRef<Expr> grid, int threads, Expr position) {
  kernel_ = new_kernel(group_, grid, threads);
  place_ = footprints_.tile_at(position, kernel_.body);
  sums_ = setting_.add_local(kernel_, group_.stage->type, positions_ * pitch_);
}

Kernel TileSums::run() {
  const Expr at = context_.axis(context_.integer(positions_));
  const Store clear{sums_, slot(at), {context_.integer(0, sums_->type)}, {}};
  kernel_.body.emplace_back(own_lanes({own_positions(at, {clear})}));
  kernel_.body.push_back(add_items());
  for (size_t output = 0; output < group_.outputs.size(); ++output) {
    const Tensor* out = group_.outputs[output];
    kernel_.body.emplace_back(Branch{eq(place_.output, output), write_out(out), {}});
    kernel_.work = kernel_.work + cast(product(context_, out->shape), DType::Float64);
  }

  std::vector<std::string> sides;
  for (const int64_t extent : extents_) sides.push_back(std::to_string(extent));
  if (span_ > 1) sides.push_back(std::to_string(span_) + " channels");
  kernel_.description = "scatter: a block owns a tile of " +
                        (sides.empty() ? "1" : llvm::join(sides, " x ")) +
                        ", and culls items by footprint";
  kernel_.guards_stores = true;
  return std::move(kernel_);
}

/// Copies the part of the tile that lies within `out`.
Statements TileSums::write_out(const Tensor* out) {
  Exprs indices = scatter_.writes[0].indices;
  for (size_t i = 0; i < scatter_.fixed.size(); ++i) indices[scatter_.fixed[i]] = place_.numbers[i];
  Exprs within, ends;
  for (size_t i = 0; i < extents_.size(); ++i) {
    within.push_back(context_.axis(context_.integer(extents_[i])));
    indices[scatter_.moving[i]] = origin(i) + within.back();
    ends.push_back(min(extents_[i], out->shape[scatter_.moving[i]] - origin(i)));
  }
  const Expr offset = setting_.layouts.offset(out, indices).to_expr(context_);
  const Expr sum = read(sums_, slot(ravel(context_, within, shape_of(within))));

  const Store store{out, offset, {sum}, {}};
  if (span_ == 1 || within.empty() || scatter_.moving.back() + 1 != out->rank())
    return copy(store, within, ends);
  const Expr x = within.pop_back_val();
  return in_loops(within, ends, copy_transposed(store, x, ends.back()));
}

Statements TileSums::in_loops(llvm::ArrayRef<Expr> axes, llvm::ArrayRef<Expr> ends,
                              Statements body) {
  for (size_t i = axes.size(); i-- > 0;)
    body = {serial_loop(axes[i], axes[i][0], ends[i], 1, std::move(body))};
  return body;
}

Expr TileSums::slot(Expr position) const { return position * pitch_ + (lane_ - across_.begin); }
Expr TileSums::origin(size_t moving) const {
  return place_.numbers[scatter_.fixed.size() + moving] * extents_[moving];
}

Expr TileSums::lands(const LoopScatter::Write& write) const {
  Expr inside = write.mask;
  for (size_t i = 0; i < extents_.size(); ++i) {
    const Expr index = write.indices[scatter_.moving[i]];
    inside = inside & ge(index, origin(i)) & lt(index, origin(i) + extents_[i]);
  }
  return inside;
}

Expr TileSums::position_of(const LoopScatter::Write& write) const {
  Expr position = context_.integer(0);
  for (size_t i = 0; i < extents_.size(); ++i) {
    position = position * extents_[i] + (write.indices[scatter_.moving[i]] & (extents_[i] - 1));
  }
  return position;
}

Statement TileSums::add_if(Expr condition, Expr position, Expr value) const {
  return Branch{
      condition, {Store{sums_, slot(position), {read(sums_, slot(position)) + value}, {}}}, {}};
}

llvm::ArrayRef<Expr> TileSums::loops_from(size_t depth) const {
  return llvm::ArrayRef<Expr>(scatter_.loops).drop_front(depth);
}

Expr TileSums::may_land(size_t depth) const {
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

std::pair<Expr, Expr> TileSums::steps_of(size_t depth) const {
  const Expr loop = scatter_.loops[depth];
  const auto [early, late] = skipped_steps(loop, loops_from(depth + 1));
  return {loop[0] + early, loop[1] - late};
}

/// How many steps at each end of `loop` are sure to miss the tile, along any axis.
std::pair<Expr, Expr> TileSums::skipped_steps(Expr loop, llvm::ArrayRef<Expr> inner) const {
  const Expr zero = context_.integer(0);
  Expr early = zero;
  Expr late = zero;
  for (size_t i = 0; i < extents_.size(); ++i) {
    Window all{0, {}, context_.boolean(true)};
    for (const LoopScatter::Write& write : scatter_.writes) {
      const Expr index = write.indices[scatter_.moving[i]];
      Exprs outer(index->vars.begin(), index->vars.end());
      llvm::erase_if(outer, [inner](Expr var) { return llvm::is_contained(inner, var); });
      const std::optional<Window> own = window_of(index, loop, outer);
      all.valid = own ? all.valid & own->valid : context_.boolean(false);
      if (own) llvm::append_range(all.edges, own->edges);
    }
    if (all.valid.equals(0)) continue;
    const Expr side = context_.axis(
        select(ge(footprints_.level, kFirstSearchedLevel), context_.integer(2), zero));
    const Expr steps =
        steps_outside(all, loop, eq(side, 1), origin(i), origin(i) + extents_[i] - 1);
    const Exprs ends = reduce(side, {{Combiner::Max, select(eq(side, 0), steps, zero)},
                                     {Combiner::Max, select(eq(side, 1), steps, zero)}});
    const Expr length = max(loop[1] - loop[0], 0);
    early = max(early, clamp(ends[0], zero, length));
    late = max(late, clamp(ends[1], zero, length));
  }
  return {early, late};
}

}  // namespace detfuse::scheduler
