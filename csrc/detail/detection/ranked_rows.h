#pragma once

#include "csrc/detail/detection/selection.h"

namespace detfuse::detail {

/// The arguments of an NMS over a list of boxes, or over each image's, whatever their geometry:
/// checked, and ranked by falling score. `at` is a place in that ranking.
class RankedRows {
 public:
  RankedRows(Builder& b, const Source& boxes, const Value& scores, const std::optional<Value>& idxs,
             const std::optional<Value>& max_output);

  Exprs row(Indices at) const { return with_last(at, order_(at)); }
  /// Whether the score is not NaN.
  Expr has_score(Indices at) const;
  /// These two are null if the caller gave none.
  Expr label(Indices at) const;
  Expr limit() const { return limit_; }

  /// The op's result: the rows at the `kept` places. For a batch they are padded with -1.
  Value rows_of(Builder& b, const Positions& kept) const;

 private:
  Source scores_;
  std::optional<Source> labels_;
  Expr limit_;
  Positions order_;
};

}  // namespace detfuse::detail
