// The gradients of the ops that state rules of their own.

#include "tests/cpp/ir/autodiff/differences.h"

namespace detfuse::test {
namespace {

// The rules are the same on every back end.
class Slopes : public Differences {};
INSTANTIATE_TEST_SUITE_P(, Slopes, testing::Values(Device::cpu()), name_of_device);

TEST_P(Slopes, OfElementwiseOps) {
  const Value a = input(doubles({3, 4}));
  const Value b = input(doubles({4}, 0.2, 0.9));
  check(stack({sigmoid(a * 9), log2(abs(a)), pow(a + 2, -2), relu(a), sign(a), maximum(a, b),
               minimum(a, b), clamp(a, -0.5, 0.5), clamp(a, -b, b), remainder(a, b),
               floor_divide(a, b)}),
        {a, b});
}

TEST_P(Slopes, OfReductions) {
  const Value x = input(doubles({3, 4, 2}));
  check(softmax(x, 1) * amax(x, {0, 2}, true) + log_softmax(x, 0) * amin(x), {x});
}

TEST_P(Slopes, OfAScalarsReductionsAndSort) {
  const Value x = input(doubles({}));
  check(amax(x) * sort(x).values * cumsum(x, 0) * repeat(x, {2}), {x});
}

TEST_P(Slopes, OfSortsAndMasks) {
  const Value x = input(doubles({5, 4}));
  const Value best = topk(x, 3, 0).values;
  check(cat({sort(x, 1).values, best, x(x(Slice{}, 0) > 0)}), {x});
  check(masked_select(x, x(0) > 0), {x});
}

TEST_P(Slopes, OfScattersWithRepeatedIndices) {
  const Value x = input(doubles({4, 3}));
  const Value src = input(doubles({6, 3}));
  const Value rows = input(longs({6}, {2, 0, 2, 2, 1, 0}));
  const Value index = input(random({6, 3}, 0, 4, DType::Int64));
  check(stack({scatter(x, 0, index, src), index_put(x, {rows}, src),
               scatter_reduce(x, 0, index, src, "amax"), scatter_reduce(x, 0, index, src, "mean"),
               scatter_reduce(x, 0, index, src, "amin", false), index_add(x, 0, rows, src)}),
        {x, src});
}

TEST_P(Slopes, OfPadsAndRepeats) {
  const Value x = input(doubles({4, 5}));
  check(
      cat({pad(x, {3, 2, -1, 2}, "reflect"), pad(x, {1, 4, 3, -1}, "circular"), repeat(x, {3, 2})}),
      {x});
}

TEST_P(Slopes, OfGridSample) {
  const Value x = input(doubles({1, 2, 3, 4}));
  const Value grid = input(doubles({1, 2, 3, 2}, -1.6, 1.6));
  check(stack({grid_sample(x, grid), grid_sample(x, grid, "bilinear", "border", true),
               grid_sample(x, grid, "bicubic", "reflection")}),
        {x, grid});
}

TEST_P(Slopes, OfBoxes) {
  const Value deltas = input(doubles({4, 4}, -0.3, 0.3));
  const Value boxes = input(array_of(DType::Float64, {2, 4}, {1, 1, 7, 6, 3, 2, 9, 8.5}));
  const Value moved = decode_boxes(deltas, repeat(boxes, {2, 1}));
  check(box_iou(clip_boxes_to_image(moved, {8, 8}), boxes), {deltas, boxes});
}

TEST_P(Slopes, OfPointsToCanvas) {
  const Value points = input(doubles({14, 4}, -1.2, 1.2));
  const std::vector<Value> size{1, 1, 4};
  const std::vector<Value> range{-1, -1, -2, 1, 1, 2};
  const Value coors = dynamic_voxelize(points, size, range);
  const Value features = pillar_features(points, coors, size, range, {.with_distance = true});
  const VoxelFeatures pillars = dynamic_scatter(features, coors, "max");
  check(pillar_scatter(pillars.features, pillars.coors, {2, 2}), {points});
  check(voxelize(points, size, range, 2, 3).voxels, {points});
}

DETFUSE_DEVICE_SUITE(Conventions);

TEST_P(Conventions, TiesShareAndBoundsBlock) {
  const Value x = input(floats({4}, {0, 1, 2, 2}));
  const auto slope = [&](const Value& y) { return grad({y}, {x})[0]; };
  const auto out = run_all({slope(maximum(x, 1)), slope(relu(x)), slope(clamp(x, 0, 2)),
                            slope(amax(x)), slope(max(x, 0).values)});
  EXPECT_TRUE(holds(out[0], {4}, {0, 0.5, 1, 1}));
  EXPECT_TRUE(holds(out[1], {4}, {0, 1, 1, 1}));
  EXPECT_TRUE(holds(out[2], {4}, {0, 1, 0, 0}));
  EXPECT_TRUE(holds(out[3], {4}, {0, 0, 0.5, 0.5}));
  EXPECT_TRUE(holds(out[4], {4}, {0, 0, 1, 0}));
}

TEST_P(Conventions, ABackwardPipelineKeepsTheRulesOfElements) {
  const Value x = input(floats({3}, {-200, 0, 3}));
  const Value y = compute(graph, x.shape(), [&](const std::vector<Value>& at) {
    const Value element = x(at[0]);
    return sigmoid(minimum(element, 0)) + detach(element) +
           with_gradient(floor(element), element * 10);
  });
  const std::vector<size_t> first{0};
  const Backward backward = graph.compile({y}).backward(first, first);
  arguments.emplace_back(floats({3}, {1, 1, 2}));
  const Array found = backward.pipeline(on_device(arguments))[0];
  EXPECT_TRUE(holds(found.to(Device::cpu()), {3}, {10, 10.125, 20}));
}

TEST_P(Conventions, TheMaximumOfACrowdedVoxelGoesToItsFirstPointInEachChannel) {
  constexpr int64_t kPoints = 3000;
  std::vector<double> values(2 * kPoints);
  std::vector<double> expected(2 * kPoints);
  for (const int64_t point : {700, 701, 2999}) values[2 * point + 1] = 1;
  expected[0] = expected[2 * 700 + 1] = 1;
  const Value features = input(floats({kPoints, 2}, values));
  const Value coors = input(filled({kPoints, 3}, 4, DType::Int32));
  const Value pooled = dynamic_scatter(features, coors, "max").features;
  EXPECT_TRUE(holds(run(grad({pooled}, {features})[0]), {kPoints, 2}, expected));
}

}  // namespace
}  // namespace detfuse::test
