#include <gmock/gmock.h>

#include "tests/cpp/detection/reference.h"

namespace detfuse::test {
namespace {

class PasteMasks : public OnEachDevice {
 protected:
  Array paste(const Array& masks, const Array& boxes, int64_t height, int64_t width,
              double threshold) {
    reset();
    const Value cells = input(masks);
    const Value rows = input(boxes);
    const Shape shape{integer(height), integer(width)};
    const Value pasted = paste_masks(cells, rows, shape, real(threshold));
    EXPECT_EQ(checks_in(graph), 0);
    return run(pasted);
  }
};
INSTANTIATE_TEST_SUITE_P(, PasteMasks, testing::Values(Device::cpu(), Device::cuda()),
                         name_of_device);

/// Every pixel of every image, as a sum over the mask's cells in float64.
std::vector<double> stretched(const Array& masks, const Array& boxes, int64_t height,
                              int64_t width) {
  const int64_t rows = masks.shape()[1];
  const int64_t columns = masks.shape()[2];
  const std::vector<double> cells = values_of(masks);
  const std::vector<double> corners = values_of(boxes);
  const auto share = [](int64_t pixel, double from, double to, int64_t cell, int64_t size) {
    return std::max(0.0, 1 - std::abs((pixel + 0.5 - from) / (to - from) * size - 0.5 - cell));
  };
  std::vector<double> pixels(masks.shape()[0] * height * width);
  for (int64_t i = 0; i < std::ssize(pixels); ++i) {
    const int64_t k = i / (height * width);
    const Corners box = row_of(corners, k);
    for (int64_t cell = 0; cell < rows * columns; ++cell) {
      pixels[i] += cells[k * rows * columns + cell] *
                   share(i / width % height, box[1], box[3], cell / columns, rows) *
                   share(i % width, box[0], box[2], cell % columns, columns);
    }
  }
  return pixels;
}

TEST_P(PasteMasks, StretchesAMaskOverItsBox) {
  // Along x the mask reads 0, .25, .75, .75, .25, 0, 0, 0.
  const Array mask = floats({1, 1, 2}, {1, 0});
  const Array box = floats({1, 4}, {2, 1, 6, 2});
  const auto only_row = [](const std::vector<double>& row) {
    std::vector<double> pixels(24);
    std::ranges::copy(row, pixels.begin() + 8);
    return pixels;
  };
  const Array hard = paste(mask, box, 3, 8, 0.75);
  EXPECT_EQ(hard.dtype(), DType::Bool);
  EXPECT_TRUE(holds(hard, {1, 3, 8}, only_row({0, 0, 1, 1})));
  EXPECT_TRUE(holds(paste(mask, box, 3, 8, 0.25), {1, 3, 8}, only_row({0, 1, 1, 1, 1})));
  EXPECT_TRUE(same(paste(mask, box, 3, 8, 0), filled({1, 3, 8}, 1, DType::Bool)));
  const Array soft = paste(mask, box, 3, 8, -1);
  EXPECT_EQ(soft.dtype(), DType::UInt8);
  EXPECT_TRUE(holds(soft, {1, 3, 8}, only_row({0, 63, 191, 191, 63})));
}

TEST_P(PasteMasks, AgreesWithSamplingTheWholeImage) {
  // A coarse mask reaches far past its box. The boxes are inside, across the edges, outside,
  // inverted, smaller than a pixel and far larger than the image.
  const Array masks = random({7, 3, 2}, 0, 1);
  const Array boxes = floats({7, 4}, {30.2, 11,  71.9, 28.4, -20,  -9,   14,  12, 80,   25,  //
                                      140,  70,  103,  5,    160,  30,   66,  31, 22.5, 8,   //
                                      40.3, 7.4, 40.9, 7.7,  -1e6, -3e5, 2e6, 4e5});
  const std::vector<double> exact = stretched(masks, boxes, 37, 101);
  for (const double threshold : {1e-4, 0.5}) {
    const std::vector<double> found = values_of(paste(masks, boxes, 37, 101, threshold));
    ASSERT_EQ(found.size(), exact.size());
    for (size_t i = 0; i < exact.size(); ++i) {
      if (std::abs(exact[i] - threshold) < 1e-5) continue;
      ASSERT_EQ(found[i], exact[i] >= threshold) << "pixel " << i << " at " << threshold;
    }
  }
}

TEST_P(PasteMasks, SamplesOnlyNearEachBox) {
  for (const double threshold : {0.5, -1.0}) {
    reset();
    const Value masks = input(random({2, 28, 28}));
    const Value boxes = input(random({2, 4}));
    const Plan plan = explain({paste_masks(masks, boxes, {800, 1216}, real(threshold))});
    ASSERT_EQ(plan.kernels.size(), 1);
    EXPECT_THAT(plan.kernels[0].schedule, testing::HasSubstr("only where its mask allows"));
  }
}

TEST_P(PasteMasks, PastesNothingForABoxThatIsEmptyOrNotFinite) {
  const Array boxes =
      floats({4, 4}, {2.5, 0, 2.5, 4, 0, kNan, 4, 4, -kInf, 0, kInf, 4, 1, 1, 1, 1});
  const Array masks = filled({4, 2, 2}, 1);
  EXPECT_TRUE(same(paste(masks, boxes, 4, 5, 0.1), filled({4, 4, 5}, 0, DType::Bool)));
  EXPECT_TRUE(same(paste(masks, boxes, 4, 5, 0), filled({4, 4, 5}, 1, DType::Bool)));
}

TEST_P(PasteMasks, TakesNoMasksAndEmptyAxes) {
  const Array box = floats({1, 4}, {0, 0, 2, 2});
  EXPECT_TRUE(
      same(paste(random({0, 2, 2}), random({0, 4}), 4, 5, 0.5), filled({0, 4, 5}, 0, DType::Bool)));
  EXPECT_TRUE(holds(paste(random({1, 2, 2}), box, 4, 0, 0.5), {1, 4, 0}, {}));
  EXPECT_TRUE(holds(paste(random({1, 0, 2}), box, 1, 2, 0.5), {1, 1, 2}, {0, 0}));
}

using MasksAndLanes = Fixture;

TEST_F(MasksAndLanes, NamesABadArgument) {
  const auto of = [&](const Sizes& shape) { return input(random(shape)); };
  EXPECT_ERROR(paste_masks(of({2, 1, 4, 4}), of({2, 4}), {8, 8}), ShapeError,
               "paste_masks: masks must be [K, MH, MW] for boxes [2, 4], got [2, 1, 4, 4]");
  EXPECT_ERROR(paste_masks(of({2, 4, 4}), of({2, 4}), {8, -8}), ShapeError,
               "image_shape must not be negative");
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
INSTANTIATE_TEST_SUITE_P(, LaneNms, testing::Values(Device::cpu(), Device::cuda()), name_of_device);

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

TEST_F(MasksAndLanes, OneImageGivesOnlyItsGoodLanes) {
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
