#pragma once

#include "csrc/detail/detection/cells.h"

/// Numbers the cells that hold a point, which are called voxels, and reduces each voxel's points.
///
/// A running count over "slots" gives the numbers. If the points are sorted by cell, a slot is a
/// place in that order, and it opens a voxel if a run starts there. A maximum needs no order, so on
/// a small grid a slot is a cell instead, and it opens a voxel if any point has marked it. Then
/// nothing is sorted. In both ways one more voxel comes last,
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
  using Feature = llvm::function_ref<Expr(Expr point, Expr channel)>;
  using Term = llvm::function_ref<Expr(Expr point, Expr voxel, Expr channel)>;

  Grouping(Builder& b, Expr columns, const Cells& cells, Expr by_cell);

  /// For each slot, how many voxels open at or before it.
  Source count_openings(Builder& b) const;
  void number_points(Builder& b);
  /// [V, `channels`]: `term` combined over the points of each voxel.
  Source combine(Builder& b, ir::Combiner combiner, Expr channels, Term term) const;
  /// For each element of `wanted` [V, C], the lowest point of the voxel whose `feature` equals it.
  Source first_points(Builder& b, const Source& wanted, Feature feature) const;
  /// [V]: how many points each voxel has.
  Source sizes(Builder& b) const;

  /// Whether every call sorts the points.
  bool is_sorted() const { return by_cell_.equals(0); }
  /// With the voxel of the dropped points.
  Expr all_opened() const;
  Expr voxel_of(Expr point) const;
  Expr slot_of(Expr voxel) const;

  Cells cells_;
  /// Uniform: whether slots are cells.
  Expr by_cell_;
  Runs runs_;
  Source opened_;
  Expr voxels_;
  /// For each voxel, the slot that opens it.
  Source slots_;
  /// For each point, its voxel or -1, as each way finds it.
  Source by_sort_, by_marks_;
};

}  // namespace detfuse::detail
