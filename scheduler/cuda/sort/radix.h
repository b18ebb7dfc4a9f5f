#pragma once

#include <functional>

#include "scheduler/common/backend.h"

/// Radix sort and radix select on CUDA, by one integer key. All passes share a launch, in which
/// blocks take tickets (cooperation.h) and wait only for earlier ones.
///
///     sort:    count all digits;  for each digit from the lowest, move the keys to its bins
///     select:  for each digit from the highest, narrow down the last key to take;  take them
namespace detfuse::scheduler::cuda {

/// The elements of each segment. Both functions take an element's number, and may hold Loads.
struct RadixInput {
  ir::Exprs segments;
  /// Uniform and below 2^31: how many elements a segment has, and how many to make room for.
  ir::Expr count;
  ir::Expr capacity;
  /// An int32 or an int64 in [least, least + 2^bits).
  std::function<ir::Expr(ir::Expr)> word;
  int64_t least = 0;
  int bits = 0;
  /// What stands for the element in the result: an int64 in [0, 2^31).
  std::function<ir::Expr(ir::Expr)> position;
};

/// Writes the positions to `order` by rising word, as many as it holds. The sort is stable.
std::vector<Kernel> radix_sort_kernels(const Group& group, const RadixInput& input,
                                       const ir::Tensor* order, Setting& setting);

/// Writes the same positions as that does, but only those of equal words are in order. Their words
/// go to `words`.
std::vector<Kernel> radix_select_kernels(const Group& group, const RadixInput& input,
                                         const ir::Tensor* order, const ir::Tensor* words,
                                         Setting& setting);

}  // namespace detfuse::scheduler::cuda
