#include <cmath>

#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(BoxIou);
DETFUSE_DEVICE_SUITE(RoiAlign);
DETFUSE_DEVICE_SUITE(MultiscaleRoiAlign);
DETFUSE_DEVICE_SUITE(LaneAnchors);
using DetectionArguments = Fixture;

/// Rows of (image, x1, y1, x2, y2).
Array rois(const std::vector<double>& values) {
  return floats({static_cast<int64_t>(values.size() / 5), 5}, values);
}

/// Boxes on `images` images, some of them partly or wholly outside [0, extent)^2.
Array random_rois(int64_t count, int images, double extent) {
  std::vector<double> values = values_of(random({count, 5}, 0, 1));
  for (size_t i = 0; i < values.size(); i += 5) {
    values[i] = std::floor(values[i] * images);
    for (const size_t axis : {i + 1, i + 2}) {
      values[axis] = (1.6 * values[axis] - 0.5) * extent;
      values[axis + 2] = values[axis] + values[axis + 2] * values[axis + 2] * extent;
    }
  }
  return rois(values);
}

/// ROIAlign by its definition, in float64 and visiting every sample. It is separable, so each bin
/// is a weight for each row times a weight for each column.
Array roi_align_by_definition(const Array& input, const Array& boxes, int64_t bins, double scale,
                              int ratio, bool aligned) {
  const auto weights = [&](double from, double to, int64_t bin, int64_t size) {
    const double length = std::max((to - from) * scale, aligned ? -kInf : 1.0) / bins;
    const double count = ratio > 0 ? ratio : std::ceil(length);
    std::vector<double> result(size);
    for (int i = 0; i < count; ++i) {
      const double x = from * scale - (aligned ? 0.5 : 0) + (bin + (i + 0.5) / count) * length;
      if (x < -1 || x > size) continue;
      for (int64_t j = 0; j < size; ++j) {
        result[j] += std::max(0.0, 1 - std::abs(std::clamp(x, 0.0, size - 1.0) - j)) / count;
      }
    }
    return result;
  };
  const std::vector<double> pixels = values_of(input);
  const std::vector<double> table = values_of(boxes);
  const int64_t channels = input.shape()[1];
  const int64_t height = input.shape()[2];
  const int64_t width = input.shape()[3];
  std::vector<double> out;
  for (size_t k = 0; k < table.size(); k += 5) {
    for (int64_t cell = 0; cell < channels * bins * bins; ++cell) {
      const auto rows = weights(table[k + 2], table[k + 4], cell / bins % bins, height);
      const auto columns = weights(table[k + 1], table[k + 3], cell % bins, width);
      const int64_t plane = static_cast<int64_t>(table[k]) * channels + cell / (bins * bins);
      double total = 0;
      for (int64_t i = 0; i < height * width; ++i) {
        total += rows[i / width] * columns[i % width] * pixels[plane * height * width + i];
      }
      out.push_back(total);
    }
  }
  return floats({boxes.shape()[0], channels, bins, bins}, out);
}

TEST_P(BoxIou, IsOverlapOverUnion) {
  const Value a = input(floats({2, 4}, {0, 0, 10, 10, 4, 4, 4, 4}));
  const Value b = input(floats({5, 4}, {0, 0, 10, 3, 5,    5, 15, 15, 10, 0, 20, 10,  //
                                        4, 4, 4,  4, kNan, 0, 1,  1}));
  const ir::Program program = graph.program({box_iou(a, b)});
  EXPECT_TRUE(
      holds(run(program, arguments)[0], {2, 5}, {0.3, 25.0 / 175, 0, 0, kNan, 0, 0, 0, 0, kNan}));
  EXPECT_TRUE(holds(run(program, {iota({0, 4}), iota({3, 4})})[0], {0, 3}, {}));
  EXPECT_TRUE(holds(run(program, {iota({1, 4}), iota({0, 4})})[0], {1, 0}, {}));
}

TEST_P(BoxIou, AreasOfHalfBoxesDoNotOverflow) {
  const Value boxes = input(array_of(DType::Float16, {2, 4}, {0, 0, 400, 400, 0, 0, 400, 200}));
  EXPECT_TRUE(same(run(box_iou(boxes, boxes)), floats({2, 2}, {1, 0.5, 0.5, 1})));
}

TEST_F(DetectionArguments, BoxesComeInThreeFormatsAndAnyNumberType) {
  const Value a = input(longs({1, 4}, {2, 2, 4, 4}));
  const Value b = input(longs({1, 4}, {2, 2, 8, 4}));
  const auto out = run_all({box_iou(a, b), box_iou(a + 1, b, "xywh"), box_iou(a, b, "cxcywh")});
  EXPECT_TRUE(same(out[0], floats({1, 1}, {4.0 / 12})));
  EXPECT_TRUE(same(out[1], floats({1, 1}, {15.0 / 42})));
  EXPECT_TRUE(same(out[2], floats({1, 1}, {0.5})));
}

