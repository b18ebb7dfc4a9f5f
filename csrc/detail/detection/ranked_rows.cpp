#include "csrc/detail/detection/ranked_rows.h"

namespace detfuse::detail {
namespace {

Expr element(const Source& x, Indices row) { return cast(lookup(x, row), compute_type(x.type())); }

}  // namespace

RankedRows::RankedRows(Builder& b, const Source& boxes, const Value& scores,
                       const std::optional<Value>& idxs, const std::optional<Value>& max_output) {
  const Indices shape = Indices(boxes.shape).drop_back();
  const auto one_each = [&](const Source& x, std::string_view what) {
    b.require(has_shape(x, shape), what, shape.size() == 1 ? " must be [N]" : " must be [B, N]",
              " for boxes ", boxes.shape, ", got ", x.shape);
    return x;
  };
  scores_ = one_each(numbers(b, scores, "scores"), "scores");
  if (idxs) labels_ = one_each(b.tensor(*idxs), "idxs");
  if (max_output) limit_ = limit_argument(b, *max_output, "max_output");
  order_ = sorted_by_score(b, shape, [&](Indices row) { return element(scores_, row); });
}

Expr RankedRows::has_score(Indices at) const {
  const Expr score = element(scores_, row(at));
  return eq(score, score);
}

Expr RankedRows::label(Indices at) const { return labels_ ? element(*labels_, row(at)) : Expr(); }

Value RankedRows::rows_of(Builder& b, const Positions& kept) const {
  const Exprs shape = kept.shape().size() == 1 ? Exprs{size_kept(b, kept)} : kept.shape();
  return b.map_value(shape, [&](Indices at) { return order_(with_last(at, kept(at))); });
}

}  // namespace detfuse::detail
