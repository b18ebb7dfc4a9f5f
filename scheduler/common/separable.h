#pragma once

#include "scheduler/analysis/separable_sum.h"
#include "scheduler/common/backend.h"

/// The separable schedule, for sums that sample a region on a grid (analysis/separable_sum.h). A
/// block takes a tile of one region's bins, and a span of the channels. For each row and each
/// column of bins it first lists the cells that the samples read, and adds up the weights of each
/// cell.
///
///     before:  out[c, p, q] = sum(i, j:  four taps of x[c], each with its coordinates and weights)
///     after:   rows[p], columns[q] = lists of (cell, weight);
///              out[c, p, q] = sum(a in rows[p], b in columns[q]:
///                                 a.weight * b.weight * x[c, a.cell, b.cell])
///
/// So a bin reads each of its cells once, and its loops hold no coordinates. A cell that no sample
/// reads is in no list. The lists have a fixed size: bins with more samples than are sure to fit
/// take several passes, whose sums add up in the block's tile.
namespace detfuse::scheduler {

/// The group's separable sum, if it has one whose channels may fill lanes.
std::optional<SeparableSum> separable_sum_of(const Group& group);

/// The group's axes but for the sum's channel and bins. They pick a region.
ir::Exprs region_axes(const Group& group, const SeparableSum& sum);

/// Takes every call of such a group. `build` makes the back end's kernels.
Outcome separate_samples(const Request& request,
                         llvm::function_ref<std::vector<Kernel>(const SeparableSum&)> build);

/// The lists along one axis, for the bins of a block's tile.
struct CellLists {
  /// A tile has at most `room` bins along the axis.
  CellLists(const SampledAxis& axis, const SeparableSum& sum, int64_t room);

  /// Adds the tables to `kernel`. No pass but the first is made unless `needed`.
  void place(Kernel& kernel, ir::Expr needed, Setting& setting);
  /// Makes the lists for the current pass, of the bins from the tile's number `first` on.
  Loop make(ir::Expr first, const Setting& setting) const;

  /// Of the current bin's list: its length, and where the tables have its entry number `entry`.
  ir::Expr length() const;
  ir::Expr slot(ir::Expr entry) const { return entry * most + own(); }
  /// The cell at `entry` of that list, which is read only if it `exists`.
  ir::Expr cell(ir::Expr entry, ir::Expr exists) const;
  /// The current bin's number in the tile.
  ir::Expr own() const { return bin - piece.begin; }
  bool has_one_pass() const { return pass[1].equals(1); }
  ir::Expr is_last_pass() const { return ge(pass, passes - 1); }

  const SampledAxis& axis;
  /// The source's size along the axis.
  ir::Expr size;
  ir::Expr bin;
  /// The bins of a whole tile, and those of the block's.
  int64_t most;
  Pieces piece;
  /// `SeparableSum::unread`, if these are the rows.
  ir::Expr unread;

  const ir::Tensor* lengths = nullptr;
  const ir::Tensor* cells = nullptr;
  const ir::Tensor* weights = nullptr;
  /// Each bin's sum of `unread`; null if there is none.
  const ir::Tensor* starts = nullptr;

  /// A Var over the passes. `passes` says how many there are, once `counting` has run, and
  /// `sampled` whether any bin has samples.
  ir::Expr pass, passes, sampled;
  Statements counting;

 private:
  /// How many samples a pass takes.
  int64_t step() const;
  Statement append(const Tap& tap) const;
};

/// What the back ends' separable kernels have in common.
class SeparableKernel {
 protected:
  /// A tile has at most `positions` bins.
  SeparableKernel(const Group& group, const SeparableSum& sum, int64_t positions, Setting& setting);

  /// Whether the source is contiguous along the channels.
  bool has_adjacent_channels() const;
  /// Whether a tile's bins are one run of each output, for each channel.
  bool stores_runs() const;
  /// How many bins a whole tile has, and how many the block's has.
  int64_t depth() const { return rows_.most * columns_.most; }
  ir::Expr positions() const;

  /// Starts `kernel_`, and gives the block's piece of the channels. Blocks that follow each other
  /// have the same piece if `by_channels`, and else the same region.
  Pieces start_kernel(int64_t span, int threads, bool by_channels);
  /// Statements that bind the bins' axes to those at `position` of the tile.
  Statements bind_bins(ir::Expr position) const;

  ir::Expr is_first_pass() const;
  /// The sum so far for the current bin and channel, given that element `slot` of `tile` has that
  /// of the passes before. It reads `batch` rows of cells at a time, which decides the sum's order.
  ir::Expr running_sum(const ir::Tensor* tile, ir::Expr slot, int batch) const;

  /// The group's values, where its separable sum is `total`.
  ir::Exprs results(ir::Expr total) const;
  /// Where output number `i` has the current element; and, if it `stores_runs`, the element of
  /// `channel` at `position` of the tile.
  ir::Expr output_offset(size_t i) const;
  ir::Expr output_offset(size_t i, ir::Expr channel, ir::Expr position) const;

  const Group& group_;
  const SeparableSum& sum_;
  Setting& setting_;
  ir::Context& context_;
  CellLists columns_, rows_;
  Kernel kernel_;

 private:
  /// A Load of the current channel's element at a cell.
  ir::Expr load_at(ir::Expr row, ir::Expr column, ir::Expr mask) const;
  /// Whether the current bin's plane exists, and has cells.
  ir::Expr readable() const;
};

}  // namespace detfuse::scheduler
