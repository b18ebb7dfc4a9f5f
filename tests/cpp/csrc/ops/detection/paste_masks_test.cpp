#include <gmock/gmock.h>

#include "tests/cpp/csrc/ops/detection/reference.h"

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
DETFUSE_ON_EACH_DEVICE(PasteMasks);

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

using PasteMasksOnCpu = Fixture;

TEST_F(PasteMasksOnCpu, NamesABadArgument) {
  const auto of = [&](const Sizes& shape) { return input(random(shape)); };
  EXPECT_ERROR(paste_masks(of({2, 1, 4, 4}), of({2, 4}), {8, 8}), ShapeError,
               "paste_masks: masks must be [K, MH, MW] for boxes [2, 4], got [2, 1, 4, 4]");
  EXPECT_ERROR(paste_masks(of({2, 4, 4}), of({2, 4}), {8, -8}), ShapeError,
               "image_shape must not be negative");
}

}  // namespace
}  // namespace detfuse::test
