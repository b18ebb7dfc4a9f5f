#pragma once

#include "csrc/detail/detection/cells.h"

/// Numbers the cells that hold a point, which are called voxels, and reduces each voxel's points.
///
/// A running count over "slots" gives the numbers. If the points are sorted by cell, a slot is a
/// place in that order, and it opens a voxel if a run starts there. A maximum needs no order, so on
/// a small grid a slot is a cell instead, and it opens a voxel if any point has marked it. Then
/// nothing is sorted, and a point's place is its own index. In both ways one more voxel comes last,
/// which holds the dropped points.
namespace detfuse::detail {

enum class VoxelReduction : uint8_t { Max, Sum, Mean };

class Grouping {
 public:
  /// The same object each time for one tensor. It is made to suit the `first` reduction.
  static const Grouping& of(Builder& b, const Source& coors, VoxelReduction first);

  /// [V, `channels`], from the first columns of `rows` [P, C], in their compute type.
  Source reduce(Builder& b, VoxelReduction reduction, const Source& rows, Expr channels) const;

  /// The voxels' cells, in rising order; and each point's voxel, or -1.
  Source coors;
  Source inverse;

 private:
  using Term = llvm::function_ref<Expr(Expr, Expr)>;

  Grouping(Builder& b, Expr columns, const Cells& cells, Expr by_cell);

  /// For each slot, how many voxels open at or before it.
  Source count_openings(Builder& b) const;
  /// [V, `channels`]: `term(place, channel)` combined over the places of each voxel.
  Source combine(Builder& b, ir::Combiner combiner, Expr channels, Term term) const;
  /// For each element of `wanted` [V, C], the lowest point of the voxel whose `feature` equals it.
  Source first_points(Builder& b, const Source& wanted, Term feature) const;
  /// [V]: how many points each voxel has.
  Source sizes(Builder& b) const;

  Expr point_at(Expr place) const;
  Expr voxel_at(Expr place) const;
  Expr slot_of(Expr voxel) const;

  Cells cells_;
  /// Uniform: whether slots are cells.
  Expr by_cell_;
  Runs runs_;
  Source opened_;
  Expr voxels_;
  Source slots_;
};

}  // namespace detfuse::detail
