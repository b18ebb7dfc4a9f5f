#pragma once

#include "csrc/core/builder.h"

/// For ops that work along one axis, such as `sort` and `cumsum`. With `dim` 0, a tensor [A, B, C]
/// is seen as [B, C, A]: B * C independent lines of length A.
namespace detfuse::detail {

/// A tensor as lines along one axis, which comes last as a Sort or a Scan needs it. A 0-d tensor is
/// a line of one.
class Lines {
 public:
  Lines(Builder& b, const Value& x, int64_t dim)
      : x_(b.tensor(x)), axis_(b.axis(dim, x_.rank())), one_(b.integer(1)) {}

  const Source& input() const { return x_; }
  Exprs shape() const { return x_.rank() == 0 ? Exprs{one_} : in_lines(x_.shape); }
  /// The input's shape, if its lines were of another length.
  Exprs resized(Expr length) const {
    return x_.rank() == 0 ? Exprs() : with(x_.shape, axis_, length);
  }

  /// Indices of the input as indices of the lines, and the way back.
  Exprs in_lines(Indices at) const {
    if (x_.rank() == 0) return {one_ - 1};
    Exprs indices(at.begin(), at.end());
    std::rotate(indices.begin() + axis_, indices.begin() + axis_ + 1, indices.end());
    return indices;
  }
  Exprs in_input(Indices at) const {
    if (x_.rank() == 0) return {};
    Exprs indices(at.begin(), at.end());
    std::rotate(indices.begin() + axis_, indices.end() - 1, indices.end());
    return indices;
  }

 private:
  Source x_;
  size_t axis_;
  Expr one_;
};

}  // namespace detfuse::detail
