// Runs the C++ of the manual. Each .inc file holds the blocks of one section, as CMakeLists.txt
// lists them, and each test defines the names that its section takes as given.

#include <cstdlib>

#include "csrc/detail/detection/box.h"
#include "tests/cpp/support/fixture.h"

namespace df = detfuse;

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(Manual);

TEST_P(Manual, ServesTheAssignmentOfAnchorsOnTheCallersMemory) {
  const Device device = this->device();
  const Stream stream;
  const Array anchor_array = floats({2, 4}, {0, 0, 2, 2, 5, 5, 7, 7}).to(device);
  const Array truth_array = floats({2, 4}, {5, 5, 7, 7, 0, 0, 2, 4}).to(device);
  const std::vector<Argument> arguments{anchor_array, truth_array};
  const std::vector<Argument>& largest = arguments;
#include "prepared.inc"
  EXPECT_TRUE(holds(result.outputs[0].to(Device::cpu()), {2}, {0.5, 1}));
  EXPECT_TRUE(holds(result.outputs[1].to(Device::cpu()), {2}, {1, 0}));
}

TEST_P(Manual, SumsSegmentsAndChecksTheirEnds) {
#include "own_op.inc"
  const auto sum_from = [&](const std::vector<int64_t>& offsets) {
    return segment_sums(on_device({iota({5}), longs({3}, offsets)}))[0].to(Device::cpu());
  };
  EXPECT_TRUE(holds(sum_from({0, 2, 5}), {2}, {1, 9}));
  EXPECT_ERROR(sum_from({0, 2, 6}), BoundsError, "segment_sums");
}

TEST_P(Manual, GivesOneGradientInAGraphAndByABackwardPass) {
  // IoU is the inner box's area over the outer's 16, and its sides are 2 and 1.
  const Array box_array = floats({1, 4}, {1, 1, 3, 2}).to(device());
  const Array truth_array = floats({1, 4}, {0, 0, 4, 4}).to(device());
  const Array gradient_of_iou = floats({1, 1}, {-1}).to(device());
#include "gradient.inc"
  for (const Array& gradient : {step({box_array, truth_array})[1], slope}) {
    EXPECT_TRUE(holds(gradient.to(Device::cpu()), {1, 4}, {0.0625, 0.125, -0.0625, -0.125}, 1e-6));
  }
}

#include "new_op.inc"

TEST_P(Manual, AddsAnOpThatChecksItsShapeAndHasAGradient) {
  const Value boxes = input(floats({2, 4}, {1, 1, 3, 2, 0, 0, 4, 5}));
  const Value areas = box_area(boxes);
  const std::vector<Array> results = run_all({areas, grad({areas}, {boxes})[0]});
  EXPECT_TRUE(holds(results[0], {2}, {2, 20}));
  EXPECT_TRUE(holds(results[1], {2, 4}, {-1, -2, 1, 2, -5, -4, 5, 4}));
  EXPECT_ERROR(box_area(input(iota({2, 5}))), ShapeError, "box_area: boxes must be [N, 4]");
}

// The project does not link the CUDA runtime, so these stand in for it with host memory.
using cudaStream_t = void*;
constexpr int cudaSuccess = 0;
int live_blocks = 0;
int cudaMallocAsync(void** block, size_t bytes, cudaStream_t) {
  ++live_blocks;
  return posix_memalign(block, 256, bytes);
}
void cudaFreeAsync(void* block, cudaStream_t) {
  --live_blocks;
  std::free(block);
}

using ManualOnTheHost = Fixture;

TEST_F(ManualOnTheHost, TakesResultsFromTheCallersPool) {
  const Pipeline pipeline = graph.compile({input(iota({3})) * 2});
  const Stream stream;
#include "allocator.inc"
  EXPECT_TRUE(holds(results[0], {3}, {0, 2, 4}));
  EXPECT_EQ(live_blocks, 1);
  results.clear();
  EXPECT_EQ(live_blocks, 0);
}

#include "testing.inc"

}  // namespace
}  // namespace detfuse::test
