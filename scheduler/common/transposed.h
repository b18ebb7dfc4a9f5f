#pragma once

#include "scheduler/common/backend.h"
#include "scheduler/kernel/loop_nest.h"

/// The transposed schedule, for groups whose loads are contiguous along an outer axis. Lanes run
/// along that axis. Each block computes a tile of results in that order, and transposes the tile on
/// the way out, so both its loads and its stores are contiguous.
///
///     before:  out[c, x] = f(in[x, c])
///     after:   tile[x, c] = f(in[x, c]), lanes along c;  out[c, x] = tile[x, c], lanes along x
///
/// What does not depend on the lane axis, such as the coordinates and weights of a gather, is then
/// computed once for all lanes.
namespace detfuse::scheduler {

/// A kernel's lanes pay on an outer axis that is at least this long.
inline constexpr int64_t kMinTransposedLanes = 8;

/// The outer axis of `group` along which more of its loads are contiguous than along the
/// innermost, or null.
ir::Expr contiguous_outer_axis(const Group& group, const Layouts& layouts);

/// Takes the calls in which that axis is long enough. `build` makes the back end's kernels.
Outcome transpose_loads(
    const Request& request,
    llvm::function_ref<std::vector<Kernel>(ir::Expr lane_axis, ir::Expr taken)> build);

/// What the back ends' transposed kernels have in common.
class Transposer {
 protected:
  /// `shares_loops` asks for this many lanes.
  static constexpr int64_t kMinSharingLanes = 128;

  Transposer(const Group& group, ir::Expr lane_axis, Setting& setting);

  /// Halves `capacity_` until tiles that are `span` lanes wide take at most `bytes`.
  void fit_tiles(int64_t span, int64_t bytes);
  /// Starts `kernel_`, with a block for each tile of `span` lanes by `capacity_` positions. Gives
  /// the block's piece of the lane axis, and its piece of the inner axes. With `batch`, a block
  /// has the tiles of one piece of the last outer axis, which the caller must loop over.
  std::pair<Pieces, Pieces> start_kernel(int64_t span, int threads, const Pieces* batch = nullptr);
  /// The axes outside the inner ones, but for the lane axis.
  ir::Exprs outer_axes() const;
  /// Adds a tile for each output, and gives the stores that put the values at `offset` in them.
  Statements fill_tiles(int64_t size, ir::Expr offset);

  /// Whether one tile is sure to span the inner axes.
  bool whole() const { return depth_->range.max <= capacity_; }
  /// Whether some load is not contiguous along the lanes, so that more lanes only make more code.
  bool gathers() const;
  /// Whether loops spend more on what all lanes share than on one lane, with enough lanes to gain.
  bool shares_loops() const;
  ir::Expr lane_stride(const Store& store) const;
  /// Where an output has the element at lane `c` and position `t` among the inner axes.
  ir::Expr output_offset(const Store& store, ir::Expr c, ir::Expr t) const;

  const Group& group_;
  Setting& setting_;
  ir::Context& context_;
  LoopNest nest_;
  ir::Expr lane_;
  /// The axes inside the lane axis that make one run of the output, and how many values they take.
  ir::Exprs inner_;
  ir::Expr depth_;
  /// The most of those values that a tile holds.
  int64_t capacity_ = 64;
  Kernel kernel_;
};

}  // namespace detfuse::scheduler
