#pragma once

#include "scheduler/kernel/loop_nest.h"

namespace detfuse::scheduler {

/// A float accumulator that takes more terms than this drifts by over about 10 units in the last
/// place, when the terms are alike.
inline constexpr int64_t kAccurateTerms = 64;

/// Rewrites the float sums of a finished kernel so that their error does not grow with their
/// length. One that lanes share adds in float64. Any other adds blocks of kAccurateTerms, and
/// carries the rounding error of each block's addition into the next.
///
/// Three kinds stay as they are: a sum that is plainly short; one over a window around a real
/// coordinate, as in resampling; and on CUDA, one that `plan_split` and a block's threads cut up.
void steady_long_sums(Kernel& kernel, const Setting& setting);

}  // namespace detfuse::scheduler
