#pragma once

#include "scheduler/kernel/loop_nest.h"

namespace detfuse::scheduler {

/// The usual size of a CUDA block that reduces rows. Any other is a smaller power of two.
inline constexpr int kRowThreads = 256;

/// Whether the group's reductions had best be shared out, since they run along memory or have too
/// few results to fill lanes. This fixes the order of float sums, so for those it does not depend
/// on the layouts.
bool reduces_rows(const Group& group, const Layouts& layouts);

/// Each result's reductions are spread over lanes, and on CUDA over up to a block of threads: as
/// many as a call's sizes keep busy.
Kernel rows_kernel(const Group& group, const Setting& setting, int threads = kRowThreads);

/// Up to this length, no row's reduction is split.
inline constexpr int64_t kMaxFusedRow = 16383;

/// For a `RowFusion`'s group: the same, and then those lanes and threads write the row.
Kernel whole_rows_kernel(const Group& group, Setting& setting);

}  // namespace detfuse::scheduler
