#pragma once

#include "scheduler/common/suppress.h"

/// How the blocks of warps.h tell each other what they have decided, and turn that into a list.
///
///     before:  verdicts:  kept dropped dropped kept | dropped kept ...
///     after:   totals:    2                         | 1 ...            list:  0 3 5 ...
///
/// A word says all that its reader needs, so nothing is fenced. Once the list is full, all later
/// candidates are dropped, which lets their warps stop.
namespace detfuse::scheduler::cuda {

class Verdicts : protected Suppressor {
 protected:
  Verdicts(const Group& group, Setting& setting);

  /// A candidate's verdict is 0 until it is one of these.
  static constexpr int64_t kDropped = 1;
  static constexpr int64_t kKept = 2;
  /// The warps of a block, which has a thread for each candidate of a tile.
  static constexpr int kTeam = kTileCandidates / kWarp;

  /// The kernel that must run first.
  Kernel clear() const;
  /// Binds `grid` in ticket order.
  Statements start(llvm::ArrayRef<ir::Expr> grid);
  Atomic publish(ir::Expr candidate, ir::Expr kept) const;
  /// Binds `verdict` to the candidate's, without waiting for it.
  Await peek(ir::Expr verdict, ir::Expr candidate) const;
  /// Waits for the verdicts of the tile and the totals of the earlier ones, and lists what the tile
  /// keeps. All threads of a block must run it, after any other block of the tile has started.
  Statements list_tile();

  ir::Expr word(int32_t value) const { return context_.integer(value, DType::Int32); }
  ir::Expr warp() const { return kernel_.thread / kWarp; }
  ir::Expr rank() const { return kernel_.thread % kWarp; }

 private:
  ir::Expr verdict_slot(ir::Expr candidate) const { return segment_ * j_[1] + candidate; }
  ir::Expr total_slot(ir::Expr tile) const;

  ir::Expr ticket_slot_;
  /// Each candidate's verdict; for each tile, 1 more than it keeps; and the count of tickets.
  const ir::Tensor* progress_;
};

}  // namespace detfuse::scheduler::cuda
