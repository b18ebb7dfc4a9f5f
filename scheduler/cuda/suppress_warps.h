#pragma once

#include "scheduler/common/backend.h"

/// Suppression in which each candidate has a warp, and waits only for the earlier candidates that
/// conflict with it. So it fills the chip, and takes as many steps as the longest chain of
/// conflicts has links.
///
///     before:  keep j unless some kept i < j has conflict(i, j)
///     after:   a warp for each j, in ticket order:
///                for each 1,024 earlier candidates, until j is dropped:
///                  note those that are not plainly apart from j, a bit for each
///                  clear the bits of those that do not conflict
///                  wait for the verdicts on the others, and drop j if one is kept
///                publish the verdict on j
///              the last block of each tile:  list the tile's kept candidates
///
/// A warp waits only for blocks with earlier tickets, which have started. Conflicts within a block
/// are settled after a barrier. The memory that it needs is a word for each candidate.
namespace detfuse::scheduler::cuda {

/// Takes the calls in which the chip can soon look at all pairs.
Outcome suppress_by_warps(const Request& request);

/// For many candidates with keys (analysis/separation.h). It sorts them by a hash of their keys, so
/// that a warp looks only at the earlier candidates of its own group.
Outcome suppress_by_groups(const Request& request);

}  // namespace detfuse::scheduler::cuda
