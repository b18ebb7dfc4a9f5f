#include "tests/cpp/csrc/ops/detection/reference.h"

namespace detfuse::test {
namespace {

constexpr double kLowest = std::numeric_limits<float>::lowest();

DETFUSE_DEVICE_SUITE(RoiPool);

TEST_P(RoiPool, TakesTheMaximumOfBinsWhoseCornersRoundAwayFromZero) {
  // Element (y, x) is 6 y + x. The boxes cover 1..4 x 1..3, hang over the far corner, miss the map,
  // are inverted, dwarf the map, and are not finite.
  const Value maps = input(iota({1, 1, 5, 6}));
  const Value boxes = input(floats({6, 5}, {0, 1,     1,     7,    5,    0, 8, 6,    14, 12,  //
                                            0, -9,    -9,    -3,   -3,   0, 6, 4,    2,  0,   //
                                            0, -1e30, -1e30, 3e30, 3e30, 0, 0, kNan, 4,  4}));
  EXPECT_TRUE(holds(run(roi_pool(maps, boxes, {2}, 0.5)), {6, 1, 2, 2},
                    {14, 16, 20, 22, 29, 0, 0, 0, 0,    0,    0,    0,  //
                     15, 15, 15, 15, 29, 0, 0, 0, kNan, kNan, kNan, kNan}));
}

TEST_P(RoiPool, SkipsNanAndGivesTheGradientToTheFirstMaximum) {
  const Value maps = input(floats({1, 2, 2, 3}, {kNan, 1, 5, 5, 2, 5,  //
                                                 kNan, kNan, kNan, -kInf, kNan, kNan}));
  const Value pooled = roi_pool(maps, input_list({floats({2, 4}, {0, 0, 2, 1, 0, 0, 1, 1})}), {1});
  EXPECT_EQ(checks_in(graph), 0);
  const std::vector<Array> results = run_all({pooled, grad({pooled}, {maps})[0]});
  EXPECT_TRUE(holds(results[0], {2, 2, 1, 1}, {5, kLowest, 5, kLowest}));
  EXPECT_TRUE(holds(results[1], {1, 2, 2, 3}, {0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0}));
}

TEST_P(RoiPool, RaisesForAnImageThatIsNotThere) {
  const Value maps = input(random({2, 1, 5, 6}));
  const Value pooled = roi_pool(maps, input(floats({1, 5}, {2, 0, 0, 3, 3})), {2}, 0.5);
  EXPECT_ERROR(run(pooled), BoundsError, "roi_pool: boxes[0, 0] is 2, but input has 2 images");
}

DETFUSE_DEVICE_SUITE(PsRoiAlign);

TEST_P(PsRoiAlign, IsAnAlignedRoiAlignInWhichEachBinHasItsOwnChannels) {
  const Value maps = input(random({2, 54, 4, 5}));
  const Value boxes = input(floats({4, 5}, {1, 0.5, 1, 9, 7, 0, -4, -4, 30, 30,  //
                                            0, 3,   3, 3, 3, 1, 2,  1,  6,  9}));
  const Value pooled = ps_roi_align(maps, boxes, {2, 3}, 0.5);
  const Value all = roi_align(maps, boxes, {2, 3}, 0.5, -1, true);
  const Value expected =
      compute(graph, {boxes.size(0), floor_divide(maps.size(1), 6), 2, 3},
              [&](const std::vector<Value>& at) {
                return load(all, {at[0], (at[1] * 2 + at[2]) * 3 + at[3], at[2], at[3]});
              });
  const std::vector<Array> results = run_all({pooled, expected});
  EXPECT_TRUE(same(results[0], results[1], 1e-6));
}

TEST_P(PsRoiAlign, NeedsWholeGroupsOfChannels) {
  const Value maps = input(random({1, 7, 4, 5}));
  EXPECT_ERROR(run(ps_roi_align(maps, input(random({1, 5}, 0, 1)), {2, 3})), ShapeError,
               "the channels of input must be a multiple of 2 * 3 bins, got [1, 7, 4, 5]");
}

/// One head of one channel, on a 2 x 2 and a 1 x 2 map, with one point a level.
class DeformableAttention : public OnEachDevice {
 protected:
  Value attend(const std::vector<double>& points) {
    const int64_t queries = std::ssize(points) / 4;
    value = input(floats({1, 6, 1, 1}, {1, 2, 3, 4, 10, 20}));
    const Value shapes = input(longs({2, 2}, {2, 2, 1, 2}));
    const Value starts = input(longs({2}, {0, 4}));
    locations = input(floats({1, queries, 1, 2, 1, 2}, points));
    weights = input(filled({1, queries, 1, 2, 1}, 0.5));
    return deformable_attention(value, shapes, starts, locations, weights);
  }

