#pragma once

#include "scheduler/common/footprints.h"

namespace detfuse::scheduler {

/// The tile of a result that a block owns: its sums in local memory, the threads that add to each,
/// and the steps of an item's loops that write to it.
class TileSums {
 public:
  /// CUDA: each warp adds to its own share of the tile's positions.
  static constexpr int kWarps = 4;

  /// Starts `kernel`, with a block for each tile and each `span` values of the channel `lane`.
  TileSums(const Group& group, const LoopScatter& scatter, const Footprints& footprints,
           llvm::ArrayRef<int64_t> extents, ir::Expr lane, int64_t span, Setting& setting);

  /// The positions that a warp owns, or on the CPU the block: the first, and how many at most.
  ir::Expr first_position() const;
  int64_t share() const;
  Loop own_positions(ir::Expr at, Statements body) const;
  /// Runs `body` for the thread's channels.
  Loop own_lanes(Statements body) const;

  /// In `sums`, for the current channel.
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

  const LoopScatter& scatter;
  const Footprints& footprints;
  /// Powers of two.
  const llvm::ArrayRef<int64_t> extents;
  Kernel kernel;
  Footprints::Tile place;

  /// The channel that lanes and threads run along, and the block's part of it.
  const ir::Expr lane;
  ir::Expr first_lane;
  ir::Expr end_lane;
  const int64_t span;
  /// `positions` rows of `pitch` elements.
  const ir::Tensor* sums = nullptr;
  int64_t positions = 1;
  int64_t pitch = 1;
  /// CUDA: the thread's warp, and its place in that.
  ir::Expr warp;
  ir::Expr rank;

 private:
  int thread_lanes() const;
  std::pair<ir::Expr, ir::Expr> skipped_steps(ir::Expr loop, llvm::ArrayRef<ir::Expr> inner) const;

  const Setting& setting_;
  ir::Context& context_;
  const bool cuda_;
};

/// Both add what each item writes in the tile, in one order. The first is for the CPU. In the
/// second, arithmetic that does not depend on the channel is done once, and in parallel.
Statement serial_items(const TileSums& tile);
Statement dealt_items(TileSums& tile, Setting& setting);

}  // namespace detfuse::scheduler
