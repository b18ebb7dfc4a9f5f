#include <gmock/gmock.h>

#include "tests/cpp/csrc/ops/detection/reference.h"

namespace detfuse::test {
namespace {

using LanesOnCpu = Fixture;

TEST_F(LanesOnCpu, NamesABadArgument) {
  const auto of = [&](const Sizes& shape) { return input(random(shape)); };
  EXPECT_ERROR(lane_nms(of({3, 5}), of({3}), 1.0, 4), ShapeError, "with S > 0, got [3, 5]");
  EXPECT_ERROR(lane_nms(of({2, 3, 77}), of({3}), 1.0, 4), ShapeError,
               "lane_nms: scores must be [2, 3] for proposals [2, 3, 77], got [3]");
}

/// Lanes over five rows, each given as its first row, its length and its five values of x.
Array lanes_of(Sizes shape, const std::vector<std::array<double, 7>>& lanes) {
  std::vector<double> values;
  for (const std::array<double, 7>& lane : lanes) {
    values.insert(values.end(), {0, 0, lane[0] / 4, 0});
    values.insert(values.end(), lane.begin() + 1, lane.end());
  }
  shape.push_back(10);
  return floats(shape, values);
}

class LaneNms : public OnEachDevice {
 protected:
  std::vector<Array> keep(const Array& proposals, const Array& scores, double overlap,
                          int64_t top_k, double least = -1) {
    reset();
    const Value lanes = input(proposals);
    const Value ratings = input(scores);
    const Value distance = real(overlap);
    const Value most = integer(top_k);
    const KeptLanes kept = lane_nms(lanes, ratings, distance, most, real(least));
    EXPECT_EQ(checks_in(graph), 0);
    return run_all({kept.indices, kept.counts});
  }
};
DETFUSE_ON_EACH_DEVICE(LaneNms);

TEST_P(LaneNms, ComparesLanesOverTheRowsThatBothCover) {
  const Array lanes = lanes_of({1, 5}, {{0, 3, 10, 10, 10, 99, 99},
                                        {1, 9, 99, 12, 14, 50, 50},    // 3 from the first.
                                        {3, 2, 10, 10, 10, 99, 99},    // Shares no row with it.
                                        {-9, 11, 11, 99, 99, 99, 99},  // Covers rows 0 to 2.
                                        {2, 0, 10, 10, 10, 10, 10}});  // Covers none.
  const Array scores = floats({1, 5}, {5, 4, 3, 2, 1});
  EXPECT_TRUE(holds(keep(lanes, scores, 3, 6)[0], {1, 6}, {0, 1, 2, 3, 4, -1}));
  EXPECT_TRUE(holds(keep(lanes, scores, 3.5, 4)[0], {1, 4}, {0, 2, 3, 4}));
  EXPECT_TRUE(holds(keep(lanes, scores, 99, 4)[0], {1, 4}, {0, 2, 4, -1}));
  EXPECT_TRUE(holds(keep(lanes, scores, 3, 3, 3)[0], {1, 3}, {0, 1, -1}));
  EXPECT_TRUE(holds(keep(lanes, scores, 3, 0)[1], {1}, {0}));
  EXPECT_TRUE(holds(keep(random({2, 0, 10}), random({2, 0}), 3, 1)[0], {2, 1}, {-1, -1}));
}

TEST_P(LaneNms, AgreesWithAPlainGreedyLoop) {
  constexpr int64_t kImages = 2, kLanes = 300, kRows = 12, kWidth = 5 + kRows, kSlots = 40;
  std::vector<double> table = values_of(random({kImages, kLanes, kWidth}, 0, 1));
  const std::vector<double> scores = values_of(random({kImages, kLanes}, 0, 50, DType::Int32));
  for (auto lane = table.begin(); lane != table.end(); lane += kWidth) {
    lane[4] = std::floor(lane[4] * kRows) + 2;
    for (int64_t row = 0; row < kRows; ++row)
      lane[5 + row] = std::floor(200 * lane[0] + 9 * lane[5 + row]);
  }
  const auto are_close = [&](int64_t one, int64_t other) {
    const double* a = &table[one * kWidth];
    const double* b = &table[other * kWidth];
    const int64_t start_a = std::lround(a[2] * (kRows - 1));
    const int64_t start_b = std::lround(b[2] * (kRows - 1));
    const int64_t end = std::min({start_a + std::lround(a[4]), start_b + std::lround(b[4]), kRows});
    double slack = 0;
    for (int64_t row = std::max(start_a, start_b); row < end; ++row) {
      slack += 15 - std::abs(a[5 + row] - b[5 + row]);
    }
    return slack > 0;
  };

  std::vector<double> indices;
  std::vector<double> counts;
  for (int64_t first = 0; first < kImages * kLanes; first += kLanes) {
    Items items;
    for (int64_t i = first; i < first + kLanes; ++i) {
      if (scores[i] > 5) items.push_back({.score = static_cast<float>(scores[i]), .index = i});
    }
    std::vector<int64_t> kept;
    for (const Scored& item : best(items)) {
      const auto removes = [&](int64_t earlier) { return are_close(first + earlier, item.index); };
      if (kept.size() < kSlots && std::ranges::none_of(kept, removes)) {
        kept.push_back(item.index - first);
      }
    }
    counts.push_back(kept.size());
    kept.resize(kSlots, -1);
    indices.insert(indices.end(), kept.begin(), kept.end());
  }
  const std::vector<Array> found = keep(floats({kImages, kLanes, kWidth}, table),
                                        floats({kImages, kLanes}, scores), 15, kSlots, 5);
  EXPECT_TRUE(holds(found[0], {kImages, kSlots}, indices));
  EXPECT_TRUE(holds(found[1], {kImages}, counts));
}

TEST_F(LanesOnCpu, OneImageGivesOnlyItsGoodLanes) {
  const Value lanes = input(lanes_of({6}, {{0, 5, 1, 1, 1, 1, 1},
                                           {kNan, 5, 1, 1, 1, 1, 1},
                                           {0, kInf, 1, 1, 1, 1, 1},
                                           {0, 5, 1, kNan, 1, 1, 1},
                                           {0, 4, 1, 1, 1, 1, kNan},  // It ends before the NaN.
                                           {0, 5, 1, 1, 1, 1, 1}}));
  const KeptLanes kept = lane_nms(lanes, input(floats({6}, {kNan, 5, 4, 3, 2, 1})), 10.0, 4);
  const std::vector<Array> found = run_all({kept.indices, kept.counts});
  EXPECT_TRUE(holds(found[0], {1}, {4}));
  EXPECT_TRUE(holds(found[1], {}, {1}));
}

}  // namespace
}  // namespace detfuse::test