  Value value, locations, weights;
};
DETFUSE_ON_EACH_DEVICE(DeformableAttention);

TEST_P(DeformableAttention, BlendsEachLevelWithZerosOutsideIt) {
  const Value result = attend({0.5, 0.5, 0.25, 0.5, 0, 0, 1, 0.5, kNan, 0.5, 1e30, -kInf});
  EXPECT_TRUE(holds(run(result), {1, 3, 1}, {(2.5 + 10) / 2, (0.25 + 10) / 2, 0}));
}

TEST_P(DeformableAttention, SendsGradientsToValueLocationsAndWeights) {
  const Value result = attend({0.5, 0.5, kNan, 0.5});
  const std::vector<Array> gradients = run_all(grad({result}, {value, locations, weights}));
  EXPECT_TRUE(holds(gradients[0], {1, 6, 1, 1}, {0.125, 0.125, 0.125, 0.125, 0, 0}));
  EXPECT_TRUE(holds(gradients[1], {1, 1, 1, 2, 1, 2}, {1, 2, 0, 0}));
  EXPECT_TRUE(holds(gradients[2], {1, 1, 1, 2, 1}, {2.5, 0}));
}

TEST_P(DeformableAttention, RaisesForALevelThatIsNotWithinValue) {
  const Value result = attend({0.5, 0.5, 0.5, 0.5});
  const auto run_with = [&](const std::vector<int64_t>& shapes, int64_t start) {
    arguments[1] = longs({2, 2}, shapes);
    arguments[2] = longs({2}, {0, start});
    return run(result);
  };
  EXPECT_ERROR(run_with({2, 2, 1, 3}, 4), BoundsError,
               "the last key of level 1 is 6, but value has 6 keys");
  EXPECT_ERROR(run_with({2, 2, 65536, 65536}, 4), BoundsError, "level 1 is 4294967299");
  EXPECT_ERROR(run_with({2, 2, -1, -2}, 4), BoundsError, "spatial_shapes[1, 0] is -1");
  EXPECT_ERROR(run_with({2, INT64_MAX, 1, 2}, 4), BoundsError, "spatial_shapes[0, 1]");
  EXPECT_ERROR(run_with({2, 2, 1, 2}, -1), BoundsError, "level_start_index[1] is -1");
  EXPECT_TRUE(holds(run_with({2, 2, 0, 0}, 6), {1, 1, 1}, {1.25}));
}

DETFUSE_DEVICE_SUITE(Letterbox);

TEST_P(Letterbox, ScalesAndCentresEachImage) {
  const auto gray = [](int64_t height, int64_t width, const std::vector<double>& levels) {
    return array_of(DType::UInt8, {height, width, 1}, levels);
  };
  const List images = input_list({gray(1, 2, {0, 102}), gray(4, 1, {1, 2, 3, 4}), gray(0, 3, {})});
  const auto [batch, ratios, padding] = letterbox(images, {4}, {.color = {9}});
  EXPECT_EQ(checks_in(graph), 0);
  const std::vector<Array> results = run_all({batch, ratios, padding});
  EXPECT_TRUE(
      holds(results[0], {3, 4, 4, 1}, {9, 9, 9, 9, 0, 26, 77, 102, 0, 26, 77, 102, 9, 9, 9, 9,  //
                                       9, 1, 9, 9, 9, 2,  9,  9,   9, 3,  9,  9,   9, 4, 9, 9,  //
                                       9, 9, 9, 9, 9, 9,  9,  9,   9, 9,  9,  9,   9, 9, 9, 9}));
  EXPECT_TRUE(holds(results[1], {3, 2}, {2, 2, 1, 1, 4.0 / 3, 4.0 / 3}));
  EXPECT_TRUE(holds(results[2], {3, 2}, {0, 1, 1, 0, 0, 2}));
}

TEST_P(Letterbox, TrimsThePaddingOnlyIfAllImagesHaveOneSize) {
  const List images = input_list({random({5, 16, 3}), random({5, 16, 3})});
  const Value batch = letterbox(images, {32}, {.trim = true, .stride = 4}).images;
  EXPECT_EQ(run(batch).shape()[1], 12);
  arguments[0] = std::vector{random({5, 16, 3}), random({6, 16, 3}), random({1, 1, 3})};
  EXPECT_EQ(run(batch).shape()[1], 32);
}

TEST_P(Letterbox, RefusesWhatIsNoImageOfItsColor) {
  const List bytes = input_list({random({5, 6, 3}, 0, 256, DType::UInt8)});
  EXPECT_ERROR(letterbox(bytes, {8}, {.color = {0, 256, 0}}), ShapeError,
               "color must be in 0..255");
  EXPECT_ERROR(letterbox(bytes, {0}), ShapeError, "new_shape must be positive");
  EXPECT_ERROR(letterbox(input_list({random({3, 5, 6})}), {8}), ShapeError,
               "each image must be [H, W, 3] for a color of 3 entries, got [3, 5, 6]");
  EXPECT_ERROR(letterbox(input_list({longs({1, 1, 3}, {1, 2, 3})}), {8}), DTypeError,
               "integers of 8 or 16 bits");
}

}  // namespace
}  // namespace detfuse::test
