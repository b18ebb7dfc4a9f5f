#pragma once

#include "scheduler/common/backend.h"

/// The split schedule, for long reductions with too few results to keep the device busy. One kernel
/// reduces each part of the range, and a second combines the parts.
///
///     before:  out[i] = sum(j < n, x[i, j])
///     after:   parts[i, p] = sum(j in part p, x[i, j]);  out[i] = sum(p, parts[i, p])
///
/// It also takes float sums that are too long to round well in one run. The parts never depend on
/// the number of threads, and so the result does not either.
namespace detfuse::scheduler {

/// How far a back end splits.
struct SplitLimits {
  /// This many results keep the device busy, so parts are added until there are as many.
  int64_t results = 0;
  /// The fewest terms that are worth a part; and the same where each term is a loop itself.
  int64_t terms = 0;
  int64_t long_terms = terms;
  /// Each result's parts are padded to a multiple of this many, if they take 4 bytes each.
  int padding = 1;
  /// How many times its usual lanes a part gets if its terms are long chains of instructions.
  int registers = 1;
};

/// The first limits are for a group that `reduces_rows`, and the second for any other.
Outcome split_reductions(const Request& request, const SplitLimits& for_rows,
                         const SplitLimits& for_elementwise);

}  // namespace detfuse::scheduler
