#pragma once

#include "csrc/core/builder.h"

/// The integers and slices of a subscript, which depend on sizes only. On an axis of 10 elements,
/// `-4::2` resolves to start 6, step 2 and count 2.
namespace detfuse::detail {

/// Element i of a slice is element start + i * step of its axis.
struct ResolvedSlice {
  Expr start;
  Expr step;
  Expr count;

  Expr operator()(Expr i) const { return start + i * step; }
  /// A mask that always holds, in place of the proof that a step which is not constant defeats.
  Expr mask(Expr i, Expr size) const {
    return step.is(ir::Op::Const) ? i->context->boolean(true) : in_range((*this)(i), size);
  }
};

/// Python's rules, for an axis of `size` elements. No bound is guarded.
ResolvedSlice resolve_slice(Builder& b, const Slice& range, Expr size);

/// `index`, counted from the end if it is in [-size, 0).
inline Expr wrapped(Expr index, Expr size) {
  return select(ge(index, -size) & lt(index, 0), index + size, index);
}

/// A uniform index into an axis of `x`, counted from the front. It is required to be in range. If
/// it is known not to be, this throws BoundsError. So does a call, if that depends on data.
Expr resolve_integer(Builder& b, const Value& index, const Source& x, size_t axis);

}  // namespace detfuse::detail
