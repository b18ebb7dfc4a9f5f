#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"
#include "tests/double/client.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(Masks);
DETFUSE_DEVICE_SUITE(SizesFromData);
using MaskRules = Fixture;

Array bools(Sizes shape, const std::vector<double>& values) {
  return array_of(DType::Bool, std::move(shape), values);
}

/// `count` elements, of which every `step`-th holds.
Array every(int64_t step, int64_t count) {
  std::vector<double> values(count);
  for (int64_t i = 0; i < count; i += step) values[i] = 1;
  return bools({count}, values);
}

TEST_P(Masks, NonzeroListsPositionsInRowMajorOrder) {
  const ir::Program program =
      graph.program({nonzero(input(floats({2, 3}, {0, kNan, -0.0, 2, 0, -1})))});
  EXPECT_TRUE(holds(run(program, arguments)[0], {3, 2}, {0, 1, 1, 0, 1, 2}));
  EXPECT_TRUE(holds(run(program, {filled({2, 3}, 0)})[0], {0, 2}, {}));
  EXPECT_TRUE(holds(run(program, {iota({2, 0})})[0], {0, 2}, {}));
  EXPECT_EQ(run(program, {iota({70, 130})})[0].shape(), Sizes({70 * 130 - 1, 2}));
}

TEST_P(Masks, SelectionsByOneMaskShareTheirSize) {
  const Value x = input(iota({4, 2}));
  const Value y = input(floats({4}, {10, 20, 30, 40}));
  const Value mask = (y > 15) & (y < 35);
  const Value z = x(mask) + unsqueeze(y(mask), 1);
  const Plan plan = explain({z});
  EXPECT_EQ(plan.lengths.size(), 1);
  EXPECT_TRUE(plan.checks.empty());
  EXPECT_TRUE(holds(run(z), {2, 2}, {22, 23, 34, 35}));
}

TEST_P(Masks, AMaskMayCoverLaterAxes) {
  const Value x = input(iota({2, 2, 3}));
  const Value mask = input(bools({2, 3}, {0, 1, 0, 1, 0, 1}));
  EXPECT_TRUE(holds(run(x(Slice{}, mask)), {2, 3}, {1, 3, 5, 7, 9, 11}));
}

TEST_F(MaskRules, AMaskMixesWithOtherIndices) {
  const Value x = input(iota({3, 2, 4}));
  const Value mask = input(array_of(DType::UInt8, {3}, {7, 0, 1}));
  const Value columns = input(longs({2}, {3, -4}));
  const auto out = run_all({x(mask, Slice{}, columns), x(mask, 1, Slice{1, 3}),
                            x(mask, 0, input(bools({4}, {0, 1, 1, 0}))),
                            x(mask, input(longs({2, 1}, {1, 0})), 0)});
  EXPECT_TRUE(holds(out[0], {2, 2}, {3, 7, 16, 20}));
  EXPECT_TRUE(holds(out[1], {2, 2}, {5, 6, 21, 22}));
  EXPECT_TRUE(holds(out[2], {2}, {1, 18}));
  EXPECT_TRUE(holds(out[3], {2, 2}, {4, 20, 0, 16}));
}

TEST_F(MaskRules, AScalarMaskAddsAnAxis) {
  const Value x = input(iota({2}));
  const auto out = run_all({x(x(1) > 0), x(x(0) > 0), nonzero(x(1))});
  EXPECT_TRUE(holds(out[0], {1, 2}, {0, 1}));
  EXPECT_TRUE(holds(out[1], {0, 2}, {}));
  EXPECT_TRUE(holds(out[2], {1, 0}, {}));
}

TEST_F(MaskRules, AGatherAtNonzeroIndicesNeedsNoCheck) {
  const Value x = input(floats({2, 2}, {0, 5, 7, 0}));
  const Value at = nonzero(x);
  const Value found = x(at(Slice{}, 0), at(Slice{}, 1));
  EXPECT_TRUE(explain({found}).checks.empty());
  EXPECT_TRUE(holds(run(found), {2}, {5, 7}));
}