// On iota({1, 1, 8, 8}) the value at (x, y) is 8 y + x, so a bin's mean is that at its centre.

TEST_P(RoiAlign, AlignedAdaptiveBinsAverageTheMap) {
  const Value x = input(iota({1, 1, 8, 8}));
  const Value boxes = input(rois({0, 2, 2, 10, 14}));
  const ir::Program program = graph.program({roi_align(x, boxes, {2}, real(0.5), -1, true)});
  const auto pooled = [&](const Array& map, const std::vector<double>& box) {
    return run(program, {map, rois(box), 1.0})[0];
  };
  EXPECT_TRUE(holds(run(program, arguments)[0], {1, 1, 2, 2}, {17.5, 19.5, 41.5, 43.5}));

  const Array map = iota({1, 1, 8, 8});
  const Array zeros = filled({1, 1, 2, 2}, 0);
  EXPECT_TRUE(same(pooled(map, {0, 3, 3, 3, 3}), zeros)) << "a box of no size has no samples";
  EXPECT_TRUE(same(pooled(map, {0, 6, 6, 2, 2}), zeros)) << "nor has an inverted one";
  EXPECT_TRUE(same(pooled(map, {0, 6, 2, 2, 6}), zeros)) << "nor one inverted on one axis";
  EXPECT_TRUE(same(pooled(map, {0, 20, 20, 30, 30}), zeros)) << "samples off the map are 0";
  EXPECT_TRUE(same(pooled(iota({1, 1, 0, 8}), {0, 0, 0, 4, 4}), zeros)) << "an empty map";
  EXPECT_TRUE(holds(pooled(map, {}), {0, 1, 2, 2}, {}));
  EXPECT_TRUE(holds(pooled(iota({0, 1, 8, 8}), {}), {0, 1, 2, 2}, {}));
}

TEST_P(RoiAlign, AFixedRatioSamplesPointsAndInvertedBoxes) {
  const Value x = input(iota({1, 1, 8, 8}));
  const Value boxes = input(rois({0, 3, 3, 3, 3, 0, 6, 6, 2, 2}));
  EXPECT_TRUE(
      holds(run(roi_align(x, boxes, {1, 2}, 1, 2, true)), {2, 1, 1, 2}, {22.5, 22.5, 32.5, 30.5}));
}

TEST_P(RoiAlign, UnalignedBoxesAreAtLeastOnePixelAndReachOnePastTheEdge) {
  const Value x = input(iota({1, 1, 8, 8}));
  // Each has one sample: at (3.5, 3.5), then on row 2 at x = -1, -1.25, 8 and 8.25.
  const Value boxes = input(rois({0,  3,   3, 3,   3,   0, -1.5, 1.5, -0.5, 2.5, 0, -1.75, 1.5,
                                  -1, 2.5, 0, 7.5, 1.5, 8, 2.5,  0,   7.75, 1.5, 8, 2.5}));
  EXPECT_TRUE(holds(run(roi_align(x, boxes, {1})), {5, 1, 1, 1}, {31.5, 16, 0, 23, 0}));
}

TEST_P(RoiAlign, AgreesWithItsDefinition) {
  const Array map = random({2, 19, 11, 13}, -2, 2);
  const Array boxes = random_rois(23, 2, 48);
  for (const bool aligned : {false, true}) {
    for (const int ratio : {-1, 2}) {
      reset();
      const Value x = input(map);
      EXPECT_TRUE(same(run(roi_align(x, input(boxes), {3}, 0.25, ratio, aligned)),
                       roi_align_by_definition(map, boxes, 3, 0.25, ratio, aligned), 1e-4))
          << "aligned " << aligned << ", sampling_ratio " << ratio;
    }
  }
}

TEST_P(RoiAlign, ABoxThatIsNotFiniteGivesARowOfNan) {
  const Value x = input(filled({1, 1, 4, 4}, 3));
  const Value boxes = input(rois({0, kNan, 0, 2, 2, 0, 0, 0, 2, 2, 0, 0, -kInf, 2, kInf}));
  EXPECT_TRUE(holds(run(roi_align(x, boxes, {1})), {3, 1, 1, 1}, {kNan, 3, kNan}));
}

