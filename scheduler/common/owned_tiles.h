#pragma once

#include "scheduler/common/footprints.h"

/// The schedule of Scatters with loops, in which each item writes a region, as a box does in the
/// gradient of a pooling op. A block owns a tile of the result. It finds the items whose footprints
/// touch that tile, and adds up in local memory, in a fixed order, what they write there. So no two
/// blocks write one element, and no atomics are needed.
///
///     before:  for item i, step s:  out[at(i, s)] += f(i, s)
///     after:   for each tile:  for the items i that touch it, step s:
///                                if (at(i, s) is in the tile) sums[at(i, s)] += f(i, s);
///                              copy sums to out
namespace detfuse::scheduler {

/// A tile's positions, how many of them lie along the last axis if there are several axes, and its
/// bytes at each position. Order within a sum follows the first two, so they are the same on every
/// device of a back end.
struct TileSize {
  int64_t positions;
  int64_t width;
  int64_t bytes;
};

/// The tiles of one group, and the work that comes before the kernel that owns them (tile_sums.h).
class OwnedTiles {
 public:
  OwnedTiles(const Group& group, const TileSize& size, Setting& setting);

  /// The kernels that file the items and pack their channels, and then `owner`.
  std::vector<Kernel> kernels_with(Kernel owner);

  const Group& group;
  LoopScatter scatter;
  /// A tile's size along each moving axis. They are powers of two.
  const llvm::SmallVector<int64_t, 3> extents;
  Footprints footprints;
  /// The channel that lanes and threads run along, and the most of it that a block may take.
  ir::Expr lane;
  int64_t span = 1;

 private:
  void pack_channels(Setting& setting);

  std::vector<Kernel> kernels_;
};

/// Takes a Scatter that has loops. `owner` makes the back end's kernel for its tiles.
Outcome own_tiles(const Request& request, const TileSize& size,
                  llvm::function_ref<Kernel(const OwnedTiles&)> owner);

}  // namespace detfuse::scheduler
