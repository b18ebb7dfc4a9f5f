#include "scheduler/cuda/owned_tiles.h"

#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

constexpr TileSize kOwnedTile{64, 16, 512};

}  // namespace

// The padding spreads the positions that are written out together over the banks.
WarpTileSums::WarpTileSums(const OwnedTiles& tiles, int64_t span, Setting& setting)
    : TileSums(tiles, span, thread_lanes(span), setting) {
  const Expr position = context_.axis(footprints_.tile_count());
  Exprs grid = channel_grid();
  grid.insert(grid.begin(), position);
  // Later outputs tend to be the smaller levels of a pyramid, whose tiles take longest.
  start(grid, kWarps * kWarp, position[1] - 1 - position);
  warp_ = context_.axis(context_.integer(kWarps));
  rank_ = context_.axis(context_.integer(kWarp));
  llvm::append_range(kernel_.body, bind_axes({warp_, rank_}, kernel_.thread));
}

int WarpTileSums::thread_lanes(int64_t span) {
  return static_cast<int>(std::max<int64_t>(span / kWarp, 1));
}

Loop WarpTileSums::own_lanes(Statements body) const {
  Loop lanes =
      shared_loop(lane_, across_.begin, across_.end, thread_lanes(span_), rank_, std::move(body));
  lanes.step = {};
  lanes.tail_lanes = lanes.lanes / 2;
  return lanes;
}

Loop WarpTileSums::own_positions(Expr at, Statements body) const {
  return serial_loop(at, first_position(), min(first_position() + share(), positions_), 1,
                     std::move(body));
}

Statements WarpTileSums::copy(const Store& store, llvm::ArrayRef<Expr> axes,
                              llvm::ArrayRef<Expr> ends) {
  const Expr at = context_.axis(context_.integer(positions_));
  Expr inside = context_.boolean(true);
  for (size_t i = 0; i < axes.size(); ++i) inside = inside & lt(axes[i], ends[i]);
  Statements each = bind_axes(axes, at);
  each.emplace_back(Branch{inside, {store}, {}});
  return {own_lanes({own_positions(at, std::move(each))})};
}

Statements WarpTileSums::copy_transposed(const Store& store, Expr x, Expr end) {
  const int width = kAccessBytes / size_of(sums_->type);
  const Expr column = context_.axis(x[1] / width);
  const Expr row = context_.axis(kernel_.thread[1] / column[1]);
  Statements body = bind_axes({row, column}, kernel_.thread);
  Loop along = shared_loop(x, x[0], end, width, column, {store});
  along.step = {};
  body.emplace_back(shared_loop(lane_, across_.begin, across_.end, 1, row, {along}));
  return body;
}

Outcome owned_tiles(const Request& request) {
  Setting& setting = request.setting;
  return own_tiles(request, kOwnedTile, [&](const OwnedTiles& tiles) {
    // Fewer channels change no sum's order.
    for (int64_t span = tiles.span;; span /= 2) {
      Kernel kernel = WarpTileSums(tiles, span, setting).run();
      if (span == 1 ||
          local_bytes(kernel, kAccessBytes) <= setting.target.gpu.shared_bytes_per_block)
        return kernel;
    }
  });
}

}  // namespace detfuse::scheduler::cuda
