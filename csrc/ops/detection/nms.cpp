#include "csrc/detail/detection/ranked_rows.h"
#include "csrc/ops/detection/detection.h"

namespace detfuse {
namespace {

using detail::Box;
using detail::Builder;
using detail::Candidate;
using detail::Candidates;
using detail::Expr;
using detail::Indices;
using detail::Positions;
using detail::Source;

/// The places that NMS keeps in the ranking of `rows`.
Positions kept_places(Builder& b, const Source& rows, const detail::RankedRows& ranked,
                      const Value& iou_threshold) {
  const Expr threshold = b.scalar(iou_threshold, "iou_threshold");
  const Candidates candidates(b, Indices(rows.shape).drop_back(), [&](Indices at) {
    const Box box = Box::read(rows, ranked.row(at), detail::coordinate_type(rows.type()));
    return Candidate{box, box.is_finite() & ranked.has_score(at), ranked.label(at)};
  });
  return candidates.nms(b, threshold, ranked.limit());
}

Value kept_indices(Builder& b, const Value& boxes, const Value& scores,
                   const std::optional<Value>& idxs, const Value& iou_threshold,
                   const std::optional<Value>& max_output) {
  const Source rows = box_rows(b, boxes, "boxes");
  const detail::RankedRows ranked(b, rows, scores, idxs, max_output);
  return ranked.rows_of(b, kept_places(b, rows, ranked, iou_threshold));
}

}  // namespace

Value nms(const Value& boxes, const Value& scores, const Value& iou_threshold,
          const std::optional<Value>& max_output) {
  Builder b("nms", {boxes, scores});
  return kept_indices(b, boxes, scores, std::nullopt, iou_threshold, max_output);
}

Value batched_nms(const Value& boxes, const Value& scores, const Value& idxs,
                  const Value& iou_threshold, const std::optional<Value>& max_output) {
  Builder b("batched_nms", {boxes, scores, idxs});
  return kept_indices(b, boxes, scores, idxs, iou_threshold, max_output);
}

KeptPositions batched_nms_of_images(const Value& boxes, const Value& scores, const Value& idxs,
                                    const Value& iou_threshold,
                                    const std::optional<Value>& max_output) {
  Builder b("batched_nms", {boxes, scores, idxs});
  const Source rows = boxes_of_images(b, boxes, "boxes");
  const detail::RankedRows ranked(b, rows, scores, idxs, max_output);
  const Positions kept = kept_places(b, rows, ranked, iou_threshold);
  return {ranked.rows_of(b, kept), b.value(count_kept(b, kept))};
}

Detections detect_nms(const Value& boxes, const Value& scores, const Value& score_threshold,
                      const Value& iou_threshold, const Value& pre_top_k, const Value& max_output) {
  Builder b("detect_nms", {boxes, scores});
  const Source rows = boxes_of_images(b, boxes, "boxes");
  const Source table = b.tensor(scores);
  b.require_float(table, "scores");
  const Expr images = rows.shape[0];
  b.require(has_shape(table, {images, rows.shape[1], Expr()}),
            "scores must be [B, N, C] for boxes ", rows.shape, ", got ", table.shape);
  const Expr classes = table.shape[2];
  const DType type = detail::coordinate_type(rows.type());
  const DType score_type = compute_type(table.type());
  const Expr least = cast(b.scalar(score_threshold, "score_threshold"), score_type);
  const Expr slots = limit_argument(b, max_output, "max_output");

  // A pair is a box and a class, numbered in the order of `scores`.
  const Source pair_scores = b.map({images, rows.shape[1] * classes}, [&](Indices at) {
    return lookup(table, {at[0], at[1] / classes, at[1] % classes});
  });
  const auto score = [&](Indices pair) { return cast(lookup(pair_scores, pair), score_type); };
  // What each box adds to its scores: 0 or NaN. Floats are gathered faster than bools.
  const Source spoilers = b.map({images, rows.shape[1]}, [&](Indices at) {
    return score_if(b, Box::read(rows, at, type).is_finite(), literal(least, 0));
  });
  const auto merit = [&](Indices pair) {
    return score(pair) + lookup(spoilers, {pair[0], pair[1] / classes});
  };
  const Positions order =
      sorted_by_score(b, pair_scores.shape, merit, limit_argument(b, pre_top_k, "pre_top_k"));
  const Candidates candidates(b, order.shape(), [&](Indices at) {
    const Expr pair = order(at);
    const Box box = Box::read(rows, {at[0], pair / classes}, type);
    return Candidate{box, box.is_finite() & gt(score({at[0], pair}), least),
                     cast(pair % classes, DType::Int32)};
  });
  const Positions kept = candidates.nms(b, b.scalar(iou_threshold, "iou_threshold"), slots);

  const auto kept_pair = [&](Indices at) { return order({at[0], kept(at)}); };
  Detections result;
  result.boxes = b.map_value({images, slots, b.integer(4)}, [&](Indices at) {
    return candidates.corner({at[0], kept(at.drop_back())}, at[2]);
  });
  result.scores = b.map_value({images, slots}, [&](Indices at) {
    return lookup(pair_scores, {at[0], kept_pair(at)});
  });
  result.labels = b.map_value({images, slots}, [&](Indices at) {
    return select(ge(kept_pair(at), 0), kept_pair(at) % classes, b.integer(-1));
  });
  result.counts = b.value(count_kept(b, kept));
  return result;
}

}  // namespace detfuse
