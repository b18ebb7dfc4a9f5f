#pragma once

#include "csrc/detail/detection/selection.h"

/// How the LiDAR ops put points in the cells of a grid, and bring those of one cell together.
namespace detfuse::detail {

/// The x, y and z of a point, or of anything else that has one for each.
using Triple = std::array<Expr, 3>;

/// A box that is cut into equal cells. Its fields are uniform.
struct Grid {
  /// Cells are counted in the type in which coordinates of type `points` are computed.
  Grid(Builder& b, const std::vector<Value>& voxel_size,
       const std::vector<Value>& point_cloud_range, DType points);

  /// As they were given, in float64.
  Triple size, low;
  /// The int64 number of cells, in 1..2^31 - 1.
  Triple cells;
};

/// A tensor of numbers of shape [P, F], F >= 3.
void require_points(Builder& b, const Source& points);
/// The x, y and z of a row of `points`, in float32 or float64.
Triple position_of(const Source& points, Expr point);

/// A tensor of integers [rows, 3] or [rows, 4]. The number of columns is fixed in the graph.
Source coordinates(Builder& b, const Value& coors, Expr rows, std::string_view rows_of);
/// A row of such a tensor.
Exprs row_of(const Source& coors, Expr row);
Expr is_dropped(const Source& coors, Expr row);

/// The cells that a `coors` tensor names, as keys that sort as its rows do. The op that makes the
/// tensor may leave better keys in the trace's memo than `of_rows` can.
struct Cells {
  /// One key that tells whether the point is dropped, and one for each column.
  static Cells of_rows(Builder& b, const Source& coors);

  Expr points() const { return keys[0].shape[0]; }
  /// If there is a `shape`: the row of `coors` for the cell with that key.
  Exprs row_of_number(Expr number) const;

  /// Each is [P]. All dropped points have the same keys.
  llvm::SmallVector<Source, 1> keys;
  /// The first key of a dropped point. It is above all others.
  Expr nowhere;
  /// There are no more occupied cells than this.
  Expr most;
  /// If there is one key: the shape of the grid, whose cells it numbers in row-major order.
  Exprs shape;
};

/// Points in the order of their cells, and within a cell in their own. The dropped ones are last.
/// A place is a position in this order.
class Runs {
 public:
  /// Calls for which the uniform `used` does not hold sort nothing, and get no true answers.
  Runs(Builder& b, Cells cells, Expr used = {});

  /// Has the keys gathered once, in a pass of their own. That pays if all are read several times.
  void keep_keys_in_order(Builder& b);

  /// -1 if there is no such place.
  Expr point_at(Expr place) const;
  Expr key_at(Expr place, size_t key = 0) const;
  /// For two places that exist.
  Expr same_cell(Expr place, Expr other) const;
  Expr is_dropped(Expr place) const;
  /// Whether the first point of a cell is there, or the first that is dropped.
  Expr starts_at(Expr place) const;
  /// The row of `coors` of the point there, which is not dropped.
  Exprs row_at(Expr place) const;

 private:
  Cells cells_;
  /// Whether its keys are by place, rather than by point.
  bool by_place_ = false;
  Expr used_;
  Source order_;
};

/// For each of `count` positions, how many up to and including it pass `test`, as int32.
Source running_count(Builder& b, Expr count, llvm::function_ref<Expr(Expr)> test);
/// How many elements of `rising` [N] are at most `value`.
Expr count_up_to(const Source& rising, Expr value);

}  // namespace detfuse::detail
