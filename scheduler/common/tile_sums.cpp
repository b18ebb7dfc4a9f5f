#include "scheduler/common/tile_sums.h"

#include <llvm/ADT/StringExtras.h>

namespace detfuse::scheduler {

using namespace ir;

namespace {

Exprs spanning_channels(const OwnedTiles& tiles) {
  Exprs vars;
  for (const size_t axis : tiles.scatter.channels) {
    const Expr channel = tiles.scatter.writes[0].indices[axis];
    Expr size = tiles.group.outputs[0]->shape[axis];
    for (const Tensor* output : tiles.group.outputs) size = max(size, output->shape[axis]);
    vars.push_back(size == channel[1] ? channel : channel->context->axis(size));
  }
  return vars;
}

}  // namespace

TileSums::TileSums(const OwnedTiles& tiles, int64_t span, int64_t padding, Setting& setting)
    : setting_(setting),
      context_(setting.context),
      tiles_(tiles),
      group_(tiles.group),
      scatter_(tiles.scatter),
      footprints_(tiles.footprints),
      extents_(tiles.extents),
      spanning_(spanning_channels(tiles)),
      span_(span),
      across_(spanning_lane(), context_.integer(span)),
      item_lanes_(lanes_below(tiles.lane, tiles.lane[1])),
      skipped_(context_.integer(0)),
      width_(context_.integer(extents_.empty() ? 1 : extents_.back())),
      pitch_(span + padding) {
  for (const int64_t extent : extents_) positions_ *= extent;
}

Expr TileSums::spanning_lane() const {
  for (const auto [axis, var] : llvm::zip(scatter_.channels, spanning_)) {
    if (scatter_.writes[0].indices[axis] == tiles_.lane) return var;
  }
  return tiles_.lane;
}

TileSums::Lanes TileSums::lanes_below(Expr var, Expr size) const {
  return {var, size == spanning_lane()[1] ? across_.end : min(across_.end, size)};
}

Exprs TileSums::other_channels() const {
  Exprs others = spanning_;
  llvm::erase_value(others, spanning_lane());
  return others;
}

std::vector<Let> TileSums::start(llvm::ArrayRef<Expr> grid, int threads, Expr position) {
  kernel_ = new_kernel(group_, grid, threads);
  sums_ = setting_.add_local(kernel_, group_.values[0]->type, positions_ * pitch_);
  std::vector<Let> lets;
  place_ = footprints_.tile_at(position, lets);
  return lets;
}

Statements TileSums::sum_piece() {
  const Expr at = context_.axis(context_.integer(positions_));
  const Store clear{sums_, slot(at, spanning_lane()), {context_.integer(0, sums_->type)}, {}};
  Statements add = add_items();
  for (const auto [axis, var] : llvm::zip(scatter_.channels, spanning_)) {
    const Expr channel = scatter_.writes[0].indices[axis];
    if (channel == var || channel == tiles_.lane) continue;
    add.insert(add.begin(), Let{channel, var});
    add = {Branch{lt(var, channel[1]), std::move(add), {}}};
  }
  add.insert(add.begin(), own_lanes({spanning_lane(), across_.end}, {own_positions(at, {clear})}));
  return add;
}

Statements TileSums::write_piece() {
  Statements writes;
  for (size_t output = 0; output < group_.outputs.size(); ++output)
    writes.emplace_back(Branch{eq(place_.output, output), write_out(group_.outputs[output]), {}});
  return writes;
}

Kernel TileSums::finish() {
  for (const Tensor* out : group_.outputs)
    kernel_.work = kernel_.work + cast(product(context_, out->shape), DType::Float64);
  std::vector<std::string> sides;
  for (const int64_t extent : extents_) sides.push_back(std::to_string(extent));
  if (span_ > 1) sides.push_back(std::to_string(span_) + " channels");
  kernel_.description = "scatter: a block owns a tile of " +
                        (sides.empty() ? "1" : llvm::join(sides, " x ")) +
                        ", and culls items by footprint";
  if (tiles_.patches > 1) kernel_.description += "; sums by weights, in registers";
  kernel_.guards_stores = true;
  return std::move(kernel_);
}

/// Copies the part of the tile that lies within `out`.
Statements TileSums::write_out(const Tensor* out) {
  Exprs indices = scatter_.writes[0].indices;
  for (size_t i = 0; i < scatter_.fixed.size(); ++i) indices[scatter_.fixed[i]] = place_.numbers[i];
  Lanes lanes{spanning_lane(), across_.end};
  Expr exists = context_.boolean(true);
  for (const auto [axis, var] : llvm::zip(scatter_.channels, spanning_)) {
    indices[axis] = var;
    if (var == lanes.var) {
      lanes = lanes_below(var, out->shape[axis]);
    } else {
      exists = exists & lt(var, out->shape[axis]);
    }
  }
  Exprs within, ends;
  for (size_t i = 0; i < extents_.size(); ++i) {
    within.push_back(context_.axis(context_.integer(extents_[i])));
    const bool last = i + 1 == extents_.size();
    const Expr first = last ? origin(i) + skipped_ : origin(i);
    indices[scatter_.moving[i]] = first + within.back();
    ends.push_back(min(last ? width_ : within.back()[1], out->shape[scatter_.moving[i]] - first));
  }
  const Expr offset = setting_.layouts.offset(out, indices).to_expr(context_);
  const Expr sum = read(sums_, slot(ravel(context_, within, shape_of(within)), lanes.var));

  const Store store{out, offset, {cast(sum, out->type)}, {}};
  if (span_ == 1 || within.empty() || scatter_.moving.back() + 1 != out->rank())
    return {Branch{exists, copy(store, lanes, within, ends), {}}};
  const Expr x = within.pop_back_val();
  return {
      Branch{exists, in_loops(within, ends, copy_transposed(store, lanes, x, ends.back())), {}}};
}

Statements TileSums::in_loops(llvm::ArrayRef<Expr> axes, llvm::ArrayRef<Expr> ends,
                              Statements body) {
  for (size_t i = axes.size(); i-- > 0;)
    body = {serial_loop(axes[i], axes[i][0], ends[i], 1, std::move(body))};
  return body;
}

Expr TileSums::slot(Expr position, Expr lane) const {
  return position * pitch_ + (lane - across_.begin);
}

Expr TileSums::no_weight() const { return context_.real(-0.0, sums_->type); }

Expr TileSums::is_written(Expr weight) const {
  const DType bits = sums_->type == DType::Float64 ? DType::Int64 : DType::Int32;
  return ne(bitcast(weight, bits), bitcast(no_weight(), bits));
}

Expr TileSums::plus_weight(Expr weight, const LoopScatter::Write& write) const {
  // Adding 0 turns a step's own -0 into 0.
  return weight + (tiles_.split(write).second + 0.0);
}

Expr TileSums::origin(size_t moving) const {
  return place_.numbers[scatter_.fixed.size() + moving] * extents_[moving];
}

TileSteps TileSums::steps_in_tile() const {
  Exprs origins;
  for (size_t i = 0; i < extents_.size(); ++i) origins.push_back(origin(i));
  return {scatter_, origins, extents_};
}

TileSteps TileSums::steps_in_patch(Expr patch) const {
  Exprs origins;
  for (size_t i = 0; i < extents_.size(); ++i) origins.push_back(origin(i));
  llvm::SmallVector<int64_t, 3> extents(extents_.begin(), extents_.end());
  extents.back() /= tiles_.patches;
  origins.back() = origins.back() + patch * extents.back();
  return {scatter_, origins, extents};
}

Statement TileSums::add_if(Expr condition, Expr position, Expr value) const {
  const Expr at = slot(position, item_lanes_.var);
  return Branch{condition, {Store{sums_, at, {read(sums_, at) + value}, {}}}, {}};
}

}  // namespace detfuse::scheduler
