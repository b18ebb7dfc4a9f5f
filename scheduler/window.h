#pragma once

#include <optional>

#include "ir/tensor.h"

namespace detfuse::scheduler {

/// The part of a tensor that a Load reads while one axis of its consumer runs over a range: a run
/// along one of the tensor's axes, with its other indices fixed.
struct Window {
  /// The tensor's axis along which the run lies.
  size_t axis = 0;
  /// Each is monotone in the consumer's axis. So, where `valid` holds, the index lies between the
  /// least and the greatest of these at the two ends of the range.
  ir::Exprs edges;
  /// Does not depend on the consumer's axis.
  ir::Expr valid;
};

/// The window of `indices` as `along` moves, if they have one. `axes` are all the consumer's.
std::optional<Window> window_of(llvm::ArrayRef<ir::Expr> indices, ir::Expr along,
                                llvm::ArrayRef<ir::Expr> axes);

}  // namespace detfuse::scheduler
