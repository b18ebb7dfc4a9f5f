#pragma once

#include "ir/passes/relink.h"

/// Turns a Scatter into a Sort of its items by destination, and Maps that reduce each destination's
/// run of items in order. The result then has the same bits however many threads compute it.
///
///     before:  for i: out[cell[i], c] += x[i, c]
///     after:   order = argsort(cell);  out[k, c] = sum(p in the run of k, x[order[p], c])
///
/// An axis such as `c`, which passes straight through to the result, is called a channel and is not
/// sorted. Each back end chooses which Scatters to replace: see `Backend::rewrite_scatters`.
namespace detfuse::scheduler {

/// Whether `stage` is a Scatter without loops whose items may collide.
bool has_colliding_points(const ir::Tensor& stage);
/// Whether an item's channels had best be taken together: they make a row of the result, or much of
/// its work is the same for all of them.
bool channels_share_work(const ir::Tensor& scatter);

/// Items in the order of their cells.
struct CellRuns {
  /// Which item is at each place; null if they were in order already.
  const ir::Tensor* order = nullptr;
  const ir::Tensor* cells = nullptr;
  /// For each cell, the place of its first item. If there are no `ends`, there is one more, and
  /// each run ends where the next starts.
  const ir::Tensor* starts = nullptr;
  /// One past the place of its last item. Of an empty cell, that is not above its start.
  const ir::Tensor* ends = nullptr;
  ir::Expr cell_count;
  /// The cell of the items that go nowhere, in the type of `cells`. It is above all others.
  ir::Expr nowhere;
};

/// Scatters with the same destinations share their Sort, if one of these replaces them all.
class ScatterSorter {
 public:
  /// Adds the stages for `starts`, and perhaps `ends`, once the other members are set.
  using FindRuns = void (*)(CellRuns& runs, const std::string& name);

  /// Long runs are cut into pieces, which are reduced beforehand.
  struct PieceSizes {
    /// If not 0, the items are first cut into pieces of this many.
    int64_t first_width = 0;
    /// The items, or else those pieces, are cut into pieces of at least this many.
    int64_t least_width = 0;
  };

  ScatterSorter(FindRuns find_runs, PieceSizes pieces) : find_runs_(find_runs), pieces_(pieces) {}

  /// The Map to use in place of `scatter`.
  const ir::Tensor* replace(const ir::Tensor& scatter);

 private:
  CellRuns runs_of(const ir::Tensor& scatter, ir::Expr cells, ir::Expr count);

  FindRuns find_runs_;
  PieceSizes pieces_;
  /// One Var for each number of items, so that equal destinations are one expression.
  llvm::DenseMap<ir::Expr, ir::Expr> items_;
  llvm::DenseMap<std::pair<ir::Expr, ir::Expr>, CellRuns> runs_;
};

}  // namespace detfuse::scheduler
