#include <complex>
#include <numbers>

#include "tests/cpp/csrc/ops/detection/reference.h"
#include "tests/cpp/ir/autodiff/differences.h"

namespace detfuse::test {
namespace {

using Point = std::complex<double>;
using Polygon = std::vector<Point>;

double cross(Point a, Point b) { return (std::conj(a) * b).imag(); }

/// From (cx, cy, w, h, degrees), the point at fractions `u` and `v` of the sides from the centre.
Point point_of(const double* box, double u, double v) {
  return Point(box[0], box[1]) +
         std::polar(1.0, -box[4] * std::numbers::pi / 180) * Point(u * box[2], v * box[3]);
}

Polygon outline(const double* box) {
  return {point_of(box, -0.5, -0.5), point_of(box, 0.5, -0.5), point_of(box, 0.5, 0.5),
          point_of(box, -0.5, 0.5)};
}

/// By cutting one outline along each side of the other.
double clipped_iou(const double* a, const double* b) {
  Polygon shape = outline(a);
  const Polygon window = outline(b);
  for (size_t side = 0; side < 4; ++side) {
    const auto depth = [&](Point p) {
      return cross(window[(side + 1) % 4] - window[side], p - window[side]);
    };
    Polygon rest;
    for (size_t i = 0; i < shape.size(); ++i) {
      const Point p = shape[i];
      const Point q = shape[(i + 1) % shape.size()];
      if (depth(p) >= 0) rest.push_back(p);
      if (depth(p) * depth(q) < 0) rest.push_back(p + (q - p) * depth(p) / (depth(p) - depth(q)));
    }
    shape = rest;
  }
  double area = 0;
  for (size_t i = 0; i < shape.size(); ++i)
    area += cross(shape[i], shape[(i + 1) % shape.size()]) / 2;
  return area / (a[2] * a[3] + b[2] * b[3] - area);
}

Array random_rotated(int64_t count) {
  std::vector<double> values = values_of(random({count, 5}, 0, 1));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = i % 5 == 4 ? 1000 * values[i] - 500 : 0.1 + 20 * values[i];
  }
  return floats({count, 5}, values);
}

DETFUSE_GRADIENT_SUITE(Overlaps);

TEST_P(Overlaps, RotatedIouIsThatOfClippedPolygons) {
  const Array rows = random_rotated(19);
  const Array columns = random_rotated(37);
  const std::vector<double> a = values_of(rows);
  const std::vector<double> b = values_of(columns);
  std::vector<double> expected;
  for (size_t i = 0; i < a.size(); i += 5) {
    for (size_t j = 0; j < b.size(); j += 5) expected.push_back(clipped_iou(&a[i], &b[j]));
  }
  const Value first = input(rows);
  EXPECT_TRUE(holds(run(box_iou_rotated(first, input(columns))), {19, 37}, expected, 2e-6));
  EXPECT_EQ(checks_in(graph), 0);
}

TEST_P(Overlaps, RotatedIouOfAwkwardBoxes) {
  const Value square = input(floats({1, 5}, {0, 0, 2, 2, 0}));
  // Turned into itself, into an octagon, nested, touching, empty, two that are unusable, and vast.
  const Value others = input(
      floats({8, 5}, {0, 0, 2, 2, -270, 0,    0, 2, 2, 45, 0, 0, 1, 1, 30,   2, 1, 2,    2,    90,
                      0, 0, 0, 2, 10,   kNan, 0, 2, 2, 0,  0, 0, 2, 2, kInf, 0, 0, 1e30, 1e30, 0}));
  EXPECT_TRUE(holds(run(box_iou_rotated(square, others)), {1, 8},
                    {1, std::sqrt(0.5), 0.25, 0, 0, kNan, kNan, 0}, 1e-6));
}

TEST_P(Overlaps, RotatedNmsGoesByAngleAndClassAndDropsUnusableBoxes) {
  // A bar, the bar in other terms, one across it, one nearly along it, and a bar with no angle.
  const Value boxes = input(floats({5, 5}, {5, 5,   10, 2, 30, 5, 5,  2, 10, 120, 5, 5,   10,
                                            2, -60, 5,  5, 10, 2, 33, 5, 5,  10,  2, kNan}));
  const Value scores = input(floats({5}, {4, 3, 1, 2, 9}));
  const Value classes = input(longs({5}, {0, 0, 0, 1, 0}));
  const auto kept = run_all(
      {nms_rotated(boxes, scores, 0.5), batched_nms_rotated(boxes, scores, classes, 0.5, 2)});
  EXPECT_TRUE(holds(kept[0], {2}, {0, 2}));
  EXPECT_TRUE(holds(kept[1], {2}, {0, 3}));
}

TEST_P(Overlaps, RotatedRoiAlignOfARampGivesEachBinsCentre) {
  const std::vector<double> rois{1, 9, 8, 7, 3, 30, 0, 10, 7, 2, 9, -100};
  const Value maps = input(iota({2, 1, 16, 20}));
  const Value boxes = input(floats({2, 6}, rois));
  std::vector<double> expected;
  for (const size_t row : {0, 6}) {
    for (const double v : {-0.25, 0.25}) {
      for (const double u : {-1.0 / 3, 0.0, 1.0 / 3}) {
        const Point centre = point_of(&rois[row + 1], u, v) - Point(0.5, 0.5);
        expected.push_back(320 * rois[row] + 20 * centre.imag() + centre.real());
      }
    }
  }
  const Value pooled = roi_align_rotated(maps, boxes, {2, 3});
  EXPECT_TRUE(holds(run(pooled), {2, 1, 2, 3}, expected, 1e-5));
  arguments[1] = floats({1, 6}, {2, 9, 8, 7, 3, 30});
  EXPECT_ERROR(run(pooled), BoundsError, "roi_align_rotated: boxes[0, 0] is 2");
}

TEST_P(Overlaps, RotatedRoiAlignHasAGradient) {
  const Value maps = input(doubles({1, 3, 14, 17}));
  check(roi_align_rotated(maps, input_list({random_rotated(6)}), {2}), {maps});
}

TEST_P(Overlaps, RefinementsOfIouTakeOffTheirTerms) {
  // They share 2 of 14, in an enclosing box of 5 by 3. Their centres are (2, 1/2) apart.
  const Value a = input(floats({1, 4}, {0, 0, 2, 2}));
  const Value b = input(floats({1, 4}, {1, -1, 5, 2}));
  const double iou = 2.0 / 14;
  const double giou = iou - 1.0 / 15;
  const double diou = iou - 4.25 / 34;
  const double unlike = std::pow((std::atan(4.0 / 3) - std::atan(1)) * 2 / std::numbers::pi, 2);
  const double ciou = diou - unlike * unlike / (1 - iou + unlike);
  const auto out =
      run_all({generalized_box_iou(a, b), distance_box_iou(a, b), complete_box_iou(a, b),
               generalized_box_iou_loss(a, b), distance_box_iou_loss(a, b, "sum"),
               complete_box_iou_loss(a, b, "mean")});
  EXPECT_TRUE(holds(out[0], {1, 1}, {giou}, 1e-6));
  EXPECT_TRUE(holds(out[1], {1, 1}, {diou}, 1e-6));
  EXPECT_TRUE(holds(out[2], {1, 1}, {ciou}, 1e-6));
  EXPECT_TRUE(holds(out[3], {1}, {1 - giou}, 1e-6));
  EXPECT_TRUE(holds(out[4], {}, {1 - diou}, 1e-6));
  EXPECT_TRUE(holds(out[5], {}, {1 - ciou}, 1e-6));
}

TEST_P(Overlaps, RefinementsOfIouHaveGradients) {
  const Value a = input(array_of(DType::Float64, {7, 4}, values_of(random_boxes({7}, 10))));
  const Value b = input(array_of(DType::Float64, {7, 4}, values_of(random_boxes({7}, 10))));
  check(generalized_box_iou(a, b) + distance_box_iou_loss(a, b), {a, b});
}

}  // namespace
}  // namespace detfuse::test
