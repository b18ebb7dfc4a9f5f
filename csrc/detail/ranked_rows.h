#pragma once

#include "csrc/detail/selection.h"

namespace detfuse::detail {

/// The arguments of an NMS over one list of boxes, whatever their geometry: checked, and ranked by
/// falling score. `at` is a place in that ranking.
class RankedRows {
 public:
  RankedRows(Builder& b, const Source& boxes, const Value& scores, const std::optional<Value>& idxs,
             const std::optional<Value>& max_output);

  Expr row(Indices at) const { return order_(at); }
  /// Whether the score is not NaN.
  Expr has_score(Indices at) const;
  /// These two are null if the caller gave none.
  Expr label(Indices at) const;
  Expr limit() const { return limit_; }

  /// The op's result: the rows at the `kept` places.
  Value rows_of(Builder& b, const Positions& kept) const;

 private:
  Source scores_;
  std::optional<Source> labels_;
  Expr limit_;
  Positions order_;
};

}  // namespace detfuse::detail
