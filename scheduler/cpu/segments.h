#pragma once

#include <optional>

#include "scheduler/common/backend.h"
#include "scheduler/kernel/loop_nest.h"

/// Rows that are made of several sources, as those of a concatenation or of a canvas with pasted
/// slices are. The host sorts the seams between the sources. No test changes its answer between two
/// neighbouring seams, so each such segment picks one plain loop.
///
///     before:  for x < n:  out[x] = x < m ? a[x] : b[x - m]
///     after:   for [lo, hi) in [0, m), [m, n):
///                if lo < m:  for x in [lo, hi):  out[x] = a[x]
///                else:       for x in [lo, hi):  out[x] = b[x - m]
namespace detfuse::scheduler::cpu {

/// Makes the loop over [begin, end) of a nest's innermost axis.
using RowLoop = llvm::function_ref<Loop(LoopNest nest, ir::Expr begin, ir::Expr end)>;

/// Nothing if all rows have one source, or have the seams of a stencil, which lie at their ends.
std::optional<Kernel> segmented_kernel(const Group& group, const LoopNest& nest, int64_t max_width,
                                       RowLoop row_loop);

/// Unrolls the innermost axis if it is a few fields that come from different sources.
void unroll_fields(LoopNest& nest);

}  // namespace detfuse::scheduler::cpu
