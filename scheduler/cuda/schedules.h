#pragma once

#include "scheduler/common/backend.h"
#include "scheduler/kernel/loop_nest.h"

/// CUDA's schedules. Lanes are the neighbouring elements that one thread takes. schedules.cpp lists
/// them in order of priority. Where common/ has a header of a schedule's name, that says what it is
/// for; here is what CUDA does its own way.
namespace detfuse::scheduler::cuda {

const Backend& backend();

/// The widest load or store that a thread can make.
inline constexpr int kAccessBytes = 16;
/// The most that the tiles of one block may take. The rest of its shared memory is left for the
/// reductions of the kernel and of the checks that are fused with it.
inline int64_t tile_bytes(const Target& target) {
  return target.gpu.shared_bytes_per_block - (8 << 10);
}

/// A grid of this many small blocks fills the GPU so many times over that the last ones to run cost
/// little. A schedule may merge blocks as far as this, so that they share their setting up.
inline int64_t ample_blocks(const Target& target) {
  return int64_t{48} * target.gpu.multiprocessors;
}

// elementwise.cpp

/// A thread takes one run of `cuda_lanes` elements.
Kernel elementwise_kernel(const Group& group, Setting& setting);
/// How many neighbouring elements along `axis` a thread takes, so that its widest access to device
/// memory has kAccessBytes.
int cuda_lanes(const LoopNest& nest, ir::Expr axis);

// coalesced.cpp: elementwise kernels in which neighbouring threads would not touch neighbouring
// memory. A block passes what it reads or writes through shared memory, and moves that whole.

/// For a group that reads some fields of short records, or writes records of an odd size.
///
///     before:  thread i:  out[i] = x[i, 1] * x[i, 3]
///     after:   the block copies its rows of x to tile;  thread i:  out[i] = tile[i, 1] * tile[i,
///     3]
Outcome coalesced_records(const Request& request);
/// For a gather of rows that are much shorter than a warp.
///
///     before:  thread (k, run):  out[k, run] = x[at[k], run], and rows of 5 split the runs
///     after:   thread e:  tile[e] = x[at[e / 5], e % 5];  the block copies tile to out
Outcome coalesced_rows(const Request& request);

// rows.cpp

/// The usual size of a block that reduces rows. Any other is a smaller power of two.
inline constexpr int kRowThreads = 256;
/// Each result has a team of up to a block of threads: as many as a call's sizes keep busy.
Kernel rows_kernel(const Group& group, Setting& setting);
Kernel rows_kernel_for(int threads, const Group& group, const Setting& setting);
/// A team holds its row in registers, if that fits.
std::vector<Kernel> fused_rows_kernels(const Group& group, Setting& setting);

// separable.cpp

/// A thread takes a few channels of one bin at a time. The sums go out through shared memory.
Kernel separable_kernel(const Group& group, const SeparableSum& sum, Setting& setting);
Outcome separable(const Request& request);

// tiled.cpp

Outcome tiled(const Request& request);

// transposed.cpp

/// Tiles are transposed in shared memory.
Kernel transposed_kernel(const Group& group, ir::Expr lane_axis, Setting& setting);
Outcome repack(const Request& request);
Outcome transposed(const Request& request);

// scatter.cpp

/// The threads of a block in which each has one item.
inline constexpr int kItemThreads = 256;
/// Sorts the items of float sums. Integer atomics compute the rest, the extremes of floats too.
void rewrite_scatters(ir::Relinker& relink);
/// A thread takes one item, or a run of columns in a few rows. It updates their elements
/// atomically, unless items cannot collide.
Outcome scatter(const Request& request);
/// Sets every element of `tensor` to `value`.
Kernel fill_kernel(const Group& group, const ir::Tensor* tensor, ir::Expr value);

// launches/merging.cpp

/// Puts small kernels in each other's launches. `kernels` are in order, and stay in their phases.
std::vector<Kernel> merge_launches(std::vector<Kernel> kernels, Setting& setting);

// Each of these has a file of its name.

Outcome owned_tiles(const Request& request);
/// Short segments are ranked by counting (sort/ranking.h), and long ones are sorted by radix
/// (sort/radix.h).
Outcome sort(const Request& request);
/// A block scans its tile by a tree of two levels, and waits for the totals of earlier tiles.
Outcome scan(const Request& request);

// suppress/

/// For many candidates with keys (analysis/separation.h). It sorts them by a hash of their keys, so
/// that each one's warp looks only at the earlier candidates of its own group. If a group
/// turns out to be very long, all go by tiles instead.
Outcome suppress_by_groups(const Request& request);
/// Each candidate has a warp, which waits only for those that conflict with it: see warps.h.
Outcome suppress_by_warps(const Request& request);
/// A block takes one tile, and waits for the tiles before it to finish their part of the list.
Outcome suppress_by_tiles(const Request& request);

}  // namespace detfuse::scheduler::cuda
