#pragma once

#include "scheduler/analysis/layout.h"
#include "scheduler/fusion/group.h"

namespace detfuse::scheduler {

/// Whether the group's reductions had best be shared among lanes and threads, since they run along
/// memory or have too few results to fill the lanes. This fixes the order of float sums, so for
/// those the answer does not depend on the layouts.
bool reduces_rows(const Group& group, const Layouts& layouts);

/// Rows are fused up to this length, at which no back end splits a row's reduction yet.
inline constexpr int64_t kMaxFusedRow = 16383;

/// A group that reads one number for each of its rows from reductions along those rows, as a
/// softmax or a normalisation does. One kernel can do it all while a row is in the cache.
///
///     before:  for i: s[i] = sum(j, x[i, j]);  for i, j: y[i, j] = x[i, j] / s[i]
///     after:   for i: { s = sum(j, x[i, j]);  for j: y[i, j] = x[i, j] / s }
struct RowFusion {
  /// The groups that it stands for, by position: the consumer, then the reductions.
  std::vector<size_t> members;
  /// The consumer with the reductions inlined. They do not use its last axis.
  Group group;
  /// Uniform: whether rows are short enough. Both ways give the same bits.
  ir::Expr pays;
};

/// No group is in two of them. `kept` tensors must stay in memory.
std::vector<RowFusion> fuse_rows(llvm::ArrayRef<Group> groups,
                                 llvm::ArrayRef<const ir::Tensor*> kept, const Layouts& layouts);

}  // namespace detfuse::scheduler