TEST_F(MaskRules, MaskedSelectBroadcastsBothWays) {
  const Value x = input(iota({2, 1}));
  EXPECT_TRUE(holds(run(masked_select(x, input(bools({3}, {1, 0, 1})))), {4}, {0, 0, 1, 1}));
}

TEST_F(MaskRules, BadArgumentsAreNamed) {
  const Value x = input(iota({3, 2}));
  EXPECT_ERROR(x(Slice{}, input(bools({3}, {1, 1, 1}))), ShapeError,
               "index: a mask of shape [3] does not match [3, 2] at axis 1");
  EXPECT_ERROR(x(x > 0, 0), ShapeError, "too many indices");
  EXPECT_ERROR(masked_select(x, x), DTypeError, "mask must be bool, got float32");
  EXPECT_ERROR(unbind(x(x > 0)), ArgumentError, "it depends on a size that comes from data");
}

TEST_P(SizesFromData, ViewsJoinsAndReductionsTakeThem) {
  const Value x = input(iota({5, 2}));
  const Value rows = x(input(bools({5}, {1, 0, 1, 1, 0})));
  const Value joined = cat({rows(Slice{-2}), x(Slice{{}, 1}), flip(rows, {0})(Slice{{}, {}, 2})});
  const ir::Program program = graph.program(
      {joined, reshape(rows, {-1}), mean(rows, {0}), arange(graph, rows.size(0)) * rows.size(0)});
  EXPECT_TRUE(Pipeline(program).explain(arguments).checks.empty());
  auto out = run(program, arguments);
  EXPECT_TRUE(holds(out[0], {5, 2}, {4, 5, 6, 7, 0, 1, 6, 7, 0, 1}));
  EXPECT_TRUE(holds(out[1], {6}, {0, 1, 4, 5, 6, 7}));
  EXPECT_TRUE(holds(out[2], {2}, {10. / 3, 13. / 3}, 1e-6));
  EXPECT_TRUE(holds(out[3], {3}, {0, 3, 6}));
  out = run(program, {arguments[0], filled({5}, 0, DType::Bool)});
  EXPECT_TRUE(holds(out[0], {1, 2}, {0, 1}));
  EXPECT_TRUE(holds(out[2], {2}, {kNan, kNan}));
}

TEST_P(SizesFromData, TwoOfThemMustAgreeToBroadcast) {
  const Value x = input(floats({4}, {1, -2, 3, -4}));
  const ir::Program program = graph.program({x(x > 0) * x(x < 0)});
  EXPECT_TRUE(holds(run(program, arguments)[0], {2}, {-2, -12}));
  EXPECT_ERROR(run(program, {floats({5}, {1, 2, 3, -4, -5})}), ShapeError,
               "mul: shapes [3] and [2] do not broadcast");
}

TEST_P(SizesFromData, AnEmptySelectionHasNoFirstAndNoLargest) {
  const Value x = input(floats({3}, {-1, 2, 3}));
  const Value positive = x(x > 0);
  const Value last = positive(-1);
  const ir::Program indexed = graph.program({last});
  EXPECT_TRUE(holds(run(indexed, arguments)[0], {}, {3}));
  EXPECT_ERROR(run(indexed, {filled({3}, 0)}), BoundsError,
               "index: index is -1, but input has 0 elements on axis 0");
  EXPECT_ERROR(run(graph.program({amax(positive)}), {filled({3}, 0)}), ShapeError,
               "amax: cannot reduce over the empty axis 0 of [0]");
}

TEST_P(SizesFromData, ASelectionCanBeSortedAndSelectedAgain) {
  const Value x = input(floats({6}, {5, -1, 9, 2, -7, 7}));
  const Value positive = x(x > 0);
  const Value best = topk(positive, minimum(positive.size(0), 3)).values;
  const ir::Program program = graph.program({best(best < 8)});
  EXPECT_TRUE(holds(run(program, arguments)[0], {2}, {7, 5}));
  EXPECT_TRUE(holds(run(program, {floats({3}, {-1, 4, -1})})[0], {1}, {4}));
  EXPECT_TRUE(holds(run(program, {filled({3}, -1)})[0], {0}, {}));
}

