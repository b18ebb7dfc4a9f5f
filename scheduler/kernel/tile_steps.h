#pragma once

#include "scheduler/fusion/loop_scatter.h"
#include "scheduler/kernel/builder.h"

namespace detfuse::scheduler {

/// The steps of an item's loops that write within a box of the result, such as a tile.
///
///     before:  for s < n:  out[at(s)] += f(s)
///     after:   for s from the first to the last that may hit:  if (at(s) is in the box) ...
class TileSteps {
 public:
  /// Along each moving axis, the box has a power of two of indices, from a multiple of that.
  TileSteps(const LoopScatter& scatter, llvm::ArrayRef<ir::Expr> origins,
            llvm::ArrayRef<int64_t> extents);

  /// Whether a write is made, and in the box; and its row-major position there.
  ir::Expr lands(const LoopScatter::Write& write) const;
  ir::Expr position_of(const LoopScatter::Write& write) const;

  llvm::ArrayRef<ir::Expr> loops_from(size_t depth) const;
  /// False if the loops from number `depth` in are sure to miss the box.
  ir::Expr may_land(size_t depth) const;
  /// The range of loop number `depth`, without the steps at its ends that are sure to miss.
  std::pair<ir::Expr, ir::Expr> steps_of(size_t depth) const;
  /// `body` in serial loops over the steps that those two leave.
  Statements in_loops(Statements body) const;

 private:
  std::pair<ir::Expr, ir::Expr> skipped_steps(ir::Expr loop, llvm::ArrayRef<ir::Expr> inner) const;

  ir::Context& context_;
  const LoopScatter& scatter_;
  const ir::Exprs origins_;
  const llvm::SmallVector<int64_t, 3> extents_;
};

}  // namespace detfuse::scheduler
