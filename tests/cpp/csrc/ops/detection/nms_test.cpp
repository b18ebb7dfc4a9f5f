#include "tests/cpp/csrc/ops/detection/reference.h"

namespace detfuse::test {
namespace {

constexpr int64_t kNoLimit = INT32_MAX;
using Kept = std::vector<double>;

Array box_list(const std::vector<double>& values) {
  return floats({std::ssize(values) / 4, 4}, values);
}
Array list_of(const std::vector<double>& values) { return floats({std::ssize(values)}, values); }

/// Thresholds and limits are arguments, so that the cases of a suite share their kernels.
class Nms : public OnEachDevice {
 protected:
  Kept keep(const Array& boxes, const Array& scores, double threshold, int64_t limit = kNoLimit,
            const std::optional<Array>& classes = {}) {
    reset();
    const Value rows = input(boxes);
    const Value ratings = input(scores);
    const Value t = real(threshold);
    const Value most = integer(limit);
    const Array kept = run(classes ? batched_nms(rows, ratings, input(*classes), t, most)
                                   : nms(rows, ratings, t, most));
    EXPECT_EQ(kept.dtype(), DType::Int64);
    EXPECT_EQ(kept.rank(), 1);
    EXPECT_EQ(checks_in(graph), 0);
    return values_of(kept);
  }
};
DETFUSE_ON_EACH_DEVICE(Nms);

class DetectNms : public OnEachDevice {
 protected:
  std::vector<Array> detect(const Array& boxes, const Array& scores, double least, int64_t top_k,
                            int64_t slots) {
    reset();
    const Value rows = input(boxes);
    const Value table = input(scores);
    const Value threshold = real(least);
    const Value pre_top_k = integer(top_k);
    const Detections found = detect_nms(rows, table, threshold, 0.5, pre_top_k, integer(slots));
    EXPECT_EQ(checks_in(graph), 0);
    EXPECT_TRUE(graph.program({}).counts.empty());
    return run_all({found.boxes, found.scores, found.labels, found.counts});
  }
};
DETFUSE_ON_EACH_DEVICE(DetectNms);

using NmsOnCpu = Fixture;

TEST_P(Nms, OnlyKeptBoxesRemoveOthers) {
  // Each box has an IoU of 2/3 with the next, and of 3/7 with the one after.
  const Array chain = box_list({0, 0, 10, 10, 2, 0, 12, 10, 4, 0, 14, 10, 6, 0, 16, 10});
  EXPECT_EQ(keep(chain, list_of({4, 3, 2, 1}), 0.5), (Kept{0, 2}));
  EXPECT_EQ(keep(chain, list_of({1, 4, 2, 3}), 0.5), (Kept{1, 3}));
  EXPECT_EQ(keep(chain, list_of({1, 4, 2, 3}), 0.7), (Kept{1, 3, 2, 0}));
  EXPECT_EQ(keep(chain, list_of({1, 4, 2, 3}), 0.7, 3), (Kept{1, 3, 2}));
  EXPECT_EQ(keep(chain, list_of({1, 4, 2, 3}), 0.7, 0), Kept{});
}

TEST_P(Nms, TakesTheLowerIndexAmongEqualScores) {
  const Array boxes = box_list({0, 0, 1, 1, 5, 5, 6, 6, 0, 0, 1, 1, 5, 5, 6, 6});
  EXPECT_EQ(keep(boxes, list_of({-0.0, 0, 0, -0.0}), 0.5), (Kept{0, 1}));
}

TEST_P(Nms, KeepsABoxWhoseIouEqualsTheThreshold) {
  const Array boxes = box_list({0, 0, 10, 1, 0, 0, 3, 1});
  EXPECT_EQ(keep(boxes, list_of({2, 1}), 0.3), (Kept{0, 1}));
  EXPECT_EQ(keep(boxes, list_of({2, 1}), std::nextafter(0.3F, 0.0F)), Kept{0});
  EXPECT_EQ(keep(box_list({4, 4, 4, 4, 4, 4, 4, 4}), list_of({2, 1}), 0), (Kept{0, 1}));
}

TEST_P(Nms, IgnoresNanScoresAndBoxesThatAreNotFinite) {
  const Array boxes = box_list({0, 0, 9, 9, 0,  kNan, 9,  9,  0,  0,  kInf, 9, 0, 0, 9, 9,  //
                                0, 0, 9, 9, 20, 20,   29, 29, 40, 40, 49,   49});
  EXPECT_EQ(keep(boxes, list_of({kNan, 9, 8, 7, 6, -kInf, kInf}), 0.5), (Kept{6, 3, 5}));
  EXPECT_EQ(keep(boxes, filled({7}, kNan), 0.5), Kept{});
}

TEST_P(Nms, GivesNothingForNoBoxes) {
  EXPECT_EQ(keep(box_list({}), list_of({}), 0.5), Kept{});
  EXPECT_EQ(keep(box_list({}), list_of({}), 0.5, kNoLimit, longs({0}, {})), Kept{});
}

TEST_P(Nms, ComparesClassesRatherThanShiftingBoxes) {
  const Array boxes = box_list({0, 0, 10, 10, -11, -11, -1, -1, 0, 0, 10, 10, 0, 0, 10, 10});
  const Array classes = longs({4}, {0, 1, int64_t{1} << 40, 0});
  EXPECT_EQ(keep(boxes, list_of({4, 3, 2, 1}), 0.5, kNoLimit, classes), (Kept{0, 1, 2}));
}

TEST_P(Nms, AgreesWithAPlainGreedyLoop) {
  constexpr int64_t kBoxes = 700;
  const Array boxes = random_boxes({kBoxes}, 100);
  // Whole numbers, so that there are ties.
  const std::vector<double> scores = values_of(random({kBoxes}, 0, 200, DType::Int32));
  const Array classes = random({kBoxes}, -1, 2, DType::Int64);
  const std::vector<double> corners = values_of(boxes);
  const std::vector<double> labels = values_of(classes);
  for (const bool by_class : {false, true}) {
    Items items;
    for (int64_t i = 0; i < kBoxes; ++i) {
      items.push_back({row_of(corners, i), static_cast<float>(scores[i]),
                       by_class ? static_cast<int64_t>(labels[i]) : 0, i});
    }
    for (const auto& [threshold, limit] : {std::pair(0.2F, kNoLimit), {0.6F, 290}}) {
      Kept expected;
      for (const Scored& item : greedy_nms(items, threshold, limit)) expected.push_back(item.index);
      EXPECT_EQ(keep(boxes, list_of(scores), threshold, limit,
                     by_class ? std::optional(classes) : std::nullopt),
                expected);
    }
  }
}

TEST_F(NmsOnCpu, ComputesHalfBoxesInFloat32AndTakesIntegers) {
  // The areas are past float16's range.
  const std::vector<double> corners{0, 0, 400, 400, 0, 0, 400, 380, 300, 300, 700, 700};
  for (const DType type : {DType::Float16, DType::Int32, DType::Float64}) {
    reset();
    const Value boxes = input(array_of(type, {3, 4}, corners));
    EXPECT_TRUE(holds(run(nms(boxes, input(array_of(type, {3}, {1, 2, -3})), 0.5)), {2}, {1, 2}));
  }
}

TEST_F(NmsOnCpu, ReadsAnyLayout) {
  const Array boxes = random_boxes({40}, 50);
  const Array scores = random({40});
  const auto keep = [&](const Array& rows, const Array& ratings) {
    reset();
    const Value x = input(rows);
    return run(nms(x, input(ratings), 0.3));
  };
  const Array expected = keep(boxes, scores);
  for (const Layout layout : {Layout::ColumnMajor, Layout::Reversed, Layout::OffsetByOne}) {
    EXPECT_TRUE(same(keep(relaid(boxes, layout), relaid(scores, layout)), expected));
  }
}

TEST_F(NmsOnCpu, TakesMemoryInProportionToTheBoxes) {
  constexpr int64_t kBoxes = 400'000;
  const Value boxes = graph.input("boxes", DType::Float32, {kAny, 4});
  const Value scores = graph.input("scores", DType::Float32, {kAny});
  const Pipeline pipeline = graph.compile({nms(boxes, scores, 0.5, graph.integer("limit"))});
  std::vector<double> equal;
  std::vector<double> disjoint;
  for (int64_t i = 0; i < kBoxes; ++i) {
    equal.insert(equal.end(), {0, 0, 1, 1});
    disjoint.insert(disjoint.end(), {2.0 * i, 0, 2.0 * i + 1, 1});
  }
  const std::vector<Argument> heap{box_list(equal), iota({kBoxes}), kNoLimit};
  for (const char* target : {"cpu", "sm_90"}) {
    EXPECT_LT(pipeline.explain(heap, target).scratch_bytes, 100 * kBoxes) << target;
  }
  EXPECT_TRUE(holds(pipeline(heap)[0], {1}, {kBoxes - 1}));
  EXPECT_TRUE(
      holds(pipeline({box_list(disjoint), filled({kBoxes}, 1), int64_t{3}})[0], {3}, {0, 1, 2}));

  disjoint.resize(size_t{4} * 40'000);
  EXPECT_TRUE(same(pipeline({box_list(disjoint), filled({40'000}, 1), kNoLimit})[0],
                   iota({40'000}, DType::Int64)));
}

TEST_F(NmsOnCpu, NamesABadArgument) {
  const Value boxes = input(random({3, 4}));
  const Value scores = input(random({3}));
  EXPECT_ERROR(nms(input(random({3, 5})), scores, 0.5), ShapeError,
               "nms: boxes must be [N, 4], got [3, 5]");
  EXPECT_ERROR(nms(boxes, input(random({2})), 0.5), ShapeError,
               "scores must be [N] for boxes [3, 4], got [2]");
  EXPECT_ERROR(batched_nms(boxes, scores, boxes, 0.5), ShapeError, "idxs must be [N]");
  EXPECT_ERROR(nms(boxes, scores > 0, 0.5), DTypeError, "scores must hold numbers");
  EXPECT_ERROR(nms(boxes, scores, 0.5, -1), ShapeError, "max_output must not be negative, got -1");
  EXPECT_ERROR(detect_nms(unsqueeze(boxes, 0), input(random({1, 2, 5})), 0.1, 0.5, 10, 10),
               ShapeError, "scores must be [B, N, C] for boxes [1, 3, 4], got [1, 2, 5]");
}

TEST_P(DetectNms, PadsWhatEachImageKeeps) {
  const Array boxes = floats({2, 3, 4}, {0, 0, 10, 10, 1, 0, 11, 10, kNan, 0, 5, 5,  //
                                         0, 0, 10, 10, 1, 0, 11, 10, 0,    0, 5, 5});
  const Array scores = floats({2, 3, 2}, {0.75, 0.25, 0.5, 0.5, 1, 1,  //
                                          0.25, kNan, 0, 0, 0, 0});
  const std::vector<Array> found = detect(boxes, scores, 0.25, 100, 3);
  std::vector<double> corners{0, 0, 10, 10, 1, 0, 11, 10};
  corners.resize(24);
  EXPECT_TRUE(holds(found[0], {2, 3, 4}, corners));
  EXPECT_TRUE(holds(found[1], {2, 3}, {0.75, 0.5, 0, 0, 0, 0}));
  EXPECT_TRUE(holds(found[2], {2, 3}, {0, 1, -1, -1, -1, -1}));
  EXPECT_TRUE(holds(found[3], {2}, {2, 0}));
}

TEST_P(DetectNms, TakesNoImagesNoBoxesAndNoClasses) {
  EXPECT_TRUE(holds(detect(random({0, 5, 4}), random({0, 5, 2}), 0, 9, 2)[0], {0, 2, 4}, {}));
  EXPECT_TRUE(holds(detect(random({1, 0, 4}), random({1, 0, 2}), 0, 9, 2)[2], {1, 2}, {-1, -1}));
  EXPECT_TRUE(holds(detect(random({1, 5, 4}), random({1, 5, 0}), 0, 9, 2)[2], {1, 2}, {-1, -1}));
}

TEST_P(DetectNms, AgreesWithAPlainGreedyLoop) {
  constexpr int64_t kImages = 3, kBoxes = 150, kClasses = 5, kSlots = 260;
  const Array boxes = random_boxes({kImages, kBoxes}, 60);
  const Array scores = random({kImages, kBoxes, kClasses}, 0, 1);
  const std::vector<double> corners = values_of(boxes);
  const std::vector<double> ratings = values_of(scores);
  // The limit decides in the first case, and the threshold in the second.
  for (const auto& [least, top_k] : {std::pair(0.1F, 400), {0.8F, 1000}}) {
    Expected expected;
    std::vector<double> counts;
    for (int64_t image = 0; image < kImages; ++image) {
      Items items;
      for (int64_t i = image * kBoxes * kClasses; i < (image + 1) * kBoxes * kClasses; ++i) {
        const auto score = static_cast<float>(ratings[i]);
        if (score > least) items.push_back({row_of(corners, i / kClasses), score, i % kClasses});
      }
      items = greedy_nms(best(items, top_k), 0.5, kSlots);
      counts.push_back(items.size());
      items.resize(kSlots, {.label = -1});
      expected.add_image(items);
    }
    const std::vector<Array> found = detect(boxes, scores, least, top_k, kSlots);
    EXPECT_TRUE(holds(found[0], {kImages, kSlots, 4}, expected.boxes));
    EXPECT_TRUE(holds(found[1], {kImages, kSlots}, expected.scores));
    EXPECT_TRUE(holds(found[2], {kImages, kSlots}, expected.labels));
    EXPECT_TRUE(holds(found[3], {kImages}, counts));
  }
}

TEST_F(NmsOnCpu, DecodesEachBoxOnceForAllItsClasses) {
  const Value deltas = input(filled({1, 1000, 4}, 0));
  const Value anchors = input(filled({1000, 4}, 0));
  const Value scores = input(filled({1, 1000, 80}, 0));
  const Plan plan =
      explain({detect_nms(decode_boxes(deltas, anchors), scores, 0.1, 0.5, 100, 10).boxes});
  EXPECT_EQ(plan.kernels[0].ops, std::vector<std::string>{"decode_boxes"});
  for (size_t i = 1; i < plan.kernels.size(); ++i)
    EXPECT_EQ(plan.kernels[i].ops, std::vector<std::string>{"detect_nms"});
}

}  // namespace
}  // namespace detfuse::test