TEST_P(RoiAlign, HugeBoxesCostNoMoreThanTheMap) {
  // Samples are 1 apart, at halves, and 17 x 17 of them are in [-1, 16]^2.
  const Value x = input(filled({1, 1, 16, 16}, 1e12));
  const Value boxes = input(rois({0, -2500, -2500, 2500, 2500, 0, -5e5,  -5e5, 5e5,  5e5,
                                  0, 0,     0,     1e30, 1e30, 0, -3e38, 0,    3e38, 4}));
  EXPECT_TRUE(holds(run(roi_align(x, boxes, {1})), {4, 1, 1, 1}, {289e12 / 25e6, 289, 0, 0}, 1e-5));
}

TEST_P(RoiAlign, ABadImageIndexRaisesAndTheNextCallWorks) {
  const Array map = floats({2, 1, 1, 1}, {5, 7});
  const Value x = input(map);
  const ir::Program program = graph.program({roi_align(x, input(rois({})), {1})});
  const auto pooled = [&](const Array& images, double image) {
    return run(program, {images, rois({0, 0, 0, 1, 1, image, 0, 0, 1, 1})})[0];
  };
  EXPECT_ERROR(pooled(map, 2), BoundsError,
               "roi_align: boxes[1, 0] is 2, but input has 2 images (valid: 0..1)");
  EXPECT_ERROR(pooled(map, -1), BoundsError, "boxes[1, 0] is -1");
  EXPECT_ERROR(pooled(map, kNan), BoundsError, "boxes[1, 0] is nan");
  EXPECT_ERROR(pooled(map, 1e20), BoundsError, "boxes[1, 0] is 1e+20");
  EXPECT_ERROR(pooled(iota({0, 1, 1, 1}), 0), BoundsError, "boxes[0, 0] is 0, but input has 0");
  EXPECT_TRUE(holds(pooled(map, 1), {2, 1, 1, 1}, {5, 7}));
}

TEST_P(RoiAlign, BoxesAreNotRoundedToTheFeaturesHalfType) {
  // In float16, 2049.25 would be 2050 and read a 0.
  std::vector<double> pixels(2052);
  pixels[2049] = 1;
  const Value x = input(array_of(DType::Float16, {1, 1, 1, 2052}, pixels));
  const Value boxes = input(rois({0, 2048.75, 0, 2049.75, 1}));
  EXPECT_TRUE(same(run(roi_align(x, boxes, {1})), filled({1, 1, 1, 1}, 0.75, DType::Float16)));
}

TEST_P(RoiAlign, AListArgumentHoldsEachImagesBoxesAndNeedsNoCheck) {
  const Array box = floats({1, 4}, {0, 0, 1, 1});
  const Array two = floats({2, 4}, {0, 0, 1, 1, 5, 5, 6, 6});
  const Array none = iota({0, 4});
  const Value x = input(floats({3, 1, 1, 1}, {5, 6, 7}));
  const Value pooled = roi_align(x, input_list({two, none, box}), {1});
  EXPECT_TRUE(explain({pooled}).checks.empty());
  const ir::Program program = graph.program({pooled});
  EXPECT_TRUE(holds(run(program, arguments)[0], {3, 1, 1, 1}, {5, 0, 7}));
  EXPECT_TRUE(holds(run(program, {iota({1, 1, 1, 1}), std::vector{none}})[0], {0, 1, 1, 1}, {}));
  EXPECT_ERROR(run(program, {arguments[0], std::vector{box, box}}), ShapeError,
               "roi_align: boxes must hold one tensor for each of 3 images, got 2");
}

TEST_P(RoiAlign, AFixedListMayHoldComputedBoxes) {
  const Value x = input(floats({2, 1, 1, 1}, {5, 6}));
  const Value boxes = input(floats({2, 4}, {0, 0, 1, 1, 9, 9, 10, 10}));
  const Value pooled = roi_align(x, List{boxes, boxes - 9}, {1});
  EXPECT_TRUE(explain({pooled}).checks.empty());
  EXPECT_TRUE(holds(run(pooled), {4, 1, 1, 1}, {5, 0, 0, 6}));
}

TEST_P(MultiscaleRoiAlign, TheLevelFollowsTheArea) {
  std::vector<Value> pyramid;
  for (int level = 2; level <= 5; ++level) {
    pyramid.push_back(input(filled({1, 1, 1024 >> level, 1024 >> level}, level)));
  }
  std::vector<double> boxes;
  for (const double side : {1.0, 111.9, 112.0, 223.9999, 224.0, 447.0, 448.0, 1000.0}) {
    boxes.insert(boxes.end(), {0, 0, 0, side, side});
  }
  // 896 x 56 has the area of 224 x 224. A negative area has no level.
  boxes.insert(boxes.end(), {0, 0, 0, 896, 56, 0, 50, 0, 0, 50, 0, 0, 0, kNan, 50});
  const Value pooled = multiscale_roi_align(pyramid, input(rois(boxes)), {1},
                                            {1 / 4.0, 1 / 8.0, 1 / 16.0, 1 / 32.0}, 2);
  EXPECT_TRUE(holds(run(pooled), {11, 1, 1, 1}, {2, 2, 3, 3, 4, 4, 5, 5, 4, 0, kNan}, 1e-6));
}

