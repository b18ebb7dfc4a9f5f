#pragma once

#include "scheduler/fusion/group.h"

namespace detfuse::scheduler {

/// A group of Maps whose elements each read just their own element of some Scatters, which nothing
/// else reads. Those then need not be cleared, stored and read back whole.
///
///     before:  t = scatter_add(at[i], x[i]);  for k: y[k] = base[k] + t[k]
///     after:   for each piece:  tile = the items that land in it;  y[k] = base[k] + tile[k]
struct ScatterFusion {
  /// Groups, by position.
  size_t consumer = 0;
  llvm::SmallVector<size_t, 2> scatters;
};

/// No group is in two of them. `kept` tensors must stay in memory.
std::vector<ScatterFusion> fuse_scatters(llvm::ArrayRef<Group> groups,
                                         llvm::ArrayRef<const ir::Tensor*> kept);

}  // namespace detfuse::scheduler
