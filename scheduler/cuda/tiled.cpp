#include "scheduler/common/tiled.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

constexpr int kTiledThreads = 128;
/// A block goes down up to this many rows.
constexpr int64_t kMaxTiledRows = 8;

class SharedTiler final : public Tiler {
 public:
  explicit SharedTiler(const Request& request) : Tiler(request) {}

 private:
  Kernel build() override {
    // Pieces of even width leave no block nearly idle.
    const Expr width = max(x_[1], 1);
    const Pieces columns(x_,
                         max(1, ceil_div(ceil_div(width, ceil_div(width, width_)), kWarp)) * kWarp);
    Exprs grid = nest_.axes;
    grid.back() = columns.piece;
    // The rows of a block share the work of finding its window, and of each column's taps.
    const Expr height = max(
        1, min(kMaxTiledRows, count_of(setting_.context, grid) / ample_blocks(setting_.target)));
    const Expr y = grid.size() > 1 ? grid.end()[-2] : Expr();
    const std::optional<Pieces> rows = y ? std::optional(Pieces(y, height)) : std::nullopt;
    if (rows) grid.end()[-2] = rows->piece;
    Kernel kernel = new_kernel(group_, grid, kTiledThreads);
    thread_ = kernel.thread;
    Statements body = padded_row(columns.begin, columns.end);
    if (rows) {
      synchronise(body);
      body = {serial_loop(y, rows->begin, rows->end, 1, std::move(body))};
    }
    llvm::append_range(kernel.body, body);
    return kernel;
  }

  /// A block that is all padding fills no tiles.
  Statements padded_row(Expr begin, Expr end) {
    const std::optional<Padding> padding = padding_of(begin, end);
    if (!padding) return row(begin, end);
    return {Branch{
        lt(padding->lo, padding->hi), row(begin, end), {tiled_loop(begin, end, padding->outside)}}};
  }

  bool may_interleave(const Tile&) const override { return true; }

  /// The whole block would wait while one thread took a ragged end an element at a time. So that is
  /// shared among the last threads, which are the likeliest to be idle.
  Statements fill_loops(const Tile& tile, Expr position, const LoopNest& nest) const override {
    // Only the accesses to device memory decide the lanes.
    LoopNest sources = nest;
    for (Store& store : sources.stores) store.offset = setting_.context.integer(0);
    const int lanes = cuda_lanes(sources, position);
    const Expr begin = tile.begin * tile.interleave;
    const Expr end = tile.end * tile.interleave;
    const Expr whole = max(begin, end / lanes * lanes);
    Statements loops{shared_loop(position, begin, whole, lanes, thread_, nest.statements())};
    if (lanes > 1) {
      loops.emplace_back(
          Loop{position, whole + (kTiledThreads - 1 - thread_), end, {}, 1, 0, nest.statements()});
    }
    return loops;
  }

  Loop tiled_loop(Expr begin, Expr end, const LoopNest& nest) const override {
    Loop loop = shared_loop(x_, begin, end, cuda_lanes(nest, x_), thread_, nest.statements());
    // With no loop around it, the work for a thread's columns can leave the loop over rows.
    if (int64_t{loop.lanes} * kTiledThreads >= width_) loop.step = {};
    return loop;
  }

  Loop untiled_loop(Expr begin, Expr end, const LoopNest& nest) const override {
    return shared_loop(x_, begin, end, 1, thread_, nest.statements());
  }

  void synchronise(Statements& statements) const override { statements.emplace_back(Barrier{}); }

  Expr thread_;
};

}  // namespace

Outcome tiled(const Request& request) {
  return tile_producers<SharedTiler>(request, tile_bytes(request.setting.target));
}

}  // namespace detfuse::scheduler::cuda
