#include <limits>

#include "csrc/detail/detection/selection.h"
#include "csrc/ops/detection/detection.h"
#include "ir/core/surrogate.h"

namespace detfuse {
namespace {

using detail::Box;
using detail::Builder;
using detail::Candidate;
using detail::Candidates;
using detail::Expr;
using detail::Exprs;
using detail::Indices;
using detail::KeptRows;
using detail::Positions;
using detail::Source;

/// The tensors of `generate_proposals`. An image's anchors are numbered by row, column and shape.
class AnchorGrid {
 public:
  AnchorGrid(Builder& b, const Value& scores, const Value& deltas, const Value& anchors,
             const Value& variances)
      : scores_(b.tensor(scores)), deltas_(b.tensor(deltas)) {
    b.require_float(scores_, "scores");
    b.require_float(deltas_, "bbox_deltas");
    if (scores_.rank() != 4) b.fail<ShapeError>("scores must be [B, A, H, W], got ", scores_.shape);
    const Exprs& shape = scores_.shape;
    b.require(has_shape(deltas_, detail::with(shape, 1, shape[1] * 4)),
              "bbox_deltas must be [B, 4 A, H, W] for scores ", shape, ", got ", deltas_.shape);
    grid_ = {shape[2], shape[3], shape[1]};
    count_ = product(b.context(), grid_);
    anchors_ = table(b, anchors, "anchors");
    variances_ = table(b, variances, "variances");
  }

  Expr images() const { return scores_.shape[0]; }
  Expr count() const { return count_; }

  Expr score(Expr image, Expr anchor) const {
    const Exprs at = place_of(anchor);
    return lookup(scores_, {image, at[2], at[0], at[1]});
  }

  Box decoded(Expr image, Expr anchor, bool inclusive) const {
    const DType type = detail::coordinate_type(deltas_.type(),
                                               detail::promote(anchors_.type(), variances_.type()));
    const Exprs at = place_of(anchor);
    const auto row_of = [&](const Source& x) {
      return Box::read(x, x.rank() == 2 ? Indices(anchor) : Indices(at), type);
    };
    std::array<Expr, 4> moves = row_of(variances_).corners();
    for (int i = 0; i < 4; ++i) {
      moves[i] = moves[i] * cast(lookup(deltas_, {image, at[2] * 4 + i, at[0], at[1]}), type);
    }
    return decode(row_of(anchors_), moves, literal(moves[0], kMaxLogGrowth), inclusive);
  }

 private:
  /// The row, the column and the shape.
  Exprs place_of(Expr anchor) const { return unravel(anchor, grid_); }

  Source table(Builder& b, const Value& value, std::string_view what) const {
    const Source x = numbers(b, value, what);
    const Exprs full = detail::followed_by(grid_, b.integer(4));
    const Exprs flat{count_, b.integer(4)};
    b.require(has_shape(x, x.rank() == 2 ? flat : full), what, " must be ", full, " or ", flat,
              " for scores ", scores_.shape, ", got ", x.shape);
    return x;
  }

