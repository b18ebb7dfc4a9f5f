#pragma once

#include "scheduler/analysis/separation.h"
#include "scheduler/common/backend.h"

/// Suppression over a run of candidates that are first sorted into the cells of a grid, by their
/// keys and extents (analysis/separation.h). A kept candidate is then tested only against the cells
/// that it can reach, so scattered or labelled candidates take about linear time.
///
///     before:  for each kept i:  for each j of the run:  drop j if conflict(i, j)
///     after:   copy what the test needs of each j to its cell, by a counting sort
///              for each kept i:  for each row that it reaches:  for each j in the columns that it
///                reaches:  drop j if conflict(i, j)
///
/// A cell is that of an extent's low ends, and its size follows a sample of the run, less its
/// outliers. The few candidates that are too long for that share a row, which every kept one
/// visits. Those whose first extent starts at infinity, as padding's does, share a column that no
/// finite extent reaches. Each key has its own rows, from one that its hash picks. The grid decides
/// the time, and never the result.
namespace detfuse::scheduler::cpu {

class CandidateGrid {
 public:
  /// The stage as a kernel sees it. `conflict` and `eligible` have their Loads flattened.
  struct Stage {
    Separation separation;
    ir::Expr i, j, conflict, eligible;
    /// The segment's number, and how many there are.
    ir::Expr segment, segments;
  };

  /// For the candidates in [begin, end), of which there are at least kLeastCandidates.
  CandidateGrid(Stage stage, ir::Expr begin, ir::Expr end, Setting& setting);
  static constexpr int kLeastCandidates = 512;

  /// Sorts the candidates into their cells. The other members may be used after it.
  Statements build() const;
  /// Whether a candidate of the run is eligible, and has not been dropped.
  ir::Expr is_alive(ir::Expr candidate) const;
  /// Drops the candidates that conflict with `i`. It may drop earlier ones too.
  Statements drop_conflicts() const;

 private:
  /// One extent's axis, cut into slabs. All of its integers are int32.
  struct Axis {
    /// How many slabs there are, and how many more than its first a candidate may touch.
    ir::Expr slabs, reach;
    /// The slabs of the ends of `j`.
    ir::Expr low, high;
  };
  /// Each extent's figures; then the sum of distances from the centre, and the number of
  /// candidates.
  ir::Exprs take_sample() const;
  Axis cut(size_t extent, llvm::ArrayRef<ir::Expr> sample, ir::Expr most_slabs,
           int slabs_in_reach) const;
  /// The first cell of the row that the key of `j` has for a slab.
  ir::Expr row_start(ir::Expr slab) const;

  const ir::Tensor* new_table(DType type) const;
  ir::Expr slot(ir::Expr index) const { return stage_.segment * room_ + index; }
  /// An element of `starts_` or `places_`.
  ir::Expr index_at(const ir::Tensor* table, ir::Expr index) const;
  /// Makes `test_` read what it needs of `j` from tables, and `copies_` write those.
  void move_fields_to_tables();

  Stage stage_;
  Setting& setting_;
  ir::Context& context_;
  ir::Expr begin_, end_;
  int lanes_;
  /// The length of a segment's part of each table, and a Var over that.
  ir::Expr room_, place_;
  Axis down_, across_;
  ir::Expr rows_;
  /// Where each cell starts. The candidates that are not eligible follow the last.
  const ir::Tensor* starts_;
  /// For each candidate of the run, its cell, and in the end its place.
  const ir::Tensor* places_;
  const ir::Tensor* alive_;
  /// Whether `i` conflicts with the candidate at `place_`.
  ir::Expr test_;
  Statements copies_;
};

}  // namespace detfuse::scheduler::cpu
