#pragma once

#include <optional>

#include "ir/core/tensor.h"

/// Finds which elements of a producer a range of its consumer reads. The scheduler uses it to
/// compute a producer one tile at a time, and gradients use it to find the readers of an element.
///
///     the consumer: out[y, x] = image[y, x / 2], for x from 64 to 127
///     the window:   along axis 1 of image, from 64 / 2 to 127 / 2
namespace detfuse::ir {

/// The part of a tensor that a Load reads while one axis of its consumer runs over a range: a run
/// along one of the tensor's axes, with its other indices fixed.
struct Window {
  /// The tensor's axis along which the run lies.
  size_t axis = 0;
  /// Each is monotone in the consumer's axis. So, where `valid` holds, the index lies between the
  /// least and the greatest of these at the two ends of the range.
  Exprs edges;
  /// Does not depend on the consumer's axis.
  Expr valid;
};

/// The window of `indices` as `along` moves, if they have one. `axes` are all the consumer's.
std::optional<Window> window_of(llvm::ArrayRef<Expr> indices, Expr along,
                                llvm::ArrayRef<Expr> axes);
/// The same for one axis, which is read at each of several `taps`.
std::optional<Window> joint_window(llvm::ArrayRef<Expr> taps, Expr along,
                                   llvm::ArrayRef<Expr> axes);

/// How many steps of `along` can be skipped, at its start or else `from_end`, because the window's
/// index is not in [least, most] at any of them. It is found by bisection.
Expr steps_outside(const Window& window, Expr along, Expr from_end, Expr least, Expr most);

}  // namespace detfuse::ir
