#pragma once

#include <llvm/ADT/DenseMap.h>

#include "ir/core/context.h"

/// How large index arithmetic can get, as a function of sizes. For i in [0, H) and j in [0, W):
///
///     i * W + j   is at most   H * W + W
///
/// The host evaluates these bounds at each call. They decide whether 32-bit indices are enough, and
/// refuse a call in which 64 bits are not. An index that is loaded from a tensor has no such bound
/// until it is clamped.
namespace detfuse::ir {

/// Sets `bounded_below` and `bounded_above` from the node's kind and operands.
void infer_boundedness(Node& node);

class Magnitudes {
 public:
  /// A uniform float64 that is at least |e|, for a `bounded()` e.
  Expr of(Expr e);

 private:
  /// At least max(e, 0) if `above`, else at least max(-e, 0).
  Expr side(Expr e, bool above);
  Expr compute_side(Expr e, bool above);
  Expr side_by_sizes(Expr e, bool above);

  llvm::DenseMap<Expr, Expr> known_[2];
};

}  // namespace detfuse::ir
