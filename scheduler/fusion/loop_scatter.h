#pragma once

#include "scheduler/fusion/group.h"

#include <llvm/ADT/STLExtras.h>

namespace detfuse::scheduler {

/// Whether two Scatters with loops differ only in shape, and in a test that no item passes for
/// both.
bool share_items(const ir::Tensor& a, const ir::Tensor& b);

/// A group of Scatters with loops, taken apart.
struct LoopScatter {
  /// What one step of the loops adds, and where.
  struct Write {
    ir::Expr value;
    ir::Expr mask;
    ir::Exprs indices;
  };

  explicit LoopScatter(const Group& group);

  /// The group's axes, with neighbouring items merged; and those of them that are items.
  ir::Exprs axes;
  ir::Exprs items;
  /// How many consecutive items are a family: they differ only in short axes of fixed size, which
  /// have no say in the output or the plane that they write. The bins of one box are such.
  int64_t family_size = 1;
  /// Outermost first. A short innermost loop is written out instead, as several `writes`.
  ir::Exprs loops;
  llvm::SmallVector<Write, 4> writes;
  /// For each output, whether an item goes there.
  ir::Exprs goes_to;

  /// The axes of the result: those that an axis passes straight through, whatever their sizes;
  /// those that an item fixes; and those along which it moves.
  llvm::SmallVector<size_t, 2> channels, fixed, moving;

  /// `rewrite` gets all the expressions at once, so that they keep their loops in common.
  void transform(llvm::function_ref<ir::Exprs(llvm::ArrayRef<ir::Expr>)> rewrite);
};

}  // namespace detfuse::scheduler
