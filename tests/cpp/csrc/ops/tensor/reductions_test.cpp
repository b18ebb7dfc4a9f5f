#include <cmath>

#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(Reductions);
using ReductionTypes = Fixture;

TEST_P(Reductions, SumTakesAnySetOfAxes) {
  const Value x = input(iota({2, 3, 2}));
  const auto out = run_all({sum(x), sum(x, {0, -1}), sum(x, {0, 1}, true)});
  EXPECT_TRUE(holds(out[0], {}, {66}));
  EXPECT_TRUE(holds(out[1], {3}, {14, 22, 30}));
  EXPECT_TRUE(holds(out[2], {1, 1, 2}, {30, 36}));
}

TEST_P(Reductions, OneGraphSumsRowsOfAnyLength) {
  const ir::Program program = graph.program({sum(input(filled({1, 1}, 1)), {1})});
  for (const int64_t length : {0, 1, 7, 33, 1025, 70'001}) {
    const auto total = static_cast<double>(length);
    EXPECT_TRUE(holds(run(program, {filled({3, length}, 1)})[0], {3}, {total, total, total}));
  }
  EXPECT_TRUE(holds(run(program, {filled({0, 5}, 1)})[0], {0}, {}));
}

TEST_P(Reductions, ALongColumnIsSummedAccurately) {
  const Value x = input(filled({100'000, 2}, 0.1));
  EXPECT_TRUE(holds(run(sum(x, {0})), {2}, {10'000, 10'000}, 1e-5));
}

TEST_P(Reductions, BytesAreSummedInInt64) {
  EXPECT_TRUE(same(run(sum(input(filled({300}, 255, DType::UInt8)))), longs({}, {76'500})));
}

TEST_P(Reductions, HalfTypesAreAveragedInFloat32) {
  const Value x = input(filled({64, 64}, 1, DType::Float16));
  EXPECT_TRUE(same(run(mean(x)), filled({}, 1, DType::Float16)));
}

TEST_P(Reductions, NoElementsGiveTheIdentity) {
  const Value x = input(iota({2, 0}));
  const auto out = run_all({sum(x, {1}), mean(x, {1}), any(x, {1}), all(x, {1})});
  EXPECT_TRUE(holds(out[0], {2}, {0, 0}));
  EXPECT_TRUE(holds(out[1], {2}, {kNan, kNan}));
  EXPECT_TRUE(holds(out[2], {2}, {0, 0}));
  EXPECT_TRUE(holds(out[3], {2}, {1, 1}));
}

TEST_P(Reductions, AnyAndAllCountNanAsTrue) {
  const Value x = input(floats({3, 2}, {0, 0, 0, kNan, -1, 2}));
  const auto out = run_all({any(x, {1}), all(x, {1})});
  EXPECT_TRUE(same(out[0], array_of(DType::Bool, {3}, {0, 1, 1})));
  EXPECT_TRUE(holds(out[1], {3}, {0, 0, 1}));
}

TEST_P(Reductions, NanWinsAndTheFirstIndexWinsATie) {
  const Value x = input(floats({3, 4}, {1, 5, 5, 1, 2, kNan, 9, kNan, -kInf, -kInf, -kInf, -kInf}));
  const auto [high, high_at] = max(x, 1);
  const auto [low, low_at] = min(x, 1);
  const auto out = run_all({high, high_at, low, low_at});
  EXPECT_TRUE(holds(out[0], {3}, {5, kNan, -kInf}));
  EXPECT_TRUE(same(out[1], longs({3}, {1, 1, 0})));
  EXPECT_TRUE(holds(out[2], {3}, {1, kNan, -kInf}));
  EXPECT_TRUE(holds(out[3], {3}, {0, 1, 0}));
}

TEST_P(Reductions, TheFirstIndexWinsATieAtEverySize) {
  const ir::Program program = graph.program({argmax(input(iota({1})))});
  for (const int64_t size : {2, 31, 257, 100'003}) {
    std::vector<double> scores(size, 0);
    const int64_t first = size / 3;
    for (int64_t i = first; i < size; i += 5) scores[i] = 1;
    EXPECT_TRUE(same(run(program, {floats({size}, scores)})[0], longs({}, {first})));
  }
}

TEST_P(Reductions, ArgminWithoutADimIndexesTheFlattenedView) {
  const Value x = transpose(input(longs({2, 3}, {4, INT64_MIN, 6, 7, 8, 9})), 0, 1);
  EXPECT_TRUE(same(run(argmin(x, std::nullopt, true)), longs({1, 1}, {2})));
}

TEST_P(Reductions, ExtremesKeepNarrowTypes) {
  const Value bytes = input(array_of(DType::UInt8, {2, 3}, {3, 200, 9, 0, 0, 0}));
  const auto out = run_all({amax(bytes, {1}), amin(bytes > 1, {1}), argmax(bytes > 5, 1)});
  EXPECT_TRUE(same(out[0], array_of(DType::UInt8, {2}, {200, 0})));
  EXPECT_TRUE(same(out[1], array_of(DType::Bool, {2}, {1, 0})));
  EXPECT_TRUE(holds(out[2], {2}, {1, 0}));
}

TEST_P(Reductions, SoftmaxDoesNotOverflow) {
  const Value x = input(floats({3, 2}, {1000, 1000, 0, std::log(3), -kInf, -1000}));
  EXPECT_TRUE(holds(run(softmax(x, 1)), {3, 2}, {0.5, 0.5, 0.25, 0.75, 0, 1}, 1e-6));
}

TEST_P(Reductions, LogSoftmaxKeepsSmallProbabilities) {
  const Value x = input(floats({2, 2}, {0, 5, -200, 5}));
  EXPECT_TRUE(holds(run(log_softmax(x, 0)), {2, 2}, {0, -M_LN2, -200, -M_LN2}, 1e-6));
}

TEST_F(ReductionTypes, ScalarsReduceToThemselves) {
  const Value x = input(floats({}, {3}));
  const auto out = run_all({sum(x, {0}), amax(x), argmax(x, -1), softmax(x, 0)});
  EXPECT_TRUE(holds(out[0], {}, {3}));
  EXPECT_TRUE(holds(out[1], {}, {3}));
  EXPECT_TRUE(holds(out[2], {}, {0}));
  EXPECT_TRUE(holds(out[3], {}, {1}));
}

TEST_F(ReductionTypes, ADTypeCastsTheInputFirst) {
  const Value x = input(floats({2}, {1.9, 2.9}));
  const auto out = run_all(
      {sum(x, {}, false, DType::Int32), mean(to(x, DType::Int64), {}, false, DType::Float64)});
  EXPECT_TRUE(same(out[0], array_of(DType::Int32, {}, {3})));
  EXPECT_TRUE(same(out[1], array_of(DType::Float64, {}, {1.5})));
}

TEST_F(ReductionTypes, NoneNeedsARunTimeCheck) {
  const Value x = input(iota({2, 3, 4, 5}));
  const Value best = argmax(x, 1, true);
  const Plan plan = explain({sum(x), mean(x, {0, 2, 3}), softmax(x, 2), gather(x, 1, best)});
  EXPECT_EQ(plan.checks, std::vector<std::string>{});
}

TEST_F(ReductionTypes, AnAxisThatBecomesEmptyHasNoMaximum) {
  const ir::Program program = graph.program({amax(input(iota({2, 3})), {1})});
  EXPECT_TRUE(holds(run(program, {iota({0, 3})})[0], {0}, {}));
  EXPECT_ERROR(run(program, {iota({2, 0})}), ShapeError,
               "amax: cannot reduce over the empty axis 1 of [2, 0]");
}

TEST_F(ReductionTypes, ErrorsNameTheOpAndWhatWasGiven) {
  const Value x = input(iota({2, 3}, DType::Int32));
  EXPECT_ERROR(sum(x, {2}), ShapeError, "sum: dim must be in -2..1, got 2");
  EXPECT_ERROR(any(x, {0, -2}), ArgumentError, "any: dim 0 is given twice");
  EXPECT_ERROR(mean(x), DTypeError, "mean: input or dtype must be floating point, got int32");
  EXPECT_ERROR(softmax(x, 0), DTypeError, "softmax: input must be floating point, got int32");
}

}  // namespace
}  // namespace detfuse::test
