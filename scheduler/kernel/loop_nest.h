#pragma once

#include "ir/core/builder.h"
#include "scheduler/analysis/layout.h"
#include "scheduler/fusion/group.h"
#include "scheduler/kernel/kernel.h"
#include "scheduler/target/target.h"

/// What the mappings of groups to blocks, threads and lanes have in common.
namespace detfuse::scheduler {

/// The most that the tiles of one block may take.
inline constexpr int64_t kMaxLocalBytes = 40 << 10;

/// What scheduling knows besides the group at hand.
struct Setting {
  ir::Context& context;
  Target target;
  Layouts layouts;
  ir::Prover facts;
  std::vector<const ir::Tensor*> locals;
  /// How much more scratch a call may need than one with larger arguments.
  int64_t slack_bytes = 0;

  /// The 32-bit lanes of the CPU's widest register.
  int cpu_lanes() const { return target.vector_bytes / 4; }
  ir::Exprs flatten(llvm::ArrayRef<ir::Expr> exprs) const { return layouts.flatten(exprs, facts); }
  /// Adds a local buffer to `kernel`. Kernels get the same ones where they can, so that they share
  /// them when concatenated.
  const ir::Tensor* add_local(Kernel& kernel, DType type, int64_t size);
};

/// Stores to make for all values of `axes`, in any order.
struct Nest {
  ir::Exprs axes;
  std::vector<Store> stores;

  /// `values` stand for the group's own.
  Nest(const Group& group, llvm::ArrayRef<ir::Expr> values, const Layouts& layouts);

  /// The values of all stores, in order; and the way back.
  ir::Exprs values() const;
  void set_values(llvm::ArrayRef<ir::Expr> values);
  Statements statements() const { return {stores.begin(), stores.end()}; }

  /// Joins neighbouring axes that are only ever used as one offset. Loads must be flattened.
  /// `followed`, if given, is kept pointing at the axis that has taken its place.
  void merge_axes(ir::Expr* followed = nullptr);
  /// Writes out short axes, so that their elements share work and adjacent ones share a store.
  void unroll_axes();

 private:
  bool try_merge(size_t outer);
  void unroll(size_t position);
};

/// An axis cut into pieces.
struct Pieces {
  /// `width` is uniform and positive.
  Pieces(ir::Expr axis, ir::Expr width);
  /// A Var over the pieces, and the range of the axis in that piece.
  ir::Expr piece;
  ir::Expr begin;
  ir::Expr end;
};

/// Where a Scatter's item goes: whether it is stored at all, and if so its row-major position.
struct Destination {
  ir::Expr lands;
  ir::Expr position;
};
Destination destination_of(ir::Expr mask, llvm::ArrayRef<ir::Expr> indices,
                           llvm::ArrayRef<ir::Expr> shape);

/// How many values `axes` take together.
ir::Expr count_of(ir::Context& context, llvm::ArrayRef<ir::Expr> axes);

/// Statements that bind `axes` to their values at row-major `position`.
Statements bind_axes(llvm::ArrayRef<ir::Expr> axes, ir::Expr position);

/// A kernel for `group` with no statements yet.
Kernel new_kernel(const Group& group, ir::Expr blocks, int threads);

/// A kernel with a block for each value of `grid`, and the statements that bind those.
Kernel new_kernel(const Group& group, llvm::ArrayRef<ir::Expr> grid, int threads);

/// A Loop over [begin, end) that one thread runs, `lanes` at a time.
Loop serial_loop(ir::Expr var, ir::Expr begin, ir::Expr end, int lanes, Statements body);

/// A CPU Loop that takes several registers of `lanes` at a time, so that their chains of
/// instructions overlap, and its ragged end `tail` registers at a time.
Loop wide_loop(ir::Expr var, ir::Expr begin, ir::Expr end, int lanes, int registers,
               Statements body, int tail = 1);

/// A Loop over [begin, end) that is dealt, `lanes` at a time, to the threads that the Var `rank`
/// tells apart.
Loop shared_loop(ir::Expr var, ir::Expr begin, ir::Expr end, int lanes, ir::Expr rank,
                 Statements body);

}  // namespace detfuse::scheduler
