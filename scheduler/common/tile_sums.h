#pragma once

#include "scheduler/common/owned_tiles.h"
#include "scheduler/kernel/tile_steps.h"

namespace detfuse::scheduler {

/// Builds the kernel in which a block owns a tile (owned_tiles.h). It clears the tile's sums in
/// local memory, adds what the items write there, and copies the sums out. A back end says how the
/// block's threads share out each of those steps.
class TileSums {
 public:
  virtual ~TileSums() = default;

 protected:
  /// A Var that runs along the block's piece of the lane's axis, from `across_.begin` to `end`.
  struct Lanes {
    ir::Expr var;
    ir::Expr end;
  };

  /// A block takes `span` values of the channel, and a row of its sums has `padding` more elements.
  TileSums(const OwnedTiles& tiles, int64_t span, int64_t padding, Setting& setting);

  /// The channels but the lane. Each of their values has blocks of its own.
  ir::Exprs other_channels() const;
  /// Starts `kernel_` with a block for each value of `grid`, which owns the tile at `position`. The
  /// back end must run what this gives wherever `place_` is used.
  std::vector<Let> start(llvm::ArrayRef<ir::Expr> grid, int threads, ir::Expr position);
  /// Together, these compute the piece `across_` of the tile.
  Statements sum_piece();
  Statements write_piece();
  Kernel finish();

  /// These run `body` for the thread's channels, and for its positions `at` of the tile.
  virtual Loop own_lanes(const Lanes& lanes, Statements body) const = 0;
  virtual Loop own_positions(ir::Expr at, Statements body) const = 0;
  /// Adds what each item writes in the tile, in an order that depends on the data alone.
  virtual Statements add_items() = 0;
  /// Makes `store` for each channel, and for each value of `axes` below `ends`.
  virtual Statements copy(const Store& store, const Lanes& lanes, llvm::ArrayRef<ir::Expr> axes,
                          llvm::ArrayRef<ir::Expr> ends) = 0;
  /// The same for one axis `x`, which is contiguous in the result while the channel is in the sums.
  virtual Statements copy_transposed(const Store& store, const Lanes& lanes, ir::Expr x,
                                     ir::Expr end) = 0;

  /// `body` inside a serial loop over each of `axes`, below its end.
  static Statements in_loops(llvm::ArrayRef<ir::Expr> axes, llvm::ArrayRef<ir::Expr> ends,
                             Statements body);

  /// In `sums_`, for the current value of `lane`.
  ir::Expr slot(ir::Expr position, ir::Expr lane) const;
  Statement add_if(ir::Expr condition, ir::Expr position, ir::Expr value) const;

  /// For items that are `weighted`. A position's weight starts as -0, and stays so only if no step
  /// writes there. It must then get nothing, not even from a factor that is infinite.
  ir::Expr no_weight() const;
  ir::Expr is_written(ir::Expr weight) const;
  ir::Expr plus_weight(ir::Expr weight, const LoopScatter::Write& write) const;

  /// The tile's first index along a moving axis.
  ir::Expr origin(size_t moving) const;
  TileSteps steps_in_tile() const;
  TileSteps steps_in_patch(ir::Expr patch) const;

  Setting& setting_;
  ir::Context& context_;
  const OwnedTiles& tiles_;
  const Group& group_;
  const LoopScatter& scatter_;
  const Footprints& footprints_;
  const llvm::ArrayRef<int64_t> extents_;
  /// For each axis of the result that is a channel, a Var that spans the largest output.
  const ir::Exprs spanning_;
  const int64_t span_;
  /// The block's piece of the axis that lanes and threads run along, and the items' part of that.
  const Pieces across_;
  const Lanes item_lanes_;
  Kernel kernel_;
  Footprints::Tile place_;
  /// Along the last moving axis, the block writes `width_` of its first sums, `skipped_` into the
  /// tile. That is the whole tile, unless a back end has blocks share it.
  ir::Expr skipped_;
  ir::Expr width_;
  /// It has `positions_` rows of `pitch_` elements.
  const ir::Tensor* sums_ = nullptr;
  int64_t positions_ = 1;
  const int64_t pitch_;

 private:
  /// The Var of `spanning_` for the lane, or else the lane.
  ir::Expr spanning_lane() const;
  /// `var` along the block's piece, as far as `size`.
  Lanes lanes_below(ir::Expr var, ir::Expr size) const;
  Statements write_out(const ir::Tensor* out);
};

}  // namespace detfuse::scheduler
