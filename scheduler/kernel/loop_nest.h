#pragma once

#include "scheduler/analysis/layout.h"
#include "scheduler/kernel/kernel.h"

namespace detfuse::scheduler {

/// A group as loops over `axes` around its stores, which may be made in any order. Schedules tidy
/// it up before they give its axes to blocks, threads and lanes.
///
///     before:            for y < h, x < w, c < 2:  out[(y * w + x) * 2 + c] = f(c)
///     merged, unrolled:  for i < h * w:            out[i * 2] = f(0), f(1)
struct LoopNest {
  ir::Exprs axes;
  std::vector<Store> stores;

  /// `values` stand for the group's own.
  LoopNest(const Group& group, llvm::ArrayRef<ir::Expr> values, const Layouts& layouts);

  /// The values of all stores, in order; and the way back.
  ir::Exprs values() const;
  void set_values(llvm::ArrayRef<ir::Expr> values);
  Statements statements() const { return {stores.begin(), stores.end()}; }

  /// Joins neighbouring axes that are only ever used as one offset. Loads must be flattened.
  /// `followed`, if given, is kept pointing at the axis that has taken its place.
  void merge_axes(ir::Expr* followed = nullptr);
  /// Unrolls short axes, so that their elements share work and loops, and adjacent ones share a
  /// store.
  void unroll_axes();
  /// Unrolls one axis of constant length, unless that would make too much code.
  void unroll_if_small(size_t position);

 private:
  bool try_merge(size_t outer);
  void unroll(size_t position);
};

}  // namespace detfuse::scheduler
