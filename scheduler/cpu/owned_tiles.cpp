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
      : TileSums(tiles, tiles.span, 0, setting) {
    Exprs grid = channel_grid();
    grid.push_back(context_.axis(footprints_.tile_count()));
    start(grid, 1, grid.back());
  }

 private:
  Loop own_lanes(Statements body) const override {
    Loop lanes =
        serial_loop(lane_, across_.begin, across_.end, static_cast<int>(span_), std::move(body));
    lanes.step = {};
    lanes.tail_lanes = std::min(setting_.cpu_lanes(), lanes.lanes / 2);
    return lanes;
  }

  Loop own_positions(Expr at, Statements body) const override {
    return serial_loop(at, at[0], at[1], 1, std::move(body));
  }

  Statement add_items() override {
    Statements body;
    for (const LoopScatter::Write& write : scatter_.writes)
      body.push_back(add_if(lands(write), position_of(write), write.value));
    for (size_t depth = scatter_.loops.size(); depth-- > 0;) {
      const auto [begin, end] = steps_of(depth);
      body = {serial_loop(scatter_.loops[depth], begin, end, 1, std::move(body))};
      if (depth > 0) body = {Branch{may_land(depth), std::move(body), {}}};
    }
    const auto [begin, end] = footprints_.places_near(place_);
    Statement items = serial_loop(footprints_.place, begin, end, 1,
                                  {footprints_.if_touches(place_, {own_lanes(std::move(body))})});
    for (const Expr var : {footprints_.corner, footprints_.level})
      items = serial_loop(var, var[0], var[1], 1, {items});
    return items;
  }

  Statements copy(const Store& store, llvm::ArrayRef<Expr> axes,
                  llvm::ArrayRef<Expr> ends) override {
    return {own_lanes(in_loops(axes, ends, {store}))};
  }

  Statements copy_transposed(const Store& store, Expr x, Expr end) override {
    const auto first = [&](Expr e) { return substitute(e, {x, lane_}, {x[0], across_.begin}); };
    const Expr stride = address_polynomial(store.offset).split(lane_).first.to_expr(context_);
    return {transpose_out({.local = sums_,
                           .start = first(offset_of(store.values[0])),
                           .pitch = pitch_,
                           .most_rows = extents_.back(),
                           .rows = end,
                           .columns = across_.end - across_.begin,
                           .out = store.tensor,
                           .offset = first(store.offset),
                           .stride = stride},
                          columns_buffer_, kernel_, setting_)};
  }

  /// All outputs share it.
  const Tensor* columns_buffer_ = nullptr;
};

}  // namespace

Outcome owned_tiles(const Request& request) {
  return own_tiles(request, kOwnedTile, [&](const OwnedTiles& tiles) {
    return SerialTileSums(tiles, request.setting).run();
  });
}

}  // namespace detfuse::scheduler::cpu
