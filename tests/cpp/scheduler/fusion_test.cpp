#include <gmock/gmock.h>
#include <pthread.h>

#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::SizeIs;

DETFUSE_DEVICE_SUITE(Fusion);

Value costly(const Value& x) { return exp(sin(x)) * log(abs(x) + 1) + cos(x); }

Value bilinear(const Value& x, int64_t height, int64_t width) {
  return interpolate(x, {.size = {height, width}, .mode = "bilinear"});
}

TEST_P(Fusion, ViewsAndArithmeticMakeOneKernel) {
  const Value x = input(random({4, 6, 10}));
  const Value y = pad(flip(reshape(permute(x * 2, {2, 0, 1}), {10, -1}), {1}) + 1, {1, 2});
  EXPECT_THAT(explain({y}).kernels, SizeIs(1));
  EXPECT_EQ(explain({y}).scratch_bytes, 0);
  run(y);
}

TEST_P(Fusion, WhatIsCostlyAndBroadcastIsStoredAndSaysWhy) {
  const Value row = input(random({33}));
  const Value x = input(random({5, 33}));
  const Plan plan = explain({x * costly(row)});
  ASSERT_THAT(plan.kernels, SizeIs(2));
  EXPECT_THAT(plan.kernels[0].ops, Contains("exp"));
  EXPECT_THAT(plan.kernels[0].reason, HasSubstr("used more than once"));
  EXPECT_THAT(explain({x * (row + 1)}).kernels, SizeIs(1));
  run(x * costly(row));
}

TEST_P(Fusion, OutputsOfOneShapeShareAKernel) {
  const Value shared = costly(input(random({3, 21})));
  EXPECT_THAT(explain({shared + 1, shared > 0}).kernels, SizeIs(1));
  run_all({shared + 1, shared > 0});
}

TEST_P(Fusion, APairwiseTableIsNeverStored) {
  const Value a = input(random({300}));
  const Value b = input(random({200}));
  const Value table = costly(unsqueeze(a, 1) - b);
  EXPECT_LT(explain({amax(table, {0}), amax(table, {1}), argmax(table, 1)}).scratch_bytes,
            300 * 200);
}

TEST_P(Fusion, AReductionInsideAnotherRunsInParallelFirst) {
  const Value y = amax(sum(input(random({3, 9, 40})), {2}), {1});
  const Plan plan = explain({y});
  ASSERT_THAT(plan.kernels, SizeIs(2));
  EXPECT_THAT(plan.kernels[0].reason, HasSubstr("another loop"));
  run(y);
}

TEST_P(Fusion, ASegmentSumIsNotComputedAgainForEachItemThatReadsIt) {
  const Value rows = input(random({40, 6}));
  const Value owners = input(random({40}, 0, 3, DType::Int64));
  const Value sums = index_add(input(filled({3, 6}, 0)), 0, owners, rows);
  EXPECT_THAT(explain({sums(owners)}).kernels,
              Contains(testing::Field(&Plan::Kernel::reason, HasSubstr("reduces runs"))));
}

TEST_P(Fusion, ChainedResizesCostTheirSumAndNotTheirProduct) {
  Value x = input(random({1, 2, 9, 11}));
  const auto source_size = [&] {
    size_t size = 0;
    for (const Plan::Kernel& kernel : explain({x}).kernels) size += kernel.source.size();
    return size;
  };
  for (int i = 0; i < 2; ++i) x = bilinear(x, 12 + i, 13);
  const size_t two = source_size();
  run(x);
  for (int i = 2; i < 8; ++i) x = bilinear(x, 12 + i, 13);
  EXPECT_LT(source_size(), 8 * two);
}

TEST_P(Fusion, BuffersThatAreNeverAliveTogetherShareMemory) {
  Value x = input(random({64, 64}));
  for (int i = 0; i < 8; ++i) {
    const Value y = costly(x);
    x = y + flip(y, {0}) + transpose(y, 0, 1);
  }
  const Plan plan = explain({x});
  EXPECT_GE(plan.kernels.size(), 8);
  EXPECT_EQ(plan.scratch_bytes, 2 * 64 * 64 * sizeof(float));
}

TEST_P(Fusion, ALongChainIsCutIntoKernels) {
  Value x = input(random({5}));
  for (int i = 0; i < 1500; ++i) x = x * 0.5 + 1;
  const Plan plan = explain({x});
  ASSERT_GT(plan.kernels.size(), 1);
  EXPECT_THAT(plan.kernels[0].reason, HasSubstr("too large"));
  EXPECT_TRUE(holds(run(x), {5}, {2, 2, 2, 2, 2}, 1e-6));
}

void on_a_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{256} << 10);
  const auto start = [](void* argument) -> void* {
    EXPECT_NO_THROW((*static_cast<std::function<void()>*>(argument))());
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST_P(Fusion, TenThousandOpsAndTheirBackwardPassTakeFewKernelsAndLittleStack) {
  on_a_small_stack([&] {
    Value x = input(random({4, 6}));
    for (int i = 0; i < 2500; ++i) x = transpose(flip(x * 0.5 + 1, {0}), 0, 1);
    const Pipeline forward = graph.compile({x});
    EXPECT_LT(forward.explain(on_device(arguments)).kernels.size(), 100);
    const std::array<size_t, 1> first{0};
    const Backward backward = forward.backward(first, first);
    EXPECT_LT(backward.pipeline.program().context->tensor_count(), 50'000);
  });
}

TEST_P(Fusion, ADeepDiamondComputesEachValueOnce) {
  Value x = input(random({7}));
  for (int i = 0; i < 40; ++i) x = (x + 1) * 0.25 - x * 0.125;
  const Plan plan = explain({x});
  ASSERT_THAT(plan.kernels, SizeIs(1));
  EXPECT_LT(plan.kernels[0].source.size(), 200'000);
  run(x);
}

TEST_P(Fusion, AClampedIndexIsCheckedOnlyIfItsAxisIsEmpty) {
  const Value x = input(iota({5}));
  const Value y = x(clamp(input(longs({3}, {-4, 2, 9})), 0, x.size(0) - 1));
  EXPECT_THAT(explain({y}).checks, SizeIs(0));
  EXPECT_TRUE(holds(run(y), {3}, {0, 2, 4}));
  arguments[0] = iota({0});
  EXPECT_THAT(explain({y}).checks, SizeIs(1));
  EXPECT_ERROR(run(y), BoundsError, "has 0 elements");
}

TEST_P(Fusion, RecordsWithMoreFieldsThanAreReadStillWork) {
  const Value boxes = input(iota({2, 4}));
  const Value widths = select(boxes, 1, 3) - select(boxes, 1, 0) * select(boxes, 1, 1);
  EXPECT_TRUE(holds(run(widths), {2}, {3, -13}));
  arguments[0] = iota({2, 6});
  EXPECT_TRUE(holds(run(widths), {2}, {3, -33}));
}

}  // namespace
}  // namespace detfuse::test
