#include "ir/core/rewrite.h"
#include "scheduler/common/tile_sums.h"
#include "scheduler/cpu/schedules.h"
#include "scheduler/cpu/write_out.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// A CPU writes a tile out twice as fast in long rows, and many channels share an item's
/// arithmetic.
constexpr TileSize kOwnedTile{512, 128, 512};
/// Where an item's steps are not run for each register of channels, a block takes more of those.
constexpr int64_t kWeightedSpans = 2;
constexpr int kWeightedRegisters = 4;

/// One thread does it all, with its lanes along the channel.
class SerialTileSums final : public TileSums {
 public:
  SerialTileSums(const OwnedTiles& tiles, Setting& setting)
      : TileSums(tiles, tiles.weighted ? kWeightedSpans * tiles.span : tiles.span,
                 tiles.weighted ? 16 : 0, setting) {}

  Kernel run() {
    Exprs grid = other_channels();
    grid.append({across_.piece, context_.axis(footprints_.tile_count())});
    const std::vector<Let> lets = start(grid, 1, grid.back());
    llvm::append_range(kernel_.body, lets);
    llvm::append_range(kernel_.body, sum_piece());
    llvm::append_range(kernel_.body, write_piece());
    return finish();
  }

 private:
  Loop own_lanes(const Lanes& lanes, Statements body) const override {
    const int64_t count = tiles_.weighted ? kWeightedRegisters * setting_.cpu_lanes() : span_;
    Loop loop =
        serial_loop(lanes.var, across_.begin, lanes.end, static_cast<int>(count), std::move(body));
    if (count >= span_) loop.step = {};
    loop.tail_lanes = std::min(setting_.cpu_lanes(), loop.lanes / 2);
    return loop;
  }

  Loop own_positions(Expr at, Statements body) const override {
    return serial_loop(at, at[0], at[1], 1, std::move(body));
  }

  Statements add_items() override {
    const Expr shelf = context_.axis(footprints_.shelves);
    const Expr place = context_.axis(footprints_.item[1]);
    const Expr item = footprints_.item_at(place);
    Statements all;
    // This is `item` again, as a Var that nothing can be moved out past.
    Statements each{Let{footprints_.item, item}};
    llvm::append_range(each, bind_axes(scatter_.items, footprints_.item));
    llvm::append_range(each, tiles_.weighted ? add_by_weights(item, all) : add_each_step());
    const auto [begin, end] = footprints_.places_on(place_, shelf);
    const Branch hit{footprints_.overlap(place_, item).any, std::move(each), {}};
    all.emplace_back(
        serial_loop(shelf, shelf[0], shelf[1], 1, {serial_loop(place, begin, end, 1, {hit})}));
    return all;
  }

  Statements add_each_step() const {
    const TileSteps steps = steps_in_tile();
    Statements adds;
    for (const LoopScatter::Write& write : scatter_.writes)
      adds.push_back(add_if(steps.lands(write), steps.position_of(write), write.value));
    return {own_lanes(item_lanes_, steps.in_loops(std::move(adds)))};
  }

