// What whole pipelines promise: memory, checks, waits and compilations.

#include <algorithm>

#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"
#include "tests/double/client.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(Pipelines);
DETFUSE_DEVICE_SUITE(Plans);
using LargePipelines = Fixture;

/// uint8 [H, W, 3] to float [1, 3, height, width], padded to multiples of 32.
Value preprocess(const Value& photo, const Value& height, const Value& width) {
  const Graph graph = photo.graph();
  const Value mean = tensor(graph, {0.485, 0.456, 0.406}, Sizes{3, 1, 1});
  const Value deviation = tensor(graph, {0.229, 0.224, 0.225}, Sizes{3, 1, 1});
  const Value x = (permute(photo, {2, 0, 1})(NewAxis{}) / 255 - mean) / deviation;
  const Value resized = interpolate(x, {.size = {height, width}, .mode = "bilinear"});
  return pad(resized, {0, -width % 32, 0, -height % 32});
}

Value pool_pyramid(const Value& image, const Boxes& boxes) {
  const Value half = interpolate(image, {.scale_factor = {0.5}, .mode = "bilinear"});
  return multiscale_roi_align({image, half}, boxes, {2}, {1.0, 0.5}, -1, true, 16, 1);
}

/// The best overlap of each anchor, and which box gives it, as tensor code.
std::vector<Value> assign(const Value& anchors, const Value& boxes) {
  const auto low = [](const Value& b) { return b(Ellipsis{}, Slice{{}, 2}); };
  const auto high = [](const Value& b) { return b(Ellipsis{}, Slice{2}); };
  const auto area = [](const Value& sides) { return sides(Ellipsis{}, 0) * sides(Ellipsis{}, 1); };
  const Value a = unsqueeze(anchors, 1);
  const Value overlap = area(relu(minimum(high(a), high(boxes)) - maximum(low(a), low(boxes))));
  const Value total = area(high(a) - low(a)) + area(high(boxes) - low(boxes));
  const auto [best, which] = max(overlap / (total - overlap), 1);
  return {best, which};
}

/// [count, 4] boxes with sides from 1 to `extent` / 2, or [count, 5] on image 0.
Array random_boxes(int64_t count, double extent, int64_t columns = 4) {
  std::vector<double> values = values_of(random({count, columns}, 1, extent / 2));
  for (auto end = values.begin(); end != values.end();) {
    end += columns;
    end[-1] += end[-3];
    end[-2] += end[-4];
    if (columns == 5) end[-5] = 0;
  }
  return floats({count, columns}, values);
}

/// Row-major, on the host and not initialised, for plans of calls that are too large to interpret.
Array blank(DType dtype, Sizes shape) { return Array::empty(dtype, std::move(shape)); }

Plan plan_for(Device device, const Pipeline& pipeline, const std::vector<Argument>& arguments) {
  return pipeline.explain(arguments, device.is_cuda() ? "sm_90" : "cpu");
}

int64_t bytes_of(const Array& array) { return array.numel() * size_of(array.dtype()); }

TEST_P(Pipelines, APhotoGoesThroughResizePadAndAPyramidToCrops) {
  const Value photo = input(random({45, 70, 3}, 0, 256, DType::UInt8));
  const Value boxes = input(random_boxes(9, 60, 5));
  const Value image = preprocess(photo, 37, 58);
  const auto out = run_all({image, pool_pyramid(image, boxes)});
  ASSERT_EQ(out[0].shape(), (Sizes{1, 3, 64, 64}));
  EXPECT_EQ(values_of(out[0])[58], 0) << "padding is 0 after normalising";
  EXPECT_EQ(out[1].shape(), (Sizes{9, 3, 2, 2}));
}

TEST_P(Pipelines, OverlapAsTensorCodeEqualsTheOp) {
  tolerance = 0;
  const Value anchors = input(random_boxes(301, 100));
  const Value boxes = input(random_boxes(13, 100));
  const auto written = run_all(assign(anchors, boxes));
  const auto [best, which] = max(box_iou(anchors, boxes), 1);
  const auto built_in = run_all({best, which});
  EXPECT_TRUE(same(written[0], built_in[0]));
  EXPECT_TRUE(same(written[1], built_in[1]));
}

TEST_P(Pipelines, LaneGatherAsTensorCodeEqualsTheOp) {
  const Value features = input(random({2, 5, 12, 20}));
  const Value columns = input(random({17, 11}, -3, 24, DType::Int64));
  const Value rows = arange(graph, columns.size(1));
  const Value cut = features(Slice{}, Slice{}, rows, clamp(columns, 0, 19));
  const Value written = transpose(where((columns >= 0) & (columns <= 20), cut, 0), 1, 2);
  const auto out = run_all({unsqueeze(written, -1), lane_anchor_features(features, columns)});
  EXPECT_TRUE(same(out[0], out[1]));
}

