#pragma once

#include "ir/core/builder.h"
#include "scheduler/kernel/kernel.h"

/// The small parts from which every schedule builds its kernels.
namespace detfuse::scheduler {

/// An axis cut into pieces.
struct Pieces {
  /// `width` is uniform and positive.
  Pieces(ir::Expr axis, ir::Expr width);
  /// A Var over the pieces, and the range of the axis in that piece.
  ir::Expr piece;
  ir::Expr begin;
  ir::Expr end;
};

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

/// A Loop over [begin, end) that is shared out, `lanes` at a time, among the threads that the Var
/// `rank` tells apart.
Loop shared_loop(ir::Expr var, ir::Expr begin, ir::Expr end, int lanes, ir::Expr rank,
                 Statements body);

/// A Loop over [begin, end) that is shared out among all the threads of a block of `kernel`.
Loop block_loop(const Kernel& kernel, ir::Expr var, ir::Expr begin, ir::Expr end, int lanes,
                Statements body);

}  // namespace detfuse::scheduler
