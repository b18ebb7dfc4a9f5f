#pragma once

#include "scheduler/common/owned_tiles.h"

namespace detfuse::scheduler {

/// Builds the kernel in which a block owns a tile (owned_tiles.h). It clears the tile's sums in
/// local memory, adds what the items write there, and copies the sums out. A back end says how the
/// block's threads share out each of those steps.
class TileSums {
 public:
  virtual ~TileSums() = default;

  Kernel run();

 protected:
  /// A block takes `span` values of the channel, and a row of its sums has `padding` more elements.
  TileSums(const OwnedTiles& tiles, int64_t span, int64_t padding, Setting& setting);

  /// The Vars that tell apart the blocks of one tile: the other channels, and the pieces of
  /// `lane_`.
  ir::Exprs channel_grid() const;
  /// A back end's constructor calls this. It starts `kernel_` with a block for each value of
  /// `grid`, which owns the tile at `position`.
  void start(llvm::ArrayRef<ir::Expr> grid, int threads, ir::Expr position);

  /// These run `body` for the thread's channels, and for its positions `at` of the tile.
  virtual Loop own_lanes(Statements body) const = 0;
  virtual Loop own_positions(ir::Expr at, Statements body) const = 0;
  /// Adds what each item writes in the tile, in an order that depends on the data alone.
  virtual Statement add_items() = 0;
  /// Makes `store` for each channel, and for each value of `axes` below `ends`.
  virtual Statements copy(const Store& store, llvm::ArrayRef<ir::Expr> axes,
                          llvm::ArrayRef<ir::Expr> ends) = 0;
  /// The same for one axis `x`, which is contiguous in the result while the channel is in the sums.
  virtual Statements copy_transposed(const Store& store, ir::Expr x, ir::Expr end) = 0;

  /// `body` inside a serial loop over each of `axes`, below its end.
  static Statements in_loops(llvm::ArrayRef<ir::Expr> axes, llvm::ArrayRef<ir::Expr> ends,
                             Statements body);

  /// In `sums_`, for the current channel.
  ir::Expr slot(ir::Expr position) const;
  Statement add_if(ir::Expr condition, ir::Expr position, ir::Expr value) const;

  /// The tile's first index along a moving axis.
  ir::Expr origin(size_t moving) const;
  /// Whether a write is made, and in the tile.
  ir::Expr lands(const LoopScatter::Write& write) const;
  ir::Expr position_of(const LoopScatter::Write& write) const;

  llvm::ArrayRef<ir::Expr> loops_from(size_t depth) const;
  /// False if the loops from number `depth` in are sure to miss the tile.
  ir::Expr may_land(size_t depth) const;
  /// The range of loop number `depth`, without the steps at its ends that are sure to miss.
  std::pair<ir::Expr, ir::Expr> steps_of(size_t depth) const;

  Setting& setting_;
  ir::Context& context_;
  const Group& group_;
  const LoopScatter& scatter_;
  const Footprints& footprints_;
  const llvm::ArrayRef<int64_t> extents_;
  /// The channel that lanes and threads run along, and the block's piece of it.
  const ir::Expr lane_;
  const int64_t span_;
  const Pieces across_;
  Kernel kernel_;
  Footprints::Tile place_;
  /// It has `positions_` rows of `pitch_` elements.
  const ir::Tensor* sums_ = nullptr;
  int64_t positions_ = 1;
  const int64_t pitch_;

 private:
  std::pair<ir::Expr, ir::Expr> skipped_steps(ir::Expr loop, llvm::ArrayRef<ir::Expr> inner) const;
  Statements write_out(const ir::Tensor* out);
};

}  // namespace detfuse::scheduler
