#pragma once

#include "scheduler/kernel/loop_nest.h"

namespace detfuse::scheduler {

/// A kernel's lanes pay on an outer axis that is at least this long.
inline constexpr int64_t kMinTransposedLanes = 8;

/// The outer axis of `group` along which more of its loads are contiguous than along the
/// innermost, or null.
ir::Expr contiguous_outer_axis(const Group& group, const Layouts& layouts);

/// Lanes run along `lane_axis`, which is not the innermost. Each block computes a tile of results
/// in that order, and transposes it on the way out. So what does not depend on that axis, such as
/// the coordinates and weights of a gather, is computed once for all lanes.
Kernel transposed_kernel(const Group& group, ir::Expr lane_axis, Setting& setting);

}  // namespace detfuse::scheduler
