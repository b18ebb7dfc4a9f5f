#pragma once

#include "scheduler/analysis/separation.h"
#include "scheduler/common/backend.h"

/// The plain schedule of a Suppress. Candidates come a tile at a time. A tile is tested against the
/// list of those kept so far, in parallel, and is then resolved within itself. So the list is all
/// the memory that it needs, with no mask of all pairs.
///
///     before:  keep j unless some kept i < j has conflict(i, j)
///     after:   for each tile:  drop each j that conflicts with the list;
///                              settle the tile's own conflicts in order;  append what is left
///
/// Each back end also has a way that spares the pairs which a Separation rules out: see
/// cpu/suppress_grid.h and cuda/suppress/warps.h.
namespace detfuse::scheduler {

/// The expressions from which both back ends build their kernels.
class Suppressor {
 protected:
  static constexpr int kTileCandidates = 256;

  Suppressor(const Group& group, Setting& setting);

  /// A new Var for a length of the kept list.
  ir::Expr count_var() const { return context_.axis(limit_ + 1); }
  /// The offset in `out_` of a place in the segment's kept list, and the candidate that is there.
  ir::Expr entry(ir::Expr place) const { return segment_ * limit_ + place; }
  ir::Expr kept_at(ir::Expr place) const;
  /// Whether the stage's mask lets candidate `j_` be kept.
  ir::Expr eligible() const { return setting_.flatten(group_.values[1])[0]; }
  /// These read and write an element of `alive_`.
  ir::Expr alive_at(ir::Expr slot) const;
  Store set_alive_at(ir::Expr slot, ir::Expr value) const;
  /// The stage's Separation, with its Loads flattened.
  Separation flat_separation() const;

  const Group& group_;
  Setting& setting_;
  ir::Context& context_;
  const ir::Tensor* out_;
  ir::Exprs segments_;
  /// The earlier candidate of a test, and the later.
  ir::Expr i_;
  ir::Expr j_;
  ir::Expr zero_;
  /// The most that a segment keeps.
  ir::Expr limit_;
  /// The segment's number.
  ir::Expr segment_;
  Pieces tiles_;
  Kernel kernel_;
  /// For each candidate of the tile, whether it may still be kept.
  const ir::Tensor* alive_ = nullptr;
};

}  // namespace detfuse::scheduler
