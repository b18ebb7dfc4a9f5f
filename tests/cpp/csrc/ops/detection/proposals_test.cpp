#include "tests/cpp/csrc/ops/detection/reference.h"
#include "tests/double/client.h"

namespace detfuse::test {
namespace {

/// Decoded corners cancel to near zero, where `holds` is absolute.
constexpr double kDecoded = 1e-4;

DETFUSE_DEVICE_SUITE(BoxCoding);
using ProposalArguments = Fixture;

void expect_rows(const std::vector<Array>& found, const Expected& expected) {
  EXPECT_TRUE(holds(found[0], {expected.rows(), 4}, expected.boxes, kDecoded));
  EXPECT_TRUE(same(floats({found[1].shape()[0]}, values_of(found[1])),
                   floats({expected.rows()}, expected.scores), 1e-6));
  EXPECT_TRUE(holds(found[2], {std::ssize(expected.counts)}, expected.counts));
  EXPECT_EQ(found[2].dtype(), DType::Int32);
}

/// Images that shrink from 60 by 80.
Array sizes_of(int64_t images) {
  std::vector<double> sizes;
  for (int64_t i = 0; i < images; ++i) sizes.insert(sizes.end(), {60.0 - 9 * i, 80.0 - 14 * i});
  return floats({images, 2}, sizes);
}

TEST_P(BoxCoding, DecodesAndClips) {
  const double two = std::log(2.0);
  const Value deltas = input(floats({3, 1, 4}, {0, 0, 0, 0, 5, -10, 5 * two, 0, 0, kNan, 99, 0}));
  const Value anchors = input(floats({2, 4}, {0, 0, 10, 20, 8, 8, 24, 10}));
  const Value boxes = decode_boxes(deltas, anchors, {10.0, 10.0, 5.0, 5.0});
  const std::vector<Array> found = run_all({boxes, clip_boxes_to_image(boxes, {15, 30})});
  EXPECT_TRUE(holds(found[0], {3, 2, 4}, {0,      0,    10,    20,   8,    8,    24,  10,  //
                                          0,      -20,  20,    0,    8,    6,    40,  8,   //
                                          -307.5, kNan, 317.5, kNan, -484, kNan, 516, kNan},
                    1e-5));
  EXPECT_TRUE(holds(found[1], {3, 2, 4}, {0, 0,    10, 15,   8, 8,    24, 10,  //
                                          0, 0,    20, 0,    8, 6,    30, 8,   //
                                          0, kNan, 30, kNan, 0, kNan, 30, kNan},
                    1e-5));
  EXPECT_EQ(checks_in(graph), 0);
}

TEST_F(ProposalArguments, BoxesAreNeverRoundedToAHalfType) {
  const Value deltas = input(array_of(DType::Float16, {1, 4}, {0.25, 0, 0, 0}));
  const Value anchors = input(array_of(DType::Float16, {1, 4}, {2048, 0, 2050, 4000}));
  const std::vector<Array> found =
      run_all({decode_boxes(deltas, anchors), clip_boxes_to_image(anchors, {2049, 2049})});
  EXPECT_TRUE(same(found[0], floats({1, 4}, {2048.5, 0, 2050.5, 4000})));
  EXPECT_TRUE(same(found[1], floats({1, 4}, {2048, 0, 2049, 2049})));
}

TEST_P(BoxCoding, NumbersTheImagesOfRows) {
  const auto rois = [&](const std::vector<int64_t>& counts) {
    reset();
    const Value boxes = input(iota({4, 4}));
    return run(boxes_to_rois(boxes, input(longs({std::ssize(counts)}, counts))));
  };
  const auto rows = [](double a, double b, double c, double d) {
    return floats({4, 5}, {a, 0, 1, 2, 3, b, 4, 5, 6, 7, c, 8, 9, 10, 11, d, 12, 13, 14, 15});
  };
  EXPECT_TRUE(same(rois({0, 1, 0, 0, 2, 1, 0}), rows(1, 4, 4, 5)));
  EXPECT_TRUE(same(rois({1, 1}), rows(0, 1, 1, 1)));
  EXPECT_ERROR(rois({3, 2}), BoundsError,
               "boxes_to_rois: the last row of counts[1] is 4, but boxes has 4 rows");
  EXPECT_ERROR(rois({-2, 2}), BoundsError, "counts[0] is -2");
}

/// The arguments of `generate_proposals`.
struct Head {
  Head(int64_t images, int64_t shapes, int64_t rows, int64_t columns)
      : scores(random({images, shapes, rows, columns})),
        deltas(random({images, 4 * shapes, rows, columns})),
        sizes(sizes_of(images)),
        anchors(random_boxes({rows, columns, shapes}, 70)),
        variances(random({rows, columns, shapes, 4}, 0.1, 0.5)) {}

