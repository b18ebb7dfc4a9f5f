#pragma once

#include "scheduler/fusion/epilogue.h"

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

/// A check of one index of the first Scatter against its axis, if the fusion's kernel may make it.
/// That kernel tests each index anyway, so the check need not read them all again. The Epilogue has
/// the check's own group, and its `position` is the Var of the search for the first bad index.
std::optional<Epilogue> find_index_check(llvm::ArrayRef<Group> groups, const ScatterFusion& fusion,
                                         llvm::function_ref<bool(size_t)> is_check);

}  // namespace detfuse::scheduler
