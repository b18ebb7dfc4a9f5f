#pragma once

#include "scheduler/analysis/layout.h"
#include "scheduler/fusion/group.h"

namespace detfuse::scheduler {

/// A group that reads one number for each of its rows from reductions along those rows, as a
/// softmax or a normalisation does. One kernel can do it all while a row is in the cache.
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