  Expected by_definition() const {
    const int64_t shapes = scores.shape()[1];
    const int64_t cells = scores.shape()[2] * scores.shape()[3];
    const std::vector<double> rating = values_of(scores);
    const std::vector<double> delta = values_of(deltas);
    const std::vector<double> size = values_of(sizes);
    const std::vector<double> anchor = values_of(anchors);
    const std::vector<double> variance = values_of(variances);
    const float offset = pixel_offset ? 1 : 0;
    Expected expected;
    for (int64_t image = 0; image < scores.shape()[0]; ++image) {
      Items items;
      for (int64_t i = 0; i < cells * shapes; ++i) {
        const int64_t plane = image * shapes + i % shapes;
        Corners move = row_of(variance, i);
        for (int64_t k = 0; k < 4; ++k) move[k] *= delta[(4 * plane + k) * cells + i / shapes];
        items.push_back({clipped(moved(row_of(anchor, i), move, offset), size[2 * image] - offset,
                                 size[2 * image + 1] - offset),
                         static_cast<float>(rating[plane * cells + i / shapes])});
      }
      items = best(items, pre > 0 ? pre : SIZE_MAX);
      std::erase_if(items, [&](const Scored& item) {
        return shorter_side(item.box) + offset < std::max(min_size, 1.0);
      });
      expected.add_image(
          threshold > 0 ? greedy_nms(items, threshold, post > 0 ? post : SIZE_MAX, offset) : items);
    }
    return expected;
  }

