#include "csrc/detail/detection/selection.h"
#include "csrc/ops/detection/detection.h"

namespace detfuse {
namespace {

using detail::Builder;
using detail::Expr;
using detail::followed_by;
using detail::Indices;
using detail::Positions;
using detail::Source;
using detail::with_last;

// The columns of a proposal.
constexpr int64_t kStartY = 2;
constexpr int64_t kLength = 4;
constexpr int64_t kFirstX = 5;

/// Proposals in the order in which NMS visits them.
class Lanes {
 public:
  Lanes(Builder& b, const Source& proposals, const Positions& order)
      : rows_(proposals.shape.back() - kFirstX) {
    const DType type = detail::coordinate_type(proposals.type());
    const auto column = [&](Indices lane, Expr number) {
      return cast(lookup(proposals, followed_by(with_last(lane, order(lane)), number)), type);
    };
    // LaneATT adds the halves in float64, and so rounds nothing there.
    const auto nearest = [](Expr x, Expr less) {
      return cast(cast(x, DType::Float64) + 0.5 - cast(less, DType::Float64), DType::Int32);
    };
    const auto start = [&](Indices lane) {
      return nearest(column(lane, b.integer(kStartY)) * cast(rows_ - 1, type), b.integer(0));
    };
    first_ = b.map(order.shape(), [&](Indices lane) { return max(0, start(lane)); });
    last_ = b.map(order.shape(), [&](Indices lane) {
      const Expr length = column(lane, b.integer(kLength));
      const Expr end = nearest(cast(start(lane), type) + length - 1, lt(length, 1));
      return min(cast(rows_ - 1, DType::Int32), end);
    });
    // Lanes are the inner axis, since a lane is compared with many others at once.
    xs_ =
        b.map(followed_by(with_last(order.shape(), rows_), order.shape().back()), [&](Indices at) {
          return column(with_last(at.drop_back(), at.back()), at.end()[-2] + kFirstX);
        });
    finite_ = b.map(order.shape(), [&](Indices lane) {
      const Expr row = b.context().axis(rows_);
      const Expr fine =
          ~within(row, first_(lane), last_(lane)) | detail::is_finite(column(lane, row + kFirstX));
      return detail::is_finite(column(lane, b.integer(kStartY))) &
             detail::is_finite(column(lane, b.integer(kLength))) &
             ir::reduce(ir::Combiner::Min, row, fine);
    });
  }

  /// Whether its start, its length and its x in each row that it covers are finite.
  Expr is_finite(Indices lane) const { return finite_(lane); }

  /// Whether two lanes share a row, and their mean distance over those is below `overlap`.
  Expr are_close(Indices one, Indices other, Expr overlap) const {
    ir::Context& context = *xs_.context;
    const Expr first = max(first_(one), first_(other));
    const Expr last = min(last_(one), last_(other));
    // A Fold adds in the order of the rows. It visits them all, so that pairs run in step.
    const Expr row = context.axis(rows_);
    const Expr sum = context.carry(row, xs_.type());
    const Expr gap = abs(x(one, row) - x(other, row));
    const Expr distance =
        ir::fold(row, sum, literal(sum, 0), select(within(row, first, last), sum + gap, sum))[0];
    const Expr shared = cast(last - first + 1, xs_.type());
    return le(first, last) & lt(distance, cast(overlap, xs_.type()) * shared);
  }

 private:
  static Expr within(Expr row, Expr first, Expr last) {
    return le(first, cast(row, DType::Int32)) & le(cast(row, DType::Int32), last);
  }
  Expr x(Indices lane, Expr row) const {
    return xs_(followed_by(with_last(lane, row), lane.back()));
  }

  Expr rows_;
  Source first_, last_, xs_, finite_;
};

}  // namespace

Value lane_anchor_features(const Value& features, const Value& columns) {
  Builder b("lane_anchor_features", {features, columns});
  const Source maps = b.tensor(features);
  const Source table = b.tensor(columns);
  if (maps.rank() != 4) b.fail<ShapeError>("features must be [B, C, H, W], got ", maps.shape);
  if (!is_integer(table.type())) b.fail<DTypeError>("columns must be integers, got ", table.type());
  b.require(table.rank() == 2 ? le(table.shape[1], maps.shape[2]) : b.context().boolean(false),
            "columns must be [A, H], with no more rows H than features ", maps.shape, ", got ",
            table.shape);

  const Expr width = maps.shape[3];
  return b.map_value(
      {maps.shape[0], table.shape[0], maps.shape[1], table.shape[1], b.integer(1)},
      [&](Indices at) {
        const Expr u = cast(table({at[1], at[3]}), DType::Int64);
        const Expr column = clamp(u, b.integer(0), width - 1);
        return maps({at[0], at[2], at[3], column}, ge(u, 0) & le(u, width) & gt(width, 0));
      });
}

KeptLanes lane_nms(const Value& proposals, const Value& scores, const Value& overlap,
                   const Value& top_k, const std::optional<Value>& score_threshold) {
  Builder b("lane_nms", {proposals, scores});
  const Source table = b.tensor(proposals);
  const Source ratings = b.tensor(scores);
  b.require_float(table, "proposals");
  b.require_float(ratings, "scores");
  const bool batched = table.rank() == 3;
  b.require(batched || table.rank() == 2
                ? gt(table.shape.back(), kFirstX) & le(table.shape.back(), INT32_MAX)
                : b.context().boolean(false),
            "proposals must be [N, 5 + S] or [B, N, 5 + S], with S > 0, got ", table.shape);
  const Indices shape = Indices(table.shape).drop_back();
  b.require(has_shape(ratings, shape), "scores must be ", shape, " for proposals ", table.shape,
            ", got ", ratings.shape);
  const DType score_type = compute_type(ratings.type());
  const auto score = [&](Indices at) { return cast(lookup(ratings, at), score_type); };
  const Expr slots = limit_argument(b, top_k, "top_k");
  const Expr distance = b.scalar(overlap, "overlap");

  const Positions order = sorted_by_score(b, shape, score);
  const Lanes lanes(b, table, order);
  const Source eligible = b.map(shape, [&](Indices at) {
    const Expr own = score(with_last(at, order(at)));
    if (!score_threshold) return lanes.is_finite(at) & eq(own, own);
    const Expr least = cast(b.scalar(*score_threshold, "score_threshold"), score_type);
    return lanes.is_finite(at) & gt(own, least);
  });
  const auto conflict = [&](Indices i, Indices j) { return lanes.are_close(i, j, distance); };
  const Positions kept = suppress(b, shape, conflict, eligible, slots);

  const Value indices = b.map_value(with_last(shape, batched ? slots : size_kept(b, kept)),
                                    [&](Indices at) { return order(with_last(at, kept(at))); });
  return {indices, b.value(count_kept(b, kept))};
}

}  // namespace detfuse
