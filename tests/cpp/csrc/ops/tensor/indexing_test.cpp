#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(Indexing);
DETFUSE_DEVICE_SUITE(BadIndices);
using Subscripts = Fixture;

TEST_P(Indexing, GatherTakesTheShapeOfItsIndex) {
  const Value x = input(iota({3, 4}));
  const Value index = input(array_of(DType::Int32, {2, 3}, {3, 0, 3, 1, 1, 2}));
  EXPECT_TRUE(holds(run(gather(x, 1, index)), {2, 3}, {3, 0, 3, 5, 5, 6}));
}

TEST_P(Indexing, IndexSelectTakesAnyNumberOfRows) {
  const Value x = input(iota({3, 2}));
  const ir::Program program = graph.program({index_select(x, 0, input(longs({3}, {2, 0, 2})))});
  EXPECT_TRUE(holds(run(program, arguments)[0], {3, 2}, {4, 5, 0, 1, 4, 5}));
  EXPECT_TRUE(holds(run(program, {iota({3, 2}), longs({0}, {})})[0], {0, 2}, {}));
  EXPECT_TRUE(holds(run(program, {iota({0, 2}), longs({0}, {})})[0], {0, 2}, {}));
}

TEST_P(Indexing, TakeAlongDimBroadcastsAndWraps) {
  const Value x = input(iota({2, 3}));
  EXPECT_TRUE(
      holds(run(take_along_dim(x, input(longs({1, 2}, {-1, 0})), 1)), {2, 2}, {2, 0, 5, 3}));
}

TEST_P(Indexing, AdjacentIndexTensorsBroadcastInPlace) {
  const Value x = input(iota({2, 3, 4}));
  const Value rows = input(longs({2, 1}, {0, -1}));
  const Value columns = input(longs({2}, {1, -4}));
  EXPECT_TRUE(holds(run(x(Slice{}, rows, columns)), {2, 2, 2}, {1, 0, 9, 8, 13, 12, 21, 20}));
}

TEST_P(Indexing, IndexTensorsSplitByASliceComeFirst) {
  const Value x = input(iota({2, 2, 3, 2}));
  const Value pairs = input(longs({3}, {1, 0, 1}));
  EXPECT_TRUE(
      holds(run(x(Slice{1}, pairs, Slice{{}, 2}, pairs)), {3, 1, 2}, {19, 21, 12, 14, 19, 21}));
}

TEST_P(Indexing, ClampAndFillNeedNoCheck) {
  const Value x = input(floats({3}, {10, 20, 30}));
  const Value at = input(longs({6}, {-1, 1, 3, -4, INT64_MIN, INT64_MAX}));
  const std::vector<Value> reads{gather(x, 0, at, "clamp"), gather(x, 0, at, "fill", -1),
                                 index(x, {at}, "clamp"), index(x, {at}, "fill", kNan)};
  EXPECT_TRUE(explain(reads).checks.empty());
  const auto out = run_all(reads);
  EXPECT_TRUE(holds(out[0], {6}, {10, 20, 30, 10, 10, 30}));
  EXPECT_TRUE(holds(out[1], {6}, {-1, 20, -1, -1, -1, -1}));
  EXPECT_TRUE(holds(out[2], {6}, {30, 20, 30, 10, 10, 30}));
  EXPECT_TRUE(holds(out[3], {6}, {30, 20, kNan, kNan, kNan, kNan}));
}

TEST_P(Indexing, ClampingIntoAnEmptyAxisGivesTheFill) {
  const Value x = input(iota({0}));
  EXPECT_TRUE(holds(run(gather(x, 0, input(longs({2}, {0, 5})), "clamp", 7)), {2}, {7, 7}));
}

