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

/// A back end's choices. Order within a sum follows all but `bytes`, so they are the same on each
/// of its devices.
struct TileSize {
  /// A tile's positions, and how many of them lie along the last axis if there are several axes.
  int64_t positions;
  int64_t width;
  /// Its bytes at each position.
  int64_t bytes;
  /// Into how many patches it is cut along that axis, if its items are `weighted`.
  int patches = 1;
  /// As for Footprints.
  int64_t direct_tests = 0;
};

/// The tiles of one group, and the work that comes before the kernel that owns them (tile_sums.h).
class OwnedTiles {
 public:
  OwnedTiles(const Group& group, const TileSize& size, Setting& setting);

  /// The start of the kernel that measures footprints, with a block for each value of `piece`.
  Kernel measuring_kernel(ir::Expr piece, int threads) const;
  /// The factor and the weight of a write, if it has them.
  std::pair<ir::Expr, ir::Expr> split(const LoopScatter::Write& write) const;

  const Group& group;
  LoopScatter scatter;
  /// A tile's size along each moving axis. They are powers of two.
  const llvm::SmallVector<int64_t, 3> extents;
  /// The channel that lanes and threads run along, and the most of it that a block may take.
  const ir::Expr lane;
  const int64_t span;
  /// They copy what items read for each channel into runs of memory.
  std::vector<Kernel> packing;
  /// Whether every write adds one factor, which no step changes, times a weight that no lane does.
  const bool weighted;
  const int patches;
  Footprints footprints;

 private:
  std::vector<Kernel> pack_channels(Setting& setting);
  bool has_weights() const;
};

/// Takes a Scatter that has loops. `build` makes the back end's kernels, in order of launch.
Outcome own_tiles(const Request& request, const TileSize& size,
                  llvm::function_ref<std::vector<Kernel>(const OwnedTiles&)> build);

}  // namespace detfuse::scheduler
