#include "csrc/detail/detection/selection.h"
#include "csrc/detail/gradient_rules.h"
#include "csrc/detail/join.h"
#include "csrc/ops/detection/detection.h"
#include "csrc/ops/tensor/reductions.h"
#include "csrc/ops/tensor/views.h"

namespace detfuse {
namespace {

using detail::Box;
using detail::Builder;
using detail::Candidate;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::KeptRows;
using detail::Source;

/// The proposals of a batch, end to end.
struct Batch {
  Source boxes;
  /// [B]: each image's first row, and its number of rows.
  Source starts, lengths;
  /// A size that no length is above.
  Expr longest;
  /// That of the results.
  KeptRows::Layout layout = KeptRows::Layout::Packed;

  Expr images() const { return starts.shape[0]; }
  /// The row of an image's proposal, or -1 if it has no such.
  Expr row(Expr image, Expr number) const {
    const Expr none = literal(image, -1);
    const Expr exists = in_range(number, lookup(lengths, image));
    return clamp(select(exists, lookup(starts, image) + number, none), none, boxes.shape[0] - 1);
  }
};

Batch batch_of_list(Builder& b, const List& proposals) {
  if (proposals.item_rank() != 2) {
    b.fail<ShapeError>("each tensor of proposals must be [N, 4], got ", proposals.item_rank(),
                       " axes");
  }
  Batch batch;
  batch.boxes = box_rows(b, b.value(join_rows(b, proposals).joined), "proposals");
  const Expr images = b.uniform_integer(proposals.length(), "the length of proposals");
  if (const ir::Tensor* list = b.list_argument(proposals)) {
    batch.starts =
        b.map(images, [&](Indices at) { return item_field(list, at[0], ir::ItemColumn::kStart); });
    batch.lengths = b.map(images, [&](Indices at) { return ir::extent(list, 1, at[0]); });
    batch.longest = list->most[0];
    return batch;
  }
  Exprs starts;
  Exprs lengths;
  batch.longest = b.integer(0);
  for (const Value& item : proposals.items()) {
    starts.push_back(starts.empty() ? b.integer(0) : starts.back() + lengths.back());
    lengths.push_back(b.tensor(item).shape[0]);
    batch.longest = max(batch.longest, lengths.back());
  }
  batch.starts = b.map(images, [&](Indices at) { return pick(at[0], starts); });
  batch.lengths = b.map(images, [&](Indices at) { return pick(at[0], lengths); });
  return batch;
}

Batch batch_of_counts(Builder& b, const Value& proposals, const Value& counts) {
  Batch batch;
  batch.boxes = box_rows(b, proposals, "proposals");
  const Expr rows = batch.boxes.shape[0];
  const detail::RowGroups groups = checked_groups(b, b.tensor(counts), rows, "proposals");
  const Expr images = groups.ends.shape[0];
  batch.starts = b.map(images, [&](Indices at) { return groups.start(at[0]); });
  batch.lengths = b.map(images, [&](Indices at) { return groups.ends(at) - groups.start(at[0]); });
  const Expr image = b.context().axis(images);
  batch.longest = b.trace().program.add_count(
      b.op(), ir::reduce(ir::Combiner::Max, image, batch.lengths(image)), rows);
  return batch;
}

Batch batch_of_padded(Builder& b, const Value& proposals, const Value& counts) {
  const Source padded = quadruples(b, proposals, "proposals");
  const Source given = b.tensor(counts);
  if (!is_integer(given.type())) b.fail<DTypeError>("counts must be integers, got ", given.type());
  const Expr images = padded.shape[0];
  b.require(has_shape(given, images), "counts must be [B] for proposals ", padded.shape, ", got ",
            given.shape);
  Batch batch;
  batch.boxes = b.tensor(flatten(proposals, 0, 1));
  batch.longest = padded.shape[1];
  batch.starts = b.map(images, [&](Indices at) { return at[0] * batch.longest; });
  batch.lengths = b.map(images, [&](Indices at) { return cast(given(at), DType::Int64); });
  batch.layout = KeptRows::Layout::Padded;
  return batch;
}

/// A bound on how many of a proposal's `classes` score above `threshold`. Their scores add up to at
/// most 1, but for rounding, which is well within 1% over 10,000 terms.
Expr most_above(Expr threshold, Expr classes) {
  const Expr t = cast(threshold, DType::Float64);
  const Expr bound = clamp(cast(1.01 / t, DType::Int64), literal(classes, 0), classes);
  return select(gt(t, 1e-4), bound, classes);
}

/// The softmax of each row. A row that gives NaN is never kept, and gets no gradient.
Source chances_of(Builder& b, const Source& logits, DType type) {
  const Source usable = b.map(logits.shape[0], [&](Indices at) {
    const Expr label = b.context().axis(logits.shape[1]);
    return detail::is_finite(
        ir::reduce(ir::Combiner::Max, label, cast(logits({at[0], label}), type)));
  });
  const Value widened = b.map_value(logits.shape, [&](Indices at) {
    const Expr logit = cast(logits(at), type);
    return detail::gated(logit, logit, usable(at[0]));
  });
  return b.tensor(softmax(widened, 1));
}

/// `anchor` moved by `moves`. If that is not finite it is never kept, and neither gets a gradient.
Box decoded(const Box& anchor, std::array<Expr, 4> moves) {
  const Expr cap = literal(moves[0], kMaxLogGrowth);
  const Expr finite = decode(anchor, moves, cap).is_finite();
  const auto gate = [finite](Expr x) { return detail::gated(x, x, finite); };
  llvm::transform(moves, moves.begin(), gate);
  return decode(Box::of([&](int i) { return gate(anchor.corners()[i]); }), moves, cap);
}

Detections postprocess(Builder& b, const Value& class_logits, const Value& box_regression,
                       const Batch& batch, const Value& image_shapes,
                       const PostprocessOptions& options) {
  const Source logits = b.tensor(class_logits);
  const Source deltas = b.tensor(box_regression);
  b.require_float(logits, "class_logits");
  b.require_float(deltas, "box_regression");
  const Expr rows = batch.boxes.shape[0];
  b.require(has_shape(logits, {rows, Expr()}), "class_logits must be [R, C] for ", rows,
            " proposals, got ", logits.shape);
  b.require(has_shape(deltas, {rows, logits.shape[1] * 4}),
            "box_regression must be [R, 4 C] for class_logits ", logits.shape, ", got ",
            deltas.shape);
  const Source sizes = image_sizes(b, image_shapes, batch.images(), "image_shapes");
  const DType type = detail::coordinate_type(deltas.type(), batch.boxes.type());
  const DType score_type = compute_type(logits.type());
  const Expr threshold = b.uniform(options.score_thresh, "score_thresh");
  const Source chances = chances_of(b, logits, score_type);

  // An image's pairs of a proposal and a class are numbered by proposal, without the background.
  const Expr classes = max(0, logits.shape[1] - 1);
  const auto row = [&](Indices pair) { return batch.row(pair[0], pair[1] / classes); };
  const auto label = [&](Indices pair) { return pair[1] % classes + 1; };
  const auto score = [&](Indices pair) {
    return lookup(chances, {row(pair), label(pair)}, not_a_number(b, score_type));
  };
  const detail::Positions order =
      sorted_by_score(b, {batch.images(), batch.longest * classes}, score,
                      batch.longest * most_above(threshold, classes));
  const auto pair_at = [&](Indices at) { return Exprs{at[0], order(at)}; };

  const detail::Candidates candidates(b, order.shape(), [&](Indices at) {
    const Exprs pair = pair_at(at);
    std::array<Expr, 4> moves;
    for (int i = 0; i < 4; ++i) {
      moves[i] = cast(lookup(deltas, {row(pair), label(pair) * 4 + i}), type) /
                 cast(b.scalar(options.weights[i], "weights"), type);
    }
    const Box whole = decoded(Box::read(batch.boxes, row(pair), type), moves);
    const Expr least = cast(b.scalar(options.min_size, "min_size"), type);
    const Expr likely = gt(score(pair), cast(threshold, score_type));
    return clipped_candidate(whole, sizes, at[0], least, likely, label(pair));
  });
  const Expr limit = limit_argument(b, options.detections_per_img, "detections_per_img");
  const KeptRows kept(b, candidates.nms(b, b.scalar(options.nms_thresh, "nms_thresh"), limit),
                      batch.layout);

  const auto each_kept = [&](const auto& field) {
    return kept.each(b, {}, [&](Indices origin, Indices) { return field(pair_at(origin)); });
  };
  return {candidates.boxes(b, kept), each_kept(score), each_kept(label), b.value(kept.counts())};
}

}  // namespace

Detections postprocess_detections(const Value& class_logits, const Value& box_regression,
                                  const List& proposals, const Value& image_shapes,
                                  const PostprocessOptions& options) {
  Builder b("postprocess_detections", {class_logits, box_regression});
  return postprocess(b, class_logits, box_regression, batch_of_list(b, proposals), image_shapes,
                     options);
}

Detections postprocess_detections(const Value& class_logits, const Value& box_regression,
                                  const Value& proposals, const Value& counts,
                                  const Value& image_shapes, const PostprocessOptions& options) {
  Builder b("postprocess_detections", {class_logits, box_regression});
  const auto batch_of = proposals.rank() == 3 ? batch_of_padded : batch_of_counts;
  return postprocess(b, class_logits, box_regression, batch_of(b, proposals, counts), image_shapes,
                     options);
}

}  // namespace detfuse
