#pragma once

#include "ir/analysis/prover.h"
#include "scheduler/kernel/kernel.h"

namespace detfuse::scheduler {

/// A float accumulator that takes more terms than this drifts by over about 10 units in the last
/// place, when the terms are alike.
inline constexpr int64_t kAccurateTerms = 64;

/// Rewrites the float sums of a finished kernel so that their error does not grow with their
/// length. A sum that lanes share is added in float64. Any other is added in blocks of
/// kAccurateTerms, with Kahan's compensation between the blocks.
///
///     before:  sum(j < n, x[j])
///     after:   kahan_sum(b < ceil(n / 64), sum(j in block b, x[j]))
///
/// Three kinds of sum stay as they are: one that `facts` show to be short; one over a window around
/// a real coordinate, as in resampling; and one of known length that threads share, since they and
/// the split schedule cut it into short parts.
void compensate_long_sums(Kernel& kernel, const ir::Prover& facts);

}  // namespace detfuse::scheduler
