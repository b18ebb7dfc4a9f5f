#pragma once

#include "ir/autodiff/derivative.h"

namespace detfuse::ir {

/// The gradients of some reads, and where they go: for each value of `axes` and each step of
/// `loops`, the element at `indices` gets `adjoint`.
struct Writes {
  Exprs axes;
  Exprs loops;
  Adjoint adjoint;
  Exprs indices;

  void replace(llvm::ArrayRef<Expr> vars, llvm::ArrayRef<Expr> values);
  /// Whether `var` is one of the indices, and has no other say in where anything goes.
  bool passes(Expr var) const;
  /// Whether it has any say.
  bool steers(Expr var) const;
};

/// Writes of the same loops as one. If there are several, one more loop picks among them.
Writes joined(llvm::ArrayRef<Writes> alike);

/// Whether two writes to a tensor of `shape` are taps of one sample. They then differ along one
/// axis, where they lie close to a position that comes from a real coordinate.
bool are_taps(const Writes& a, const Writes& b, llvm::ArrayRef<Expr> shape);

/// The value of `w` as the product of what differs between channels and what differs between steps,
/// if it is one. The chain rule leaves the two mixed, and apart each is worked out far less often.
///
///     before:  dy[k, c] / count[k] * up(k, i) * across(k, j)
///     after:   dy[k, c] * (1 / count[k] * up(k, i) * across(k, j))
Expr channel_times_weight(const Writes& w);

}  // namespace detfuse::ir
