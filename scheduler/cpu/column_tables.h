#pragma once

#include <optional>

#include "scheduler/common/backend.h"
#include "scheduler/kernel/loop_nest.h"

namespace detfuse::scheduler::cpu {

/// Keeps in local memory what depends on the column but not on the row, such as the coordinates and
/// weights of a resize. The rows of a block then share it, and their chains of instructions are
/// shorter.
///
///     before:  for y, x:  out[y, x] = g(f(x), y)
///     after:   for x:  table[x] = f(x);  for y, x:  out[y, x] = g(table[x], y)
class ColumnTables {
 public:
  /// The most columns that a block may have, and the fewest rows that it should.
  static constexpr int64_t kMaxWidth = 2048;
  static constexpr int64_t kLeastRows = 16;

  /// For the last two axes of `nest`, if tables spare a fair part of its work.
  static std::optional<ColumnTables> of(const LoopNest& nest, Setting& setting);

  /// The nest that reads the tables, in a block whose first column is `begin`.
  LoopNest reader(ir::Expr begin) const;
  /// To run before a row's columns [lo, hi). It fills them in unless the last row had the same.
  Statement update(ir::Expr begin, ir::Expr lo, ir::Expr hi) const;
  /// Gives `kernel` the tables, and has each of its blocks start with none filled.
  void add_to(Kernel& kernel) const;

 private:
  ColumnTables(const LoopNest& nest, ir::Exprs values, Setting& setting);

  LoopNest nest_;
  ir::Expr x_;
  int lanes_;
  ir::Exprs values_;
  /// A table for each of `values_`, and then the two ends of the range that they hold.
  std::vector<const ir::Tensor*> locals_;
};

}  // namespace detfuse::scheduler::cpu
