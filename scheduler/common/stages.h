#pragma once

#include "scheduler/kernel/loop_nest.h"

/// The skeletons of the stages other than Map. Each takes a group whose `stage` is set and whose
/// values are that stage's operands, with their producers fused in, and gives its kernels in order.
/// A kernel's `when` may be null for always.
namespace detfuse::scheduler {

/// For a Scatter without loops that `group_scatters` has left.
std::vector<Kernel> scatter_kernels(const Group& group, Setting& setting);
/// For Scatters with loops. A block owns a tile of the result, and adds up in local memory, in a
/// fixed order, what the items whose footprints touch it write there.
std::vector<Kernel> owned_tile_kernels(const Group& group, Setting& setting);
std::vector<Kernel> sort_kernels(const Group& group, Setting& setting);
std::vector<Kernel> scan_kernels(const Group& group, Setting& setting);
std::vector<Kernel> suppress_kernels(const Group& group, Setting& setting);

/// How many items a CPU block takes.
inline constexpr int64_t kBlockItems = 4096;

/// A kernel that runs `body` once for each value of `axes`, with no lanes: on CUDA, in a thread of
/// its own. If `in_order`, the CPU takes them one after another.
Kernel item_kernel(const Group& group, llvm::ArrayRef<ir::Expr> axes, Statements body,
                   const Target& target, bool in_order = false);

/// A kernel that sets every element of `tensor` to `value`.
Kernel fill_kernel(const Group& group, const ir::Tensor* tensor, ir::Expr value,
                   const Setting& setting);

}  // namespace detfuse::scheduler