  Array scores, deltas, sizes, anchors, variances;
  int64_t pre = 300;
  int64_t post = 80;
  float threshold = 0.5;
  double min_size = 4;
  bool pixel_offset = false;
};

template <class Base>
class Proposing : public Base {
 protected:
  Proposals build(const Head& head) {
    this->reset();
    std::vector<Value> in;
    for (const Array& x : {head.scores, head.deltas, head.sizes, head.anchors, head.variances}) {
      in.push_back(this->input(x));
    }
    return generate_proposals(in[0], in[1], in[2], in[3], in[4],
                              {.pre_nms_top_n = this->integer(head.pre),
                               .post_nms_top_n = this->integer(head.post),
                               .nms_thresh = this->real(head.threshold),
                               .min_size = this->real(head.min_size),
                               .pixel_offset = head.pixel_offset});
  }
  std::vector<Array> propose(const Head& head) {
    const Proposals found = build(head);
    EXPECT_EQ(checks_in(this->graph), 0);
    return this->run_all({found.boxes, found.scores, found.counts});
  }
};
using GenerateProposals = Proposing<OnEachDevice>;
DETFUSE_ON_EACH_DEVICE(GenerateProposals);
using GenerateProposalsOnCpu = Proposing<Fixture>;

TEST_P(GenerateProposals, AgreesWithTheDefinition) {
  Head head(3, 3, 9, 13);
  expect_rows(propose(head), head.by_definition());
  head.pre = -1;
  head.post = 0;
  expect_rows(propose(head), head.by_definition());
}

TEST_P(GenerateProposals, BreaksTiesByCellAndSkipsBadRows) {
  // Two cells with two shapes each. In the order of cells, the boxes start at 0, 10, 20 and 30.
  Head head(2, 2, 1, 2);
  head.anchors = floats({1, 2, 2, 4}, {0, 0, 8, 8, 10, 0, 18, 8, 20, 0, 28, 8, 30, 0, 38, 8});
  head.scores = floats({2, 2, 1, 2}, {1, 1, 1, 1, kNan, 3, 2, 1});
  std::vector<double> deltas(32);
  deltas[17] = kInf;  // The second image's dx at 20, which clipping would make finite.
  deltas[28] = kNan;  // Its dw at 10.
  head.deltas = floats({2, 8, 1, 2}, deltas);
  const std::vector<Array> found = propose(head);
  EXPECT_TRUE(holds(found[0], {5, 4},
                    {0, 0, 8, 8, 10, 0, 18, 8, 20, 0, 28, 8, 30, 0, 38, 8, 30, 0, 38, 8}));
  EXPECT_TRUE(holds(found[1], {5, 1}, {1, 1, 1, 1, 1}));
  EXPECT_TRUE(holds(found[2], {2}, {4, 1}));
}

TEST_P(GenerateProposals, InventsNoBoxForAnImageWithNoSurvivor) {
  Head head(3, 2, 3, 4);
  head.sizes = floats({3, 2}, {60, 80, 2, 2, 60, 80});
  ASSERT_EQ(head.by_definition().counts[1], 0);
  expect_rows(propose(head), head.by_definition());
  head.min_size = 1000;
  expect_rows(propose(head), {.counts = {0, 0, 0}});
  expect_rows(propose(Head(0, 2, 3, 4)), {});
  expect_rows(propose(Head(1, 2, 0, 4)), {.counts = {0}});
}

TEST_P(GenerateProposals, TakesTheSameLaunchesForABatchAndWaitsOnce) {
  const auto launches = [&](int64_t images) {
    const Proposals found = build(Head(images, 3, 4, 5));
    const Pipeline pipeline = graph.compile({found.boxes, found.scores, found.counts});
    const std::vector<Argument> given = on_device(arguments);
    pipeline(given);
    const bool counted = device().is_cuda() && cudouble::double_loaded();
    const uint64_t waits = counted ? cudouble::counters().host_waits : 0;
    const uint64_t before = stats().launches;
    pipeline(given);
    if (counted) {
      EXPECT_EQ(cudouble::counters().host_waits - waits, 1);
    }
    return stats().launches - before;
  };
  const uint64_t alone = launches(1);
  const uint64_t compilations = stats().compilations;
  EXPECT_EQ(launches(4), alone);
  EXPECT_EQ(stats().compilations, compilations);
}

TEST_P(GenerateProposals, IndexesAFullSizeLevelIn32Bits) {
  const Proposals found = build(Head(1, 3, 200, 304));
  EXPECT_EQ(explain({found.boxes, found.scores, found.counts}).index_bits, 32);
}

TEST_P(GenerateProposals, FeedsRoiAlignWithNoWaitBetween) {
  const Head head(2, 3, 4, 5);
  const Proposals found = build(head);
  // Each image is flat, at its own number.
  const Value features = expand(input(iota({2, 1, 1, 1})), {2, 1, 16, 21});
  const Value pooled = roi_align(features, boxes_to_rois(found.boxes, found.counts), {1}, 0.25);
  const Expected expected = head.by_definition();
  std::vector<double> images(expected.rows(), 1);
  std::fill_n(images.begin(), static_cast<int64_t>(expected.counts[0]), 0);
  EXPECT_TRUE(holds(run(pooled), {expected.rows(), 1, 1, 1}, images, 1e-5));

  if (!device().is_cuda() || !cudouble::double_loaded()) return;
  const Pipeline pipeline = graph.compile({pooled});
  const std::vector<Argument> given = on_device(arguments);
  EXPECT_EQ(cudouble::waits_of([&] { pipeline(given); }), 1);
}

TEST_F(GenerateProposalsOnCpu, TakesAPixelOffsetAndFlatAnchors) {
  Head head(2, 3, 6, 7);
  head.pixel_offset = true;
  head.anchors = floats({126, 4}, values_of(head.anchors));
  head.variances = floats({126, 4}, values_of(head.variances));
  expect_rows(propose(head), head.by_definition());
}

TEST_F(GenerateProposalsOnCpu, SkipsNmsAndItsLimitAtAThresholdOfZero) {
  Head head(2, 3, 6, 7);
  head.post = 5;
  // A graph that was built for a positive threshold takes this one too.
  const Proposals general = build(head);
  const ir::Program program = graph.program({general.boxes, general.scores, general.counts});
  head.threshold = 0;
  ASSERT_GT(head.by_definition().counts[0], head.post);
  expect_rows(propose(head), head.by_definition());
  expect_rows(run(program, arguments), head.by_definition());
}

TEST_F(GenerateProposalsOnCpu, RefusesAWrongAnchorCountBeforeAnyLaunch) {
  Head head(1, 3, 50, 80);
  const Proposals found = build(head);
  const Pipeline proposals = graph.compile({found.boxes});
  head.anchors = random({50, 76, 3, 4});
  const char* const message =
      "generate_proposals: anchors must be [50, 80, 3, 4] or [12000, 4] for scores [1, 3, 50, 80], "
      "got [50, 76, 3, 4]";
  arguments[3] = head.anchors;
  const uint64_t launches = stats().launches;
  EXPECT_ERROR(proposals(arguments), ShapeError, message);
  EXPECT_EQ(stats().launches, launches);
  EXPECT_ERROR(build(head), ShapeError, message);
}

class FilterProposals : public OnEachDevice {
 protected:
  std::vector<Array> filter(const Array& boxes, const Array& logits, const Sizes& levels,
                            int64_t pre, int64_t post) {
    reset();
    const Value rows = input(boxes);
    const Value objectness = input(logits);
    const Value sizes = input(sizes_of(boxes.shape()[0]));
    Shape per_level;
    for (const int64_t anchors : levels) per_level.push_back(integer(anchors));
    const Proposals found = filter_proposals(rows, objectness, sizes, per_level,
                                             {.pre_nms_top_n = integer(pre),
                                              .post_nms_top_n = integer(post),
                                              .nms_thresh = 0.4,
                                              .score_thresh = 0.5});
    EXPECT_EQ(checks_in(graph), 0);
    return run_all({found.boxes, found.scores, found.counts});
  }
};
DETFUSE_ON_EACH_DEVICE(FilterProposals);

TEST_P(FilterProposals, AgreesWithTheDefinition) {
  const Sizes levels{300, 90, 12};
  const Array boxes = random_boxes({2, 402}, 70);
  const Array logits = random({2, 402}, -3, 3);
  const std::vector<double> corners = values_of(boxes);
  const std::vector<double> logit = values_of(logits);
  const std::vector<double> size = values_of(sizes_of(2));
  for (const int64_t post : {20, 1000}) {
    Expected expected;
    for (int64_t image = 0, i = 0; image < 2; ++image) {
      Items winners;
      for (int64_t level = 0; level < 3; ++level) {
        Items items;
        for (const int64_t end = i + levels[level]; i < end; ++i) {
          items.push_back({clipped(row_of(corners, i), size[2 * image], size[2 * image + 1]),
                           static_cast<float>(1 / (1 + std::exp(-logit[i]))), level});
        }
        for (const Scored& item : best(items, 50)) {
          if (shorter_side(item.box) >= 1e-3 && item.score >= 0.5) winners.push_back(item);
        }
      }
      expected.add_image(greedy_nms(winners, 0.4F, post));
    }
    expect_rows(filter(boxes, logits, levels, 50, post), expected);
  }
}

TEST_P(FilterProposals, SuppressesWithinALevelAndSkipsBadRows) {
  const Array boxes =
      floats({1, 5, 4}, {0, 0, 9, 9, 0, 0, 9, 8, 0, 0, 9, 7, 0, 0, kInf, 9, 0, 0, 9, 6});
  const Array logits = floats({1, 5}, {0, 0, kNan, kInf, 0});
  expect_rows(filter(boxes, logits, {2, 0, 3}, 2, 9),
              {.boxes = {0, 0, 9, 9, 0, 0, 9, 6}, .scores = {0.5, 0.5}, .counts = {2}});
  expect_rows(filter(boxes, filled({1, 5}, -1), {2, 0, 3}, 2, 9), {.counts = {0}});
  expect_rows(filter(random({2, 0, 4}), random({2, 0}), {0, 0, 0}, 2, 9), {.counts = {0, 0}});
}

/// The arguments of `postprocess_detections`, for images with these numbers of proposals.
struct BoxHead {
  static constexpr int64_t kClasses = 7;

