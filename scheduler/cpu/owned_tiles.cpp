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

/// One thread does it all, with its lanes along the channel.
class SerialTileSums final : public TileSums {
 public:
  SerialTileSums(const OwnedTiles& tiles, Setting& setting)
      : TileSums(tiles, tiles.span, 0, setting) {}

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
    Loop loop =
        serial_loop(lanes.var, across_.begin, lanes.end, static_cast<int>(span_), std::move(body));
    loop.step = {};
    loop.tail_lanes = std::min(setting_.cpu_lanes(), loop.lanes / 2);
    return loop;
  }

  Loop own_positions(Expr at, Statements body) const override {
    return serial_loop(at, at[0], at[1], 1, std::move(body));
  }

  Statements add_items() override {
    const TileSteps steps = steps_in_tile();
    Statements adds;
    for (const LoopScatter::Write& write : scatter_.writes)
      adds.push_back(add_if(steps.lands(write), steps.position_of(write), write.value));

    const Expr shelf = context_.axis(footprints_.shelves);
    const Expr place = context_.axis(footprints_.item[1]);
    const Expr item = footprints_.item_at(place);
    // This is `item` again, as a Var that nothing can be moved out past.
    Statements each{Let{footprints_.item, item}};
    llvm::append_range(each, bind_axes(scatter_.items, footprints_.item));
    each.emplace_back(own_lanes(item_lanes_, steps.in_loops(std::move(adds))));
    const auto [begin, end] = footprints_.places_on(place_, shelf);
    const Branch hit{footprints_.overlap(place_, item).any, std::move(each), {}};
    return {serial_loop(shelf, shelf[0], shelf[1], 1, {serial_loop(place, begin, end, 1, {hit})})};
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