  Source scores_, deltas_, anchors_, variances_;
  /// H, W and A, and their product.
  Exprs grid_;
  Expr count_;
};

/// The best anchors of each level, side by side: `slots` for each, of which a small level leaves
/// some empty.
struct LevelWinners {
  Positions anchors;
  Expr slots;
};

LevelWinners best_of_each_level(Builder& b, const Source& boxes, const Source& logits,
                                Indices sizes, Expr limit) {
  Exprs starts{b.integer(0)};
  Expr longest = b.integer(0);
  for (const Expr size : sizes) {
    starts.push_back(starts.back() + size);
    longest = max(longest, size);
  }
  const Expr total = starts.pop_back_val();
  b.require(eq(total, logits.shape[1]), "num_anchors_per_level ", sizes, " adds up to ", total,
            ", but objectness is ", logits.shape);
  const auto anchor_at = [&](Expr level, Expr position) {
    return select(in_range(position, pick(level, sizes)), pick(level, starts) + position,
                  b.integer(-1));
  };

  const Expr images = logits.shape[0];
  const Expr levels = b.integer(static_cast<int64_t>(sizes.size()));
  const auto logit = [&](Indices at) {
    const Exprs anchor{at[0], anchor_at(at[1], at[2])};
    const Expr x = lookup(logits, anchor, not_a_number(b, logits.type()));
    const Box box = Box::read(boxes, anchor, detail::coordinate_type(boxes.type()));
    return score_if(b, box.is_finite(), cast(x, compute_type(logits.type())));
  };
  const Positions best = sorted_by_score(b, {images, levels, longest}, logit, limit);
  const Expr slots = best.shape()[2];
  const Source table = b.map({images, levels * slots}, [&](Indices at) {
    return anchor_at(at[1] / slots, best({at[0], at[1] / slots, at[1] % slots}));
  });
  return {{table, total}, slots};
}

}  // namespace

Proposals generate_proposals(const Value& scores, const Value& bbox_deltas, const Value& img_size,
                             const Value& anchors, const Value& variances,
                             const GenerateProposalsOptions& options) {
  Builder b("generate_proposals", {scores, bbox_deltas});
  const AnchorGrid grid(b, scores, bbox_deltas, anchors, variances);
  const Source sizes = image_sizes(b, img_size, grid.images(), "img_size");
  const Expr eta = cast(b.uniform(options.eta, "eta"), DType::Float64);
  b.require(ge(eta, 1), "eta must be at least 1, since the threshold does not adapt, got ", eta);
  const Expr threshold = cast(b.uniform(options.nms_thresh, "nms_thresh"), DType::Float64);
  const Expr pre_limit = b.uniform_integer(options.pre_nms_top_n, "pre_nms_top_n");
  const Expr post_limit = b.uniform_integer(options.post_nms_top_n, "post_nms_top_n");
  const bool inclusive = options.pixel_offset;

  const auto score = [&](Indices at) {
    return cast(grid.score(at[0], at[1]), compute_type(scores.dtype()));
  };
  const auto merit = [&](Indices at) {
    return score_if(b, grid.decoded(at[0], at[1], inclusive).is_finite(), score(at));
  };
  const Positions order = sorted_by_score(b, {grid.images(), grid.count()}, merit,
                                          select(gt(pre_limit, 0), pre_limit, grid.count()));
  const auto candidate = [&](Indices at) {
    const Exprs anchor{at[0], order(at)};
    const Box whole = grid.decoded(anchor[0], anchor[1], inclusive);
    const DType type = whole.x1->type;
    const auto edge = [&](int axis) {
      return cast(sizes({at[0], b.integer(axis)}), type) - (inclusive ? 1 : 0);
    };
    const Box box = whole.clipped(edge(0), edge(1));
    const Expr least = max(1, cast(b.scalar(options.min_size, "min_size"), type));
    Expr eligible = whole.is_finite() & eq(score(anchor), score(anchor));
    for (int axis = 0; axis < 2; ++axis) {
      const Expr from = box.corners()[axis];
      const Expr length = detail::side(from, box.corners()[axis + 2], inclusive);
      eligible = eligible & ge(length, least);
      // Only in an image with no pixels can the centre of a clipped box be outside.
      if (inclusive) eligible = eligible & le(from + length / 2, edge(1 - axis) + 1);
    }
    // A later stage's loss must not train the deltas through its proposals.
    return Candidate{Box::of([&](int i) { return detached(box.corners()[i]); }), eligible, {}};
  };
  const Candidates candidates(b, order.shape(), candidate, inclusive);

  // The second form is right for any threshold, but tests every pair even when none can conflict.
  const Expr skips = le(threshold, 0);
  const Expr never = literal(threshold, std::numeric_limits<double>::infinity());
  const Expr limit = select(skips | le(post_limit, 0), grid.count(), post_limit);
  const KeptRows kept(b, b.adopt(skips)
                             ? candidates.all(b)
                             : candidates.nms(b, select(skips, never, threshold), limit));

  const Value kept_scores = kept.each(b, b.integer(1), [&](Indices origin, Indices) {
    return detached(grid.score(origin[0], order(origin)));
  });
  return {candidates.boxes(b, kept), kept_scores, b.value(kept.counts())};
}

Proposals filter_proposals(const Value& proposals, const Value& objectness,
                           const Value& image_shapes, const Shape& num_anchors_per_level,
                           const FilterProposalsOptions& options) {
  Builder b("filter_proposals", {proposals, objectness});
  const Source rows = numbers(b, proposals, "proposals");
  const Source logits = b.tensor(objectness);
  b.require_float(logits, "objectness");
  b.require(has_shape(rows, {Expr(), Expr(), b.integer(4)}), "proposals must be [B, A, 4], got ",
            rows.shape);
  b.require(has_shape(logits, Indices(rows.shape).drop_back()),
            "objectness must be [B, A] for proposals ", rows.shape, ", got ", logits.shape);
  const Source sizes = image_sizes(b, image_shapes, rows.shape[0], "image_shapes");
  if (num_anchors_per_level.empty()) b.fail<ShapeError>("num_anchors_per_level needs a level");
  const DType type = detail::coordinate_type(rows.type());
  const DType score_type = compute_type(logits.type());

  const LevelWinners winners =
      best_of_each_level(b, rows, logits, b.sizes(num_anchors_per_level, "num_anchors_per_level"),
                         limit_argument(b, options.pre_nms_top_n, "pre_nms_top_n"));
  const Source chances = b.map(winners.anchors.shape(), [&](Indices at) {
    const Expr logit = lookup(logits, {at[0], winners.anchors(at)}, not_a_number(b, logits.type()));
    return 1 / (1 + detail::math(ir::MathFn::Exp, -cast(logit, score_type)));
  });
  const Positions order =
      sorted_by_score(b, chances.shape, [&](Indices at) { return chances(at); });
  const Candidates candidates(b, order.shape(), [&](Indices at) {
    const Exprs winner{at[0], order(at)};
    const Box whole = Box::read(rows, {at[0], winners.anchors(winner)}, type);
    const Expr least = cast(b.scalar(options.min_size, "min_size"), type);
    const Expr likely = ge(lookup(chances, winner),
                           cast(b.scalar(options.score_thresh, "score_thresh"), score_type));
    return clipped_candidate(whole, sizes, at[0], least, likely, winner[1] / winners.slots);
  });
  const KeptRows kept(b,
                      candidates.nms(b, b.scalar(options.nms_thresh, "nms_thresh"),
                                     limit_argument(b, options.post_nms_top_n, "post_nms_top_n")),
                      options.padded ? KeptRows::Layout::Padded : KeptRows::Layout::Packed);

  const Value kept_chances = kept.each(b, {}, [&](Indices origin, Indices) {
    return detached(lookup(chances, {origin[0], order(origin)}));
  });
  return {candidates.boxes(b, kept), kept_chances, b.value(kept.counts())};
}

}  // namespace detfuse