  /// The item's steps sum a weight for each position, with no branch, and list the positions as
  /// they meet them. Each of those then gets one addition for each channel.
  Statements add_by_weights(Expr item, Statements& before) {
    const Expr zero = context_.integer(0);
    // Writes that miss the tile go to one more position.
    const Expr at = context_.axis(context_.integer(positions_ + 1));
    const Tensor* weights = setting_.add_local(kernel_, sums_->type, positions_ + 1);
    const Tensor* list = setting_.add_local(kernel_, DType::Int64, positions_ + 1);
    const Tensor* length = setting_.add_local(kernel_, DType::Int64, 1);
    const Store clear{weights, at, {no_weight()}, {}};
    before.emplace_back(serial_loop(at, zero, at[1], setting_.cpu_lanes(), {clear}));
    before.emplace_back(Store{weights, at[1] - 1, {literal(no_weight(), 0)}, {}});

    const TileSteps steps = steps_in_tile();
    Expr listed = context_.axis(at[1]);
    Statements step{Let{listed, read(length, zero)}};
    for (const LoopScatter::Write& write : scatter_.writes) {
      const Expr position = select(steps.lands(write), steps.position_of(write), at[1] - 1);
      const Expr weight = read(weights, position);
      const Expr next = context_.axis(at[1]);
      step.emplace_back(Store{list, listed, {position}, {}});
      step.emplace_back(Let{next, listed + cast(~is_written(weight), DType::Int64)});
      step.emplace_back(Store{weights, position, {plus_weight(weight, write)}, {}});
      listed = next;
    }
    step.emplace_back(Store{length, zero, {listed}, {}});

    // With the table of items plain to see in their address, later factors get prefetched.
    const Tensor* factors = setting_.add_local(kernel_, sums_->type, span_);
    const Expr channel = slot(zero, item_lanes_.var);
    const Store fetch{factors,
                      channel,
                      {substitute(tiles_.split(scatter_.writes[0]).first, scatter_.items,
                                  unravel(item, shape_of(scatter_.items)))},
                      {}};
    Statements all{own_lanes(item_lanes_, {fetch}), Store{length, zero, {zero}, {}}};
    llvm::append_range(all, steps.in_loops(std::move(step)));
    const Expr entry = context_.axis(at[1]);
    const Expr sum = slot(at, item_lanes_.var);
    const Expr factor = read(factors, channel);
    const Store add{sums_, sum, {fma(factor, read(weights, at), read(sums_, sum))}, {}};
    all.emplace_back(
        serial_loop(entry, zero, read(length, zero), 1,
                    {Let{at, read(list, entry)}, own_lanes(item_lanes_, {add}), clear}));
    return all;
  }

  Statements copy(const Store& store, const Lanes& lanes, llvm::ArrayRef<Expr> axes,
                  llvm::ArrayRef<Expr> ends) override {
    return {own_lanes(lanes, in_loops(axes, ends, {store}))};
  }

  Statements copy_transposed(const Store& store, const Lanes& lanes, Expr x, Expr end) override {
    const auto first = [&](Expr e) { return substitute(e, {x, lanes.var}, {x[0], across_.begin}); };
    const Expr stride = address_polynomial(store.offset).split(lanes.var).first.to_expr(context_);
    const Expr sum = store.values[0].is(Op::Cast) ? store.values[0][0] : store.values[0];
    return {transpose_out({.local = sums_,
                           .start = first(offset_of(sum)),
                           .pitch = pitch_,
                           .most_rows = extents_.back(),
                           .rows = end,
                           .columns = lanes.end - across_.begin,
                           .out = store.tensor,
                           .offset = first(store.offset),
                           .stride = stride},
                          columns_buffer_, kernel_, setting_)};
  }

  /// All outputs share it.
  const Tensor* columns_buffer_ = nullptr;
};

Kernel measuring_kernel(const OwnedTiles& tiles, Setting& setting) {
  constexpr int64_t kBlockItems = 1024;
  const Expr item = tiles.footprints.item;
  const Pieces pieces(item, setting.context.integer(kBlockItems));
  Kernel kernel = tiles.measuring_kernel(pieces.piece, 1);
  kernel.body.emplace_back(
      serial_loop(item, pieces.begin, pieces.end, setting.cpu_lanes(), tiles.footprints.measure));
  return kernel;
}

}  // namespace

Outcome owned_tiles(const Request& request) {
  return own_tiles(request, kOwnedTile, [&](const OwnedTiles& tiles) {
    std::vector<Kernel> kernels{measuring_kernel(tiles, request.setting)};
    llvm::append_range(kernels, tiles.footprints.filing);
    llvm::append_range(kernels, tiles.packing);
    kernels.push_back(SerialTileSums(tiles, request.setting).run());
    return kernels;
  });
}

}  // namespace detfuse::scheduler::cpu