TEST_P(SizesFromData, SelectedBoxesFeedRoiAlignWithOneWait) {
  const Value image = input(iota({1, 1, 4, 4}));
  // The second box names an image that there is not, but it is never selected.
  const Value boxes = input(floats({3, 5}, {0, 0, 0, 2, 2, 7, 0, 0, 1, 1, 0, 1, 1, 3, 3}));
  const Value crops = roi_align(image, boxes(input(bools({3}, {1, 0, 1}))), {1, 1});
  EXPECT_TRUE(holds(run(crops), {2, 1, 1, 1}, {5, 10}));
  if (!device().is_cuda() || !cudouble::double_loaded()) return;

  const Pipeline pipeline = graph.compile({crops});
  const std::vector<Argument> moved = on_device(arguments);
  EXPECT_EQ(cudouble::waits_of([&] { pipeline(moved); }), 1);
  EXPECT_EQ(cudouble::waits_of([&] { pipeline.run_padded(moved); }), 0);
}

TEST_P(SizesFromData, PairsOfTenBoxesOutOfManyTakeLinearMemory) {
  constexpr int64_t kBoxes = 242'000;
  const Value corners = input(random({kBoxes, 2}, 0, 20));
  const Value few = cat({corners, corners + 30}, 1)(input(every(kBoxes / 10, kBoxes)));
  reset_peak_memory(device());
  const Array iou = run(box_iou(few, few));
  EXPECT_EQ(iou.shape(), Sizes({10, 10}));
  EXPECT_EQ(values_of(iou)[11], 1);
  EXPECT_LT(memory_stats(device()).peak_bytes_in_use, 32 * kBoxes);
}

TEST_P(SizesFromData, ASmallResultDoesNotHoldALargeBuffer) {
  constexpr int64_t kRows = 20'000;
  const Value x = input(iota({kRows, 8}));
  const Pipeline pipeline = graph.compile({x(input(every(kRows / 2, kRows)))});
  const std::vector<Argument> moved = on_device(arguments);
  const size_t before = memory_stats(device()).bytes_in_use;
  const Array result = pipeline(moved)[0];
  EXPECT_EQ(result.shape(), Sizes({2, 8}));
  EXPECT_LT(memory_stats(device()).bytes_in_use - before, 8192);
  EXPECT_EQ(values_of(result.to(Device::cpu()))[8], 8 * kRows / 2);
}

TEST_F(MaskRules, TheFirstRowOfASelectionStretches) {
  const Value x = input(floats({4}, {-1, 2, 3, 7}));
  const Value positive = x(x > 0);
  const Value first = positive(Slice{{}, 1});
  const ir::Program relative = graph.program({positive - first});
  EXPECT_TRUE(holds(run(relative, arguments)[0], {3}, {0, 1, 5}));
  EXPECT_TRUE(holds(run(relative, {filled({4}, 0)})[0], {0}, {}));
  EXPECT_TRUE(holds(run(first * x), {4}, {-2, 4, 6, 14}));
}

TEST_F(MaskRules, StepsAndShapesFromArgumentsLeaveACapacity) {
  const Value x = input(iota({9}));
  const Value two = integer(2);
  const Value y = reshape(x(x > 0)(Slice{{}, {}, two}), {-1, two});
  const Padded padded = graph.compile({y}).run_padded(arguments);
  EXPECT_TRUE(holds(padded.outputs[0], {2, 2}, {1, 3, 5, 7}));
}

TEST_F(MaskRules, AKnownSizeBesideACountIsEqualToItOrOne) {
  const Array data = floats({4}, {1, -2, 3, 4});
  const Value x = input(data);
  const Value weights = input(floats({3}, {1, 2, 3}));
  const ir::Program program = graph.program({weights * x(x > 0)});
  EXPECT_TRUE(holds(run(program, arguments)[0], {3}, {1, 6, 12}));
  EXPECT_TRUE(holds(run(program, {data, floats({1}, {2})})[0], {3}, {2, 6, 8}));
  EXPECT_ERROR(run(program, {data, iota({2})}), ShapeError, "shapes [2] and [3] do not broadcast");
}

}  // namespace
}  // namespace detfuse::test
