#pragma once

#include "csrc/core/builder.h"

/// Stream compaction, for `nonzero` and indexing by a mask. For the mask [0, 1, 0, 1] the count is
/// 2, and the places are 1 and 3.
namespace detfuse::detail {

/// The elements of a tensor that are not zero, numbered in row-major order.
class Compaction {
 public:
  /// The same object each time for one tensor, so that its users share their work and their size.
  static const Compaction& of(Builder& b, const Source& mask);

  /// How many there are: a size that comes from data.
  Expr count() const { return places_.shape[0]; }
  /// How many there are up to and with the element at `position`.
  Expr count_through(Indices position) const;
  /// The row-major place of the one with this number. Past the last, it is the tensor's volume.
  Expr place(Expr number) const;
  /// Its indices. Range analysis cannot tell that they are in range, so read them under a mask.
  Exprs position(Expr number) const { return ir::unravel(place(number), shape_); }

 private:
  Compaction(Builder& b, const Source& mask);

  Exprs shape_;
  Source totals_;
  Source places_;
};

}  // namespace detfuse::detail
