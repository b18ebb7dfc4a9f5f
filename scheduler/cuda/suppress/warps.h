#pragma once

#include "scheduler/common/suppress.h"

/// Suppression in which each candidate has a warp, and waits only for the earlier candidates that
/// conflict with it. So it fills the chip, and takes as many steps as the longest chain of
/// conflicts has links.
///
///     before:  keep j unless some kept i < j has conflict(i, j)
///     after:   a warp for each j, in ticket order:
///                for each 1,024 earlier candidates, until j is dropped:
///                  screen: note those that are not plainly apart from j, a bit for each
///                  test:   clear the bits of those that do not conflict
///                  wait for the verdicts on the others, and drop j if one is kept
///                publish the verdict on j
///              the last block of each tile lists the tile's kept candidates
///
/// A warp waits only for blocks with earlier tickets, which have started. Conflicts within a block,
/// whose candidates are its team, are settled after a barrier.
namespace detfuse::scheduler::cuda {

/// Where the warp of candidate j looks for the earlier ones that may conflict with it.
struct Search {
  /// A range of places, in terms of j.
  ir::Expr begin, end;
  /// The candidate at a place, and its keys and extents. The stage's i stands for the place.
  ir::Expr item;
  Separation fields;
};

/// A warp looks at dropped candidates too, so its work grows with the length of its search even if
/// few are kept. Past this length, that can take several times as long as tiles.h would.
inline int64_t longest_search(const Target& target) {
  return int64_t{2048} * target.gpu.multiprocessors;
}

/// With no `search`, each warp looks at all candidates before its team.
std::vector<Kernel> warp_suppression(const Group& group, Setting& setting,
                                     std::optional<Search> search = {});

}  // namespace detfuse::scheduler::cuda