TEST_P(MultiscaleRoiAlign, EachBoxGetsRoiAlignOfItsLevel) {
  const Array fine = random({2, 17, 12, 14}, -2, 2);
  const Array coarse = random({2, 17, 6, 7}, -2, 2);
  const Array boxes = random_rois(31, 2, 28);
  const std::vector<double> table = values_of(boxes);
  std::vector<double> expected = values_of(roi_align_by_definition(fine, boxes, 2, 0.5, -1, true));
  const auto large = values_of(roi_align_by_definition(coarse, boxes, 2, 0.25, -1, true));
  for (size_t i = 0; i < expected.size(); ++i) {
    const double* box = &table[i / (17 * 4) * 5];
    if ((box[3] - box[1]) * (box[4] - box[2]) >= 8 * 8) expected[i] = large[i];
  }
  const std::vector<Value> pyramid{input(fine), input(coarse)};
  const Value pooled =
      multiscale_roi_align(pyramid, input(boxes), {2}, {0.5, 0.25}, -1, true, 8, 2);
  EXPECT_EQ(explain({pooled}).checks.size(), 1) << "only the image index is checked";
  EXPECT_TRUE(holds(run(pooled), {31, 17, 2, 2}, expected, 1e-4));
}

TEST_P(LaneAnchors, ReadOneColumnPastTheEdgeAndZerosBeyond) {
  const Value features = input(iota({1, 2, 3, 4}));
  const Value columns = input(longs({3, 2}, {1, 3, 4, 5, -1, INT64_MIN}));
  const Value pooled = lane_anchor_features(features, columns);
  EXPECT_TRUE(explain({pooled}).checks.empty());
  const ir::Program program = graph.program({pooled});
  EXPECT_TRUE(
      holds(run(program, arguments)[0], {1, 3, 2, 2, 1}, {1, 7, 13, 19, 3, 0, 15, 0, 0, 0, 0, 0}));
  EXPECT_TRUE(
      holds(run(program, {iota({1, 1, 1, 0}), longs({1, 1}, {0})})[0], {1, 1, 1, 1, 1}, {0}));
}

TEST_F(DetectionArguments, ErrorsNameTheOpAndWhatWasGiven) {
  const Value x = input(iota({1, 2, 4, 4}));
  const Value four = input(iota({12, 4}));
  const Value five = input(iota({12, 5}));
  EXPECT_ERROR(box_iou(four, five), ShapeError, "box_iou: boxes2 must be [..., N, 4], got [12, 5]");
  EXPECT_ERROR(box_iou(four, four, "yxyx"), ArgumentError, R"(got "yxyx")");
  EXPECT_ERROR(roi_align(x, four, {7}), ShapeError,
               "roi_align: boxes must be [K, 5], or a list of [K, 4], got [12, 4]");
  EXPECT_ERROR(roi_align(x, List{five}, {7}), ShapeError, "must be [K, 4], got [12, 5]");
  EXPECT_ERROR(roi_align(x(0), five, {7}), ShapeError, "input must be [N, C, H, W], got [2, 4, 4]");
  EXPECT_ERROR(roi_align(to(x, DType::UInt8), five, {7}), DTypeError, "floating point, got uint8");
  EXPECT_ERROR(roi_align(x, five, {0}), ShapeError, "output_size must be in 1..");
  EXPECT_ERROR(roi_align(x, five, {7}, 1, 1'000'000), ArgumentError, "at most 1024, got 1000000");
  EXPECT_ERROR(multiscale_roi_align({x, x}, five, {7}, {0.5}), ShapeError,
               "multiscale_roi_align: scales needs an entry for each of 2 levels, got 1");
  EXPECT_ERROR(multiscale_roi_align({x, x}, five, {7}, {0.5, 0.125}), ArgumentError,
               "each half of the one before, got [0.5, 0.125]");
  EXPECT_ERROR(multiscale_roi_align({x, cat({x, x}, 1)}, five, {7}, {0.5, 0.25}), ShapeError,
               "levels must agree in images and channels, got [1, 2, 4, 4] and [1, 4, 4, 4]");
  EXPECT_ERROR(multiscale_roi_align({}, five, {7}, {}), ArgumentError, "got an empty list");
  EXPECT_ERROR(lane_anchor_features(x, four), DTypeError, "columns must be integers, got float32");
  EXPECT_ERROR(lane_anchor_features(x, to(five, DType::Int64)), ShapeError,
               "no more rows H than features [1, 2, 4, 4], got [12, 5]");
}

}  // namespace
}  // namespace detfuse::test