TEST_P(Pipelines, BoxCountsAndImageSizesCauseAtMostThreeCompilations) {
  const Value photo = graph.input("photo", DType::UInt8, {kAny, kAny, 3});
  const Value boxes = graph.input("boxes", DType::Float32, {kAny, 5});
  const Value image = preprocess(photo, photo.size(0) + 3, photo.size(1) * 2);
  const Pipeline pipeline = graph.compile({pool_pyramid(image, boxes)});
  const uint64_t before = stats().compilations;
  for (int64_t call = 0; call < 200; ++call) {
    const std::vector<double> sizes = values_of(random({3}, 1, 30, DType::Int64));
    const int64_t count = call % 4 < 2 ? call % 4 : static_cast<int64_t>(sizes[2]);
    const Sizes shape{static_cast<int64_t>(sizes[0]), static_cast<int64_t>(sizes[1]), 3};
    const auto out = pipeline(on_device({iota(shape, DType::UInt8), random_boxes(count, 30, 5)}));
    ASSERT_EQ(out[0].to(Device::cpu()).shape(), (Sizes{count, 3, 2, 2}));
  }
  EXPECT_LE(stats().compilations - before, 3);
}

TEST_P(Pipelines, BoxListsOfAnyLengthCauseAtMostThreeCompilations) {
  const Value x = graph.input("x", DType::Float32, {kAny, kAny, kAny, kAny});
  const List boxes = graph.input_list("boxes", DType::Float32, {kAny, 4});
  const ir::Program program = graph.program({roi_align(x, boxes, {2})});
  const uint64_t before = stats().compilations;
  for (const Sizes& counts : {Sizes{0}, {1}, {9}, {0, 0}, {1, 7}, {5, 0, 1}, {1, 1, 1}}) {
    std::vector<Array> lists;
    for (const int64_t count : counts) lists.push_back(random_boxes(count, 8));
    run(program, {random({static_cast<int64_t>(counts.size()), 3, 8, 8}), lists});
  }
  EXPECT_LE(stats().compilations - before, 3);
}

TEST_F(LargePipelines, ThePoolerMakesNoHostWaitWithBoxLists) {
  if (!cudouble::double_loaded()) GTEST_SKIP() << "only the driver double counts waits";
  const Value x = graph.input("x", DType::Float32, {kAny, kAny, kAny, kAny});
  const List boxes = graph.input_list("boxes", DType::Float32, {kAny, 4});
  const Pipeline pipeline = graph.compile({pool_pyramid(x, boxes)});
  const Device gpu = Device::cuda();
  const std::vector<Argument> call{
      random({2, 8, 16, 16}).to(gpu),
      std::vector{random_boxes(3, 16).to(gpu), random_boxes(2, 16).to(gpu)}};
  const uint64_t before = cudouble::counters().host_waits;
  const Array first = pipeline(call)[0];
  const Array second = pipeline(call)[0];
  EXPECT_EQ(cudouble::counters().host_waits, before);
  EXPECT_TRUE(same(first, second));
}

TEST_P(Plans, PreprocessingStoresNoImageAndChecksNothing) {
  const Value photo = input(blank(DType::UInt8, {900, 1600, 3}));
  const Plan plan = plan_for(device(), graph.compile({preprocess(photo, 750, 1333)}), arguments);
  EXPECT_EQ(plan.checks, std::vector<std::string>{});
  EXPECT_LE(plan.kernels.size(), 2);
  EXPECT_EQ(plan.output_bytes, 3 * 768 * 1344 * 4);
  EXPECT_LT(plan.scratch_bytes, plan.output_bytes / 20);
}

TEST_P(Plans, TheBestOverlapTakesMemoryForTheBoxesAlone) {
  const Value anchors = input(blank(DType::Float32, {200'000, 4}));
  const Value boxes = input(blank(DType::Float32, {200, 4}));
  const auto [by_anchor, which_box] = max(box_iou(anchors, boxes), 1);
  const auto [by_box, which_anchor] = max(box_iou(boxes, anchors), 1);
  const std::vector<Value> both_ways{by_anchor, which_box, by_box, which_anchor};
  for (const std::vector<Value>& outputs : {assign(anchors, boxes), both_ways}) {
    const Plan plan = plan_for(device(), graph.compile(outputs), arguments);
    EXPECT_LE(plan.scratch_bytes, 2 * bytes_of(std::get<Array>(arguments[0])));
  }
}

TEST_P(Plans, SevenThousandAdaptiveBoxesTakeAtMostTwiceTheInput) {
  const Array features = blank(DType::Float32, {1, 256, 200, 304});
  const Value x = input(features);
  const Value boxes = input(blank(DType::Float32, {7000, 5}));
  const Plan plan = plan_for(device(), graph.compile({roi_align(x, boxes, {7}, 0.25)}), arguments);
  EXPECT_EQ(plan.output_bytes, int64_t{7000} * 256 * 49 * 4);
  EXPECT_LE(plan.scratch_bytes, 2 * bytes_of(features));
}

TEST_F(LargePipelines, SevenThousandAdaptiveBoxesRunInTheMemoryOfTheirPlan) {
  const Array features = blank(DType::Float32, {1, 256, 200, 304});
  std::fill_n(static_cast<float*>(features.data()), features.numel(), 2.0F);
  const Value x = input(features);
  const Value boxes = input(random_boxes(7000, 400, 5));
  const Pipeline pipeline = graph.compile({roi_align(x, boxes, {7}, 0.25)});
  reset_peak_memory();
  const size_t before = memory_stats().bytes_in_use;
  const Array crops = pipeline(arguments)[0];
  EXPECT_LE(memory_stats().peak_bytes_in_use - before, bytes_of(crops) + 2 * bytes_of(features));
  const auto* first = static_cast<const float*>(crops.data());
  EXPECT_TRUE(std::all_of(first, first + crops.numel(),
                          [](float value) { return value > 1.9999F && value < 2.0001F; }));
}

}  // namespace
}  // namespace detfuse::test