TEST_P(BadIndices, RaiseWithPositionAndValueAndTheNextCallWorks) {
  const Value x = input(iota({10}));
  const ir::Program program = graph.program({gather(x, 0, input(longs({1}, {0})))});
  const auto read = [&](const std::vector<int64_t>& at) {
    return run(program, {iota({10}), longs({static_cast<int64_t>(at.size())}, at)})[0];
  };
  EXPECT_ERROR(read({3, 10}), BoundsError,
               "gather: index[1] is 10, but input has 10 elements on axis 0 (valid: 0..9)");
  EXPECT_ERROR(read({-1}), BoundsError, "index[0] is -1");
  // Narrowed to 32 bits, this one would be 2.
  EXPECT_ERROR(read({0, 0, (int64_t{1} << 32) + 2}), BoundsError, "index[2] is 4294967298");
  EXPECT_ERROR(run(program, {iota({0}), longs({1}, {0})}), BoundsError, "has 0 elements");
  EXPECT_TRUE(holds(read({9, 0}), {2}, {9, 0}));

  std::vector<int64_t> many(60'000, 1);
  for (size_t i = 41'234; i < many.size(); i += 7) many[i] = 10;
  EXPECT_ERROR(read(many), BoundsError, "index[41234] is 10");
}

TEST_P(BadIndices, NegativeOnesWrapOnlyOnce) {
  const Value x = input(iota({2, 3}));
  const Value at = input(longs({2, 2}, {0, -3, -4, 3}));
  EXPECT_ERROR(run(x(Slice{}, at)), BoundsError,
               "index: index[1, 0] is -4, but input has 3 elements on axis 1 (valid: -3..2)");
}

TEST_P(BadIndices, RaiseEvenIfTheirResultIsNotUsed) {
  const Value x = input(iota({3}));
  const Value picked = gather(x, 0, input(longs({2}, {0, 3})));
  EXPECT_ERROR(run(picked(0)), BoundsError, "index[1] is 3");
}

TEST_F(Subscripts, TheFirstOpInProgramOrderIsReported) {
  const Value x = input(iota({3}));
  const Value first = index_select(x, 0, input(longs({2}, {0, 7})));
  const Value second = gather(x, 0, input(longs({2}, {9, 0})));
  EXPECT_ERROR(run_all({second, first}), BoundsError, "index_select: index[1] is 7");
}

TEST_F(Subscripts, WhereDoesNotExcuseABadIndex) {
  const Value x = input(iota({3}));
  const Value at = input(longs({2}, {0, 5}));
  EXPECT_ERROR(run(where(at < 3, x(at), 0)), BoundsError, "index[1] is 5");
}

TEST_F(Subscripts, IndicesThatAreProvablyInRangeNeedNoCheck) {
  const Value x = input(iota({5, 2}));
  const Value at = input(longs({2}, {-7, 9}));
  graph.require(x.size(0) > 0, "x must have a row");
  const std::vector<Value> reads{x(arange(graph, x.size(0))), x(clamp(at, 0, x.size(0) - 1)),
                                 x(at % x.size(0))};
  EXPECT_EQ(explain(reads).checks, std::vector<std::string>{});
  EXPECT_TRUE(holds(run_all(reads)[2], {2, 2}, {6, 7, 8, 9}));
  EXPECT_EQ(explain({x(at)}).checks.size(), 1);
}

TEST_F(Subscripts, BasicEntriesFollowPython) {
  const Value x = input(iota({2, 3, 4}));
  const auto out = run_all({x(-1, 1), x(Ellipsis{}, 0), x(NewAxis{}, 0, Slice{1}, NewAxis{}, -1),
                            x(1, 2, 3), x(Slice{5})});
  EXPECT_TRUE(holds(out[0], {4}, {16, 17, 18, 19}));
  EXPECT_TRUE(holds(out[1], {2, 3}, {0, 4, 8, 12, 16, 20}));
  EXPECT_TRUE(holds(out[2], {1, 2, 1}, {7, 11}));
  EXPECT_TRUE(holds(out[3], {}, {23}));
  EXPECT_TRUE(holds(out[4], {0, 3, 4}, {}));
}

TEST_F(Subscripts, IntegersDoNotCountAsIndexTensors) {
  const Value x = input(iota({2, 3, 4}));
  const Value columns = input(longs({2}, {3, 0}));
  const Value one = input(longs({}, {1}));
  const auto out = run_all({x(1, Slice{}, columns), x(one, Slice{}, columns)});
  EXPECT_TRUE(holds(out[0], {3, 2}, {15, 12, 19, 16, 23, 20}));
  EXPECT_TRUE(same(out[1], out[0]));
}

TEST_F(Subscripts, ABadScalarTensorIsReportedWithoutAPosition) {
  const Value x = input(iota({3}));
  EXPECT_ERROR(run(x(input(longs({}, {3})))), BoundsError, "index: index is 3, but input has 3");
}

TEST_F(Subscripts, APlainIntegerIsTestedOnTheHost) {
  const Value x = input(iota({3}));
  EXPECT_ERROR(x(3), BoundsError, "index: index 3 is out of range for axis 0 of [3]");
  EXPECT_TRUE(explain({x(2)}).checks.empty());
  EXPECT_ERROR(run(graph.program({x(2)}), {iota({2})}), ShapeError, "index 2 is out of range");
}

TEST_F(Subscripts, ErrorsNameTheOpAndWhatWasGiven) {
  const Value x = input(iota({2, 3}));
  const Value at = input(longs({3, 1}, {0, 0, 0}));
  EXPECT_ERROR(gather(x, 1, at), ShapeError,
               "gather: index must be no larger than input [2, 3] except on axis 1, got [3, 1]");
  EXPECT_ERROR(gather(x, 0, flatten(at)), ShapeError, "the rank of input [2, 3], got [3]");
  EXPECT_ERROR(gather(x, 0, x), DTypeError, "gather: indices must be int32 or int64, got float32");
  EXPECT_ERROR(gather(x, 0, at, "wrap"), ArgumentError, R"(out_of_range must be one of "raise")");
  EXPECT_ERROR(index_select(x, 0, at), ShapeError, "index must be a vector, got [3, 1]");
  EXPECT_ERROR(gather(x, 0, x > 0), DTypeError, "indices must be int32 or int64, got bool");
  EXPECT_ERROR(x(0, 0, 0), ShapeError, "too many indices for shape [2, 3], got 3");
  EXPECT_ERROR(x(Ellipsis{}, Ellipsis{}), ArgumentError, "more than one ellipsis");
  EXPECT_ERROR(x(flatten(at), arange(graph, 2)), ShapeError, "[3] and [2] do not broadcast");
}

}  // namespace
}  // namespace detfuse::test
