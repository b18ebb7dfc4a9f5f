#pragma once

#include "scheduler/common/backend.h"
#include "scheduler/kernel/loop_nest.h"

/// The CPU's schedules. A block is a piece of work for one thread, and lanes are those of a vector
/// register. schedules.cpp lists them in order of priority. Where common/ has a header of a
/// schedule's name, that says what it is for; here is what the CPU does its own way.
namespace detfuse::scheduler::cpu {

const Backend& backend();

/// The most that the tiles of one block may take, so that they stay close to the core.
inline constexpr int64_t kTileBytes = 40 << 10;

// elementwise.cpp

/// A block takes a patch of rows, a register or a few at a time.
Kernel elementwise_kernel(const Group& group, Setting& setting);
/// A kernel whose blocks each take a patch of `nest`. `row` gives the statements for one range of
/// the innermost axis, which is at most `max_width` long.
Kernel patch_kernel(const Group& group, const LoopNest& nest, int64_t max_width,
                    llvm::function_ref<Statements(ir::Expr begin, ir::Expr end)> row,
                    int64_t least_rows = 1);

// rows.cpp

/// A block takes one result, with the same number of lanes on every CPU.
Kernel rows_kernel(const Group& group, Setting& setting);
/// It keeps in local memory a costly part that both a reduction and the row's stores need.
Kernel fused_rows_kernel(const Group& group, Setting& setting);

// separable.cpp

/// Lanes run along the channels, whether those are adjacent or not.
Kernel separable_kernel(const Group& group, const SeparableSum& sum, Setting& setting);
Outcome separable(const Request& request);

// tiled.cpp

Outcome tiled(const Request& request);

// transposed.cpp

/// Tiles are transposed in registers, a square at a time (write_out.h).
Kernel transposed_kernel(const Group& group, ir::Expr lane_axis, Setting& setting);
/// These two may also sort the items of a gather first (visit_order.h).
Outcome repack(const Request& request);
Outcome transposed(const Request& request);
/// For a gather whose repack does not pay, and whose rows are shorter than a register. They would
/// leave lanes idle, so even lanes along a strided axis are better.
///
///     before:  out[c, k] = x[c, at[k]], with k < 4 and lanes along k
///     after:   the same, with lanes along c
Outcome transposed_gather(const Request& request);

// across_rows.cpp

/// For a loop over a range of each row, where a table gives the ranges for all rows, as in the
/// gradient of a resize. Lanes along the row would each gather, and run for as long as the longest.
/// So a block transposes some rows, and each lane takes one.
///
///     before:  out[y, x] = sum(j in range[x], w(x, j) * in[y, j]), with lanes along x
///     after:   tile[j, y] = in[y, j];  the same from tile, with lanes along y
Outcome across_rows(const Request& request);

// scatter.cpp

/// Sorts the Scatters of floats whose channels share work, and has other float32 sums made in
/// float64.
void rewrite_scatters(ir::Relinker& relink);
/// Items that cannot collide share a register, which spares a branch for each.
///
///     before:  for i:  if (lands(i)) out[at[i]] = x[i]
///     after:   for i in steps of 16:  masked_scatter(out, at[i..], x[i..], lands(i..))
Outcome vector_scatter(const Request& request);
/// Other items that cannot collide are shared out among blocks. If they are rows, those fill lanes.
Outcome distinct_scatter(const Request& request);
/// Items that may collide are taken in order (item_loops.h). Blocks share out an axis that passes
/// through. Or, if items far outnumber elements, each part of them gets a table of its own.
Outcome scatter(const Request& request);

// fused_scatter.cpp

/// A block takes a box of the result. It visits the items that can land there, and then computes
/// the consumer's elements in that box. But a gather costs as much for an element that no item
/// reaches. So a consumer that has one is first computed as if there were no items, and then
/// mended.
Outcome fused_scatter(const Request& request, llvm::ArrayRef<const Group*> scatters);

// Each of these has a file of its name.

Outcome owned_tiles(const Request& request);
/// The runtime's radix sort does the sorting, in place of generated code.
Outcome sort(const Request& request);
/// For short rows, which cost less one term at a time than the steps of a tile do.
Outcome serial_scan(const Request& request);
/// One kernel finds the totals of the parts, and in a second a thread runs through each part.
Outcome scan(const Request& request);
/// A thread takes a whole segment, and tests a register of candidates at a time.
Outcome suppress(const Request& request);

}  // namespace detfuse::scheduler::cpu
