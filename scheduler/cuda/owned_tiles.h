#pragma once

#include "scheduler/common/tile_sums.h"

namespace detfuse::scheduler::cuda {

/// A block has kWarps warps. Each adds to its own share of the tile's positions, with its threads
/// along the channel, so no two threads ever add to one sum. Arithmetic that does not depend on the
/// channel is done once, and all the block's threads share it out.
class WarpTileSums final : public TileSums {
 public:
  static constexpr int kWarps = 4;

  WarpTileSums(const OwnedTiles& tiles, int64_t span, Setting& setting);
  Kernel run();

 private:
  /// The Vars of the block's tile wait in shared memory, so that they and what is worked out from
  /// them take no registers in between the stages that use them.
  void note_tile(llvm::ArrayRef<Let> lets);
  Statements with_tile(Statements body) const;

  /// How many values of the channel a thread takes, of a block's `span`.
  static int thread_lanes(int64_t span);
  /// The positions that a warp owns: the first, and how many at most.
  ir::Expr first_position() const { return warp_ * share(); }
  int64_t share() const { return (positions_ + kWarps - 1) / kWarps; }

  Loop own_lanes(const Lanes& lanes, Statements body) const override;
  Loop own_positions(ir::Expr at, Statements body) const override;
  Statements copy(const Store& store, const Lanes& lanes, llvm::ArrayRef<ir::Expr> axes,
                  llvm::ArrayRef<ir::Expr> ends) override;
  Statements copy_transposed(const Store& store, const Lanes& lanes, ir::Expr x,
                             ir::Expr end) override;

  /// Makes a statement that runs some others in each thread that has work, with its Vars bound.
  using Scope = llvm::function_ref<Statement(const Statements&)>;

  // tile_search.cpp

  /// Finds each pair of an item and a patch of the tile that it touches. In each round, a thread
  /// gets one, as the items' axes and `patch_`. One of the next two then adds the round's pairs.
  Statements add_items() override;

  // tile_weights.cpp, for items that are `weighted`

  /// A warp owns a patch. Each thread sums its item's weights for each position of its patch. Then
  /// each warp goes through its own pairs, with the patch's sums in registers.
  ///
  ///     before:  for item i, step s, channel c:  sums[at(i, s), c] += f[i, c] * w(i, s)
  ///     after:   thread i:  for step s:  weights[i, at(i, s)] += w(i, s)
  ///              thread c:  for item i:  sums[0..16, c] += f[i, c] * weights[i, 0..16]
  ///
  /// If a tile takes one round only, then later pieces of the channel add the same weights, with no
  /// search. What this adds to `before` binds `replays_` to say so.
  Statements add_by_weights(Scope scope, Statements& before);
  /// Where the block has only one patch, its warps take turns with the pairs. This adds up their
  /// sums.
  Statement join_warps();
  /// In the tile, of position `at` of a patch.
  ir::Expr position_in(ir::Expr patch, ir::Expr at) const;

  // tile_items.cpp, for any others

  /// Each thread takes a step, and each warp then adds the steps that write to its positions.
  Statements balanced_steps(size_t depth, const ir::Exprs& bound, Scope scope);
  Statements shared_additions(const ir::Exprs& bound, Scope scope);

  /// The thread's warp, and its place in that.
  const ir::Expr warp_;
  const ir::Expr rank_;
  const ir::Expr patch_;
  /// Whether the tile is cut, so that each of its patches has a block; and if so, this block's.
  ir::Expr is_cut_;
  ir::Expr own_patch_;
  ir::Expr is_first_piece_;
  ir::Expr replays_;
  /// The stores to shared memory that come before the first barrier.
  Statements start_;
  Statements recall_tile_;
};

}  // namespace detfuse::scheduler::cuda
