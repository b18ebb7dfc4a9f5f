#pragma once

#include "scheduler/common/tile_sums.h"

namespace detfuse::scheduler::cuda {

/// A block has kWarps warps. Each adds to its own share of the tile's positions, with its threads
/// along the channel, so no two threads ever add to one sum.
class WarpTileSums final : public TileSums {
 public:
  WarpTileSums(const OwnedTiles& tiles, int64_t span, Setting& setting);

 private:
  static constexpr int kWarps = 4;

  /// How many values of the channel a thread takes, of a block's `span`.
  static int thread_lanes(int64_t span);
  /// The positions that a warp owns: the first, and how many at most.
  ir::Expr first_position() const { return warp_ * share(); }
  int64_t share() const { return (positions_ + kWarps - 1) / kWarps; }

  Loop own_lanes(Statements body) const override;
  Loop own_positions(ir::Expr at, Statements body) const override;
  Statements copy(const Store& store, llvm::ArrayRef<ir::Expr> axes,
                  llvm::ArrayRef<ir::Expr> ends) override;
  Statements copy_transposed(const Store& store, ir::Expr x, ir::Expr end) override;

  // The rest is in tile_items.cpp. Arithmetic that does not depend on the channel is done once, and
  // all the block's threads share it out.

  /// Makes a statement that runs some others in each thread that has work, with its Vars bound.
  using Scope = llvm::function_ref<Statement(const Statements&)>;
  Statement add_items() override;
  Statements balanced_steps(size_t depth, const ir::Exprs& bound, Scope scope);
  Statements shared_additions(const ir::Exprs& bound, Scope scope);

  /// The thread's warp, and its place in that.
  ir::Expr warp_;
  ir::Expr rank_;
};

}  // namespace detfuse::scheduler::cuda
