#pragma once

#include <llvm/ADT/MapVector.h>

#include <optional>

#include "scheduler/common/backend.h"
#include "scheduler/kernel/loop_nest.h"

/// The tiled schedule, for a group that reads a costly Map through a moving window, as a resize or
/// a stencil does. Each block first computes the window that it needs into local memory, so the
/// Map's elements are computed about once and never go to main memory.
///
///     before:  out[x] = f(x - 1) + f(x) + f(x + 1)
///     after:   for each block:  tile[i] = f(i) over its window;  out[x] = tile[x - 1] + ...
///
/// A block whose window does not fit computes the elements where they are used, with the same
/// result.
namespace detfuse::scheduler {

/// Lays out the tiles and builds the statements of a row. A back end supplies the loops and the
/// grid.
class Tiler {
 public:
  virtual ~Tiler() = default;

  /// The tiles of one block may take `most_bytes` in all.
  Outcome run(int64_t most_bytes);

 protected:
  /// The rows of one Map that a block keeps. They share one window.
  struct Tile {
    const ir::Tensor* map = nullptr;
    size_t axis = 0;
    ir::Exprs edges;
    /// The Map's indices for each row, with its own Var at `axis`.
    std::vector<ir::Exprs> rows;
    /// Each Load that the tile serves, and its row.
    llvm::MapVector<ir::Expr, int64_t> loads;

    /// How many neighbouring rows are interleaved in the buffer, along which of the Map's axes.
    int64_t interleave = 1;
    size_t interleaved_axis = 0;
    /// The longest window that it holds.
    int64_t capacity = 0;
    const ir::Tensor* buffer = nullptr;
    ir::Expr begin;
    ir::Expr end;

    int64_t size() const { return std::ssize(rows) * capacity; }
    int64_t start_of(int64_t row) const {
      return row / interleave * interleave * capacity + row % interleave;
    }
  };

  /// The part [lo, hi) of a range that needs tiles, where a mask makes the rest padding; and what
  /// is stored in that rest.
  struct Padding {
    ir::Expr lo;
    ir::Expr hi;
    LoopNest outside;
  };

  /// Windows start at a multiple of this, so that the loads that fill them can be aligned.
  static constexpr int64_t kAlignment = 16;

  explicit Tiler(const Request& request);

  /// The kernel, whose blocks each run `row` for a range of at most `width_`.
  virtual Kernel build() = 0;
  /// Whether a tile is faster with its rows interleaved as they now are, than with them apart.
  virtual bool may_interleave(const Tile& tile) const = 0;
  /// The loops over `position` that fill a tile's window; the loop over `x_` that reads the tiles;
  /// and the one that does without them, where a window is too long.
  virtual Statements fill_loops(const Tile& tile, ir::Expr position,
                                const LoopNest& nest) const = 0;
  virtual Loop tiled_loop(ir::Expr begin, ir::Expr end, const LoopNest& nest) const = 0;
  virtual Loop untiled_loop(ir::Expr begin, ir::Expr end, const LoopNest& nest) const = 0;
  /// Adds what makes the block's threads wait for one another, if it has several.
  virtual void synchronise(Statements& statements) const = 0;

  /// The statements for the range [begin, end) of `x_`.
  Statements row(ir::Expr begin, ir::Expr end);
  std::optional<Padding> padding_of(ir::Expr begin, ir::Expr end) const;
  /// What a tile holds at `position` of the rows that are interleaved from `row` on.
  ir::Expr element_at(const Tile& tile, int64_t row, ir::Expr position) const;

  const Group& group_;
  Setting& setting_;
  LoopNest nest_;
  /// The innermost axis.
  ir::Expr x_;
  std::vector<Tile> tiles_;
  /// A block's share of a row.
  int64_t width_ = 0;

 private:
  Tile collect(const ir::Tensor* map);
  void fit_tiles(std::vector<Tile> wanted, int64_t most_bytes);
  void choose_interleave(Tile& tile) const;
  /// `exprs` as a kernel evaluates them, with nothing taken from a tile.
  ir::Exprs finish(llvm::ArrayRef<ir::Expr> exprs) const;
  Statements part(ir::Expr begin, ir::Expr end);
  void find_window(Tile& tile, ir::Expr begin, ir::Expr end) const;
  Statements fill(const Tile& tile) const;
  ir::Exprs read_tiles(llvm::ArrayRef<ir::Expr> exprs) const;

  const Request& request_;
  /// Whether the windows that were found hold for a call.
  ir::Expr valid_;
  /// It only collects the local buffers, which are needed before the kernel exists.
  Kernel locals_;
};

/// Runs a back end's Tiler, if placement has found a Map to tile.
template <class BackendTiler>
Outcome tile_producers(const Request& request, int64_t most_bytes) {
  if (request.group.tiles.empty())
    return request.decline("it reads no costly Map through a moving window");
  return BackendTiler(request).run(most_bytes);
}

}  // namespace detfuse::scheduler