  explicit BoxHead(const Sizes& lengths)
      : lengths(lengths),
        rows(std::accumulate(lengths.begin(), lengths.end(), int64_t{0})),
        logits(random({rows, kClasses}, -3, 3)),
        deltas(random({rows, 4 * kClasses}, -2, 2)),
        proposals(random_boxes({rows}, 70)),
        sizes(sizes_of(std::ssize(lengths))) {}

  std::vector<Array> split() const {
    const std::vector<double> corners = values_of(proposals);
    std::vector<Array> parts;
    auto next = corners.begin();
    for (const int64_t length : lengths) {
      parts.push_back(floats({length, 4}, {next, next + 4 * length}));
      next += 4 * length;
    }
    return parts;
  }

  Expected by_definition() const {
    const std::vector<double> logit = values_of(logits);
    const std::vector<double> delta = values_of(deltas);
    const std::vector<double> corners = values_of(proposals);
    const std::vector<double> size = values_of(sizes);
    Expected expected;
    for (int64_t image = 0, row = 0; image < std::ssize(lengths); ++image) {
      Items items;
      for (const int64_t end = row + lengths[image]; row < end; ++row) {
        double total = 0;
        for (int64_t c = 0; c < kClasses; ++c) total += std::exp(logit[row * kClasses + c]);
        for (int64_t c = 1; c < kClasses; ++c) {
          const Corners d = row_of(delta, row * kClasses + c);
          const Corners box =
              clipped(moved(row_of(corners, row), {d[0] / 10, d[1] / 10, d[2] / 5, d[3] / 5}),
                      size[2 * image], size[2 * image + 1]);
          const auto score = static_cast<float>(std::exp(logit[row * kClasses + c]) / total);
          if (score > threshold && shorter_side(box) >= 0.01) items.push_back({box, score, c});
        }
      }
      expected.add_image(greedy_nms(items, 0.5, 100));
    }
    return expected;
  }

