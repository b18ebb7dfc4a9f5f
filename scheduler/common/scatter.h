#pragma once

#include "scheduler/common/backend.h"

/// The schedule of a Scatter without loops. One kernel fills the result with the combiner's
/// identity, and a second updates it for each item.
///
///     before:  out = scatter_add(at[i], x[i])
///     after:   for k: out[k] = 0;  for i: if (at[i] is in range) out[at[i]] += x[i]
///
/// Scatters for which that would not repeat its bits have been replaced: see sort_scatters.h.
namespace detfuse::scheduler {

/// What one item does, in terms of the group's axes and with its Loads flattened.
struct ItemUpdate {
  ItemUpdate(const Group& group, const Setting& setting);

  /// For items that never collide: a store that does not read the element first.
  Store overwrite() const;
  /// All the Scatter's kernels: a fill if it needs one, whose threads store `bytes` at a time, and
  /// then `updates`.
  std::vector<Kernel> after_fill(const Group& group, Kernel updates, int bytes) const;

  const ir::Tensor* out;
  bool distinct;
  ir::Expr value;
  /// Whether the item is stored, and where.
  ir::Expr lands;
  ir::Expr offset;
  /// The combiner's identity.
  ir::Expr start;
  /// If the result ends in padding, how many elements come before that.
  ir::Expr live;
};

/// A kernel that runs `body` once for each value of `axes`, with no lanes. A block takes `items` of
/// them. It has one thread for them all, or one for each.
Kernel item_kernel(const Group& group, llvm::ArrayRef<ir::Expr> axes, Statements body,
                   int64_t items, int threads);

/// A kernel that sets every element of `tensor` to `value`, or just the first `live`. Each of a
/// block's `threads` stores `bytes` at a time.
Kernel fill_kernel(const Group& group, const ir::Tensor* tensor, ir::Expr value, int threads,
                   int bytes, ir::Expr live = {});

}  // namespace detfuse::scheduler