  Sizes lengths;
  int64_t rows;
  Array logits, deltas, proposals, sizes;
  double threshold = 0.05;
};

enum class Form : uint8_t { ListArgument, FixedList, Counts };

template <class Base>
class Postprocessing : public Base {
 protected:
  void expect_detections(const BoxHead& head, Form form, const Expected& expected) {
    this->reset();
    const Value logits = this->input(head.logits);
    const Value deltas = this->input(head.deltas);
    const Value sizes = this->input(head.sizes);
    const PostprocessOptions options{.score_thresh = this->real(head.threshold)};
    Detections found;
    if (form == Form::Counts) {
      const Value boxes = this->input(head.proposals);
      const Value counts = this->input(longs({std::ssize(head.lengths)}, head.lengths));
      found = postprocess_detections(logits, deltas, boxes, counts, sizes, options);
    } else if (form == Form::FixedList) {
      std::vector<Value> parts;
      for (const Array& part : head.split()) parts.push_back(this->input(part));
      found = postprocess_detections(logits, deltas, parts, sizes, options);
    } else {
      found =
          postprocess_detections(logits, deltas, this->input_list(head.split()), sizes, options);
    }
    EXPECT_EQ(checks_in(this->graph), form == Form::Counts ? 1 : 0);
    const std::vector<Array> results =
        this->run_all({found.boxes, found.scores, found.counts, found.labels});
    expect_rows(results, expected);
    EXPECT_TRUE(holds(results[3], {expected.rows()}, expected.labels));
  }
};
using Postprocess = Postprocessing<OnEachDevice>;
DETFUSE_ON_EACH_DEVICE(Postprocess);
using PostprocessOnCpu = Postprocessing<Fixture>;

TEST_P(Postprocess, AgreesWithTheDefinition) {
  BoxHead head({70, 0, 25});
  for (const double threshold : {0.0, 0.05, 0.3, 1.0}) {
    head.threshold = threshold;
    expect_detections(head, Form::ListArgument, head.by_definition());
  }
  expect_detections(BoxHead({0, 0}), Form::ListArgument, {.counts = {0, 0}});
}

TEST_P(Postprocess, TakesCountsAndIgnoresPadding) {
  BoxHead head({20, 0, 30});
  head.lengths = {20, 0, 12};
  expect_detections(head, Form::Counts, head.by_definition());
  expect_detections(BoxHead({}), Form::Counts, {});
  head.lengths = {20, 40, 0};
  EXPECT_ERROR(expect_detections(head, Form::Counts, {}), BoundsError,
               "the last row of counts[1] is 59, but proposals has 50 rows");
}

TEST_F(PostprocessOnCpu, KeepsEveryClassThatPassesAndSkipsBadRows) {
  BoxHead head({1, 2});
  head.proposals = floats({3, 4}, {0, 0, 9, 9, 1, 1, 5, 5, 2, 2, kInf, 6});
  head.deltas = filled({3, 28}, 0);
  std::vector<double> logits{-kInf, 0, 0, -kInf, 0, -kInf, 0, kNan};
  logits.resize(21);
  head.logits = floats({3, 7}, logits);
  // As many classes pass as can add up to 1.
  head.threshold = std::nextafter(0.25F, 0.0F);
  expect_detections(head, Form::FixedList,
                    {.boxes = {0, 0, 9, 9, 0, 0, 9, 9, 0, 0, 9, 9, 0, 0, 9, 9},
                     .scores = {0.25, 0.25, 0.25, 0.25},
                     .labels = {1, 2, 4, 6},
                     .counts = {4, 0}});
}

TEST_F(ProposalArguments, NamesABadArgument) {
  const auto of = [&](const Sizes& shape) { return input(random(shape)); };
  const Value scores = of({1, 2, 3, 4});
  const Value deltas = of({1, 8, 3, 4});
  const Value size = of({1, 2});
  const Value anchors = of({3, 4, 2, 4});
  EXPECT_ERROR(generate_proposals(scores, of({1, 4, 3, 4}), size, anchors, anchors), ShapeError,
               "bbox_deltas must be [B, 4 A, H, W] for scores [1, 2, 3, 4], got [1, 4, 3, 4]");
  EXPECT_ERROR(generate_proposals(scores, deltas, of({2, 2}), anchors, anchors), ShapeError,
               "img_size must hold (height, width) for each of 1 images, got shape [2, 2]");
  EXPECT_ERROR(generate_proposals(scores, deltas, size, anchors, anchors, {.eta = 0.9}), ShapeError,
               "eta must be at least 1");
  EXPECT_ERROR(filter_proposals(of({1, 9, 4}), of({1, 9}), size, {4, 4}), ShapeError,
               "num_anchors_per_level [4, 4] adds up to 8, but objectness is [1, 9]");
  EXPECT_ERROR(postprocess_detections(of({5, 3}), of({5, 4}), List{of({5, 4})}, size), ShapeError,
               "box_regression must be [R, 4 C] for class_logits [5, 3], got [5, 4]");
  EXPECT_ERROR(postprocess_detections(of({5, 3}), of({5, 12}), List{of({6, 4})}, size), ShapeError,
               "class_logits must be [R, C] for 6 proposals, got [5, 3]");
  EXPECT_ERROR(decode_boxes(of({5, 8}), of({5, 4})), ShapeError,
               "deltas must be [..., 4], got [5, 8]");
  EXPECT_ERROR(boxes_to_rois(of({5, 4}), of({2})), DTypeError, "counts must be integers");
}

}  // namespace
}  // namespace detfuse::test
