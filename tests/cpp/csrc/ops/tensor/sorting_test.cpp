#include "ir/core/program.h"
#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(Sorting);
DETFUSE_DEVICE_SUITE(Suppression);
using SortingRules = Fixture;
using SuppressionRules = Fixture;

TEST_P(Sorting, TiesKeepTheirOrderAndNanIsLargest) {
  const Value x = input(floats({8}, {2, kNan, 0.0, kInf, -0.0, 2, -kNan, -kInf}));
  const auto [values, indices] = sort(x);
  const auto out = run_all({values, indices, argsort(x, 0, true)});
  EXPECT_TRUE(holds(out[0], {8}, {-kInf, 0, 0, 2, 2, kInf, kNan, kNan}));
  EXPECT_TRUE(holds(out[1], {8}, {7, 2, 4, 0, 5, 3, 1, 6}));
  EXPECT_TRUE(holds(out[2], {8}, {1, 6, 3, 0, 5, 2, 4, 7}));
}

TEST_P(Sorting, TopkTakesAnyKAlongAnyAxis) {
  const Array x = floats({3, 2}, {1, 5, 3, 5, 3, 4});
  const Value columns = input(x);
  const auto [values, indices] = topk(columns, integer(2), 0);
  const ir::Program program = graph.program({values, indices});
  const auto out = run(program, arguments);
  EXPECT_TRUE(holds(out[0], {2, 2}, {3, 5, 3, 5}));
  EXPECT_TRUE(holds(out[1], {2, 2}, {1, 0, 2, 1}));
  EXPECT_TRUE(holds(run(program, {x, int64_t{0}})[1], {0, 2}, {}));
  EXPECT_TRUE(holds(run(program, {iota({3, 0}), int64_t{1}})[1], {1, 0}, {}));
  EXPECT_TRUE(holds(run(program, {iota({5000, 1}), int64_t{2}})[1], {2, 1}, {4999, 4998}));
  EXPECT_ERROR(run(program, {x, int64_t{4}}), ShapeError, "topk: k must be in 0..3, got 4");
}

TEST_P(Sorting, CumsumRunsAlongAnyAxis) {
  const Value x = input(array_of(DType::UInt8, {3, 2}, {200, 1, 200, 2, 200, 3}));
  const ir::Program program = graph.program({cumsum(x, 0)});
  const Array sums = run(program, arguments)[0];
  EXPECT_EQ(sums.dtype(), DType::Int64);
  EXPECT_TRUE(holds(sums, {3, 2}, {200, 1, 400, 3, 600, 6}));
  EXPECT_TRUE(holds(run(program, {iota({0, 2}, DType::UInt8)})[0], {0, 2}, {}));
}

TEST_P(Sorting, UniqueGivesRowsTheirInverseAndCounts) {
  const Value x = input(array_of(DType::Int32, {5, 2}, {1, 2, -3, 9, 1, 2, 1, -2, 1, 2}));
  const Unique rows = unique(x, 0);
  const ir::Program program = graph.program({rows.values, rows.inverse, rows.counts});
  auto out = run(program, arguments);
  EXPECT_TRUE(holds(out[0], {3, 2}, {-3, 9, 1, -2, 1, 2}));
  EXPECT_TRUE(holds(out[1], {5}, {2, 0, 2, 1, 2}));
  EXPECT_TRUE(holds(out[2], {3}, {1, 1, 3}));
  out = run(program, {iota({0, 2}, DType::Int32)});
  EXPECT_TRUE(holds(out[0], {0, 2}, {}));
  EXPECT_TRUE(holds(out[2], {0}, {}));
}

TEST_F(SortingRules, UniqueJoinsTheZerosAndKeepsEachNan) {
  const Unique found = unique(input(floats({2, 3}, {kNan, 0.0, 7, -0.0, kNan, 7})));
  const auto out = run_all({found.values, found.inverse, found.counts});
  EXPECT_TRUE(holds(out[0], {4}, {0, 7, kNan, kNan}));
  EXPECT_TRUE(holds(out[1], {2, 3}, {2, 0, 1, 0, 3, 1}));
  EXPECT_TRUE(holds(out[2], {4}, {2, 2, 1, 1}));
}

TEST_F(SortingRules, UniqueRefusesLargeSlices) {
  EXPECT_ERROR(unique(input(iota({2, 3, 11})), 0), ShapeError,
               "unique: a slice can have at most 32 elements, got [3, 11]");
}

TEST_F(SortingRules, EveryTypeSortsDownwards) {
  const auto order = [&](const Array& x) { return argsort(input(x), 0, true); };
  const auto out = run_all({order(longs({3}, {INT64_MIN, INT64_MAX, -1})),
                            order(array_of(DType::UInt8, {3}, {0, 255, 128})),
                            order(array_of(DType::Bool, {3}, {0, 1, 1})),
                            order(array_of(DType::BFloat16, {3}, {-kInf, kNan, -1})),
                            order(array_of(DType::Float64, {3}, {-1, 1 + 1e-12, 1}))});
  for (const Array& indices : out) EXPECT_TRUE(holds(indices, {3}, {1, 2, 0}));
}

TEST_F(SortingRules, AScalarIsALineOfOne) {
  const Value x = input(floats({}, {7}));
  const auto out = run_all({sort(x).values, argsort(x), cumsum(x, 0), unique(x).values});
  EXPECT_TRUE(holds(out[0], {}, {7}));
  EXPECT_TRUE(holds(out[1], {}, {0}));
  EXPECT_TRUE(holds(out[2], {}, {7}));
  EXPECT_TRUE(holds(out[3], {1}, {7}));
}

TEST_F(SortingRules, HalvesAreSummedInFloat32) {
  const Value x = input(array_of(DType::Float16, {5}, {2048, 1, 1, 1, 1}));
  EXPECT_TRUE(holds(run(cumsum(x, 0)), {5}, {2048, 2048, 2050, 2052, 2052}));
}

TEST_F(SortingRules, AGatherAtSortedIndicesNeedsNoCheck) {
  const Value scores = input(floats({3}, {1, 3, 2}));
  const Value boxes = input(iota({3, 2}));
  graph.require(eq(scores.size(0), boxes.size(0)), "each box needs a score");
  const Value best = boxes(topk(scores, 2).indices);
  EXPECT_TRUE(explain({best}).checks.empty());
  EXPECT_TRUE(holds(run(best), {2, 2}, {2, 3, 4, 5}));
}

/// Whether two rows of `points` are less than 2 apart, summed over their columns.
Value are_near(const Value& points, const Value& i, const Value& j) {
  const auto step = [&](const Value& c, const std::vector<Value>& total) {
    return std::vector{total[0] + abs(points(i, c) - points(j, c))};
  };
  return fold(points.graph(), 0, points.size(1), {0.0}, step)[0] < 2;
}

TEST_P(Suppression, OnlyKeptItemsRemoveOthers) {
  const Array line = floats({6, 2}, {0, 0, 1, 0, 2, 0, 3, 0, 3, 1, 9, 9});
  const Array all = filled({6}, 1, DType::Bool);
  const Value points = input(line);
  const Value mask = input(all);
  const Value kept = suppress(
      graph, points.size(0), [&](const Value& i, const Value& j) { return are_near(points, i, j); },
      mask, integer(9));
  EXPECT_TRUE(explain({points(kept)}).checks.empty());
  const ir::Program program = graph.program({kept});
  EXPECT_TRUE(holds(run(program, arguments)[0], {4}, {0, 2, 4, 5}));
  EXPECT_TRUE(holds(run(program, {line, all, int64_t{2}})[0], {2}, {0, 2}));
  EXPECT_TRUE(holds(run(program, {line, all, int64_t{0}})[0], {0}, {}));
  const Array some = array_of(DType::Bool, {6}, {0, 1, 1, 1, 1, 0});
  EXPECT_TRUE(holds(run(program, {line, some, int64_t{9}})[0], {2}, {1, 3}));
  EXPECT_TRUE(holds(run(program, {iota({0, 2}), iota({0}, DType::Bool), int64_t{9}})[0], {0}, {}));
  run(program, {random({700, 2}, 0, 40), random({700}, 0, 4, DType::Bool), int64_t{700}});
}

TEST_P(Suppression, TheRowsOfABatchAreIndependent) {
  const Value x = input(floats({3, 4}, {1, 1, 2, 3, 5, 5, 5, 5, -1, -1, -1, -1}));
  const KeptPositions kept = batched_suppress(
      graph, x.size(0), x.size(1),
      [&](const Value& row, const Value& i, const Value& j) { return eq(x(row, i), x(row, j)); },
      x > 0, 2);
  const auto out = run_all({kept.positions, kept.counts});
  EXPECT_TRUE(holds(out[0], {3, 2}, {0, 2, 0, -1, -1, -1}));
  EXPECT_TRUE(holds(out[1], {3}, {2, 1, 0}));
}

TEST_F(SuppressionRules, ALoadOutOfRangeInThePredicateGivesItsFill) {
  const Value x = input(floats({2}, {0, 1}));
  const Value kept = suppress(graph, 4, [&](const Value& i, const Value& j) {
    return eq(load(x, {i}, true, 1), load(x, {j}, true, 1));
  });
  EXPECT_TRUE(holds(run(kept), {2}, {0, 1}));
}

TEST_F(SuppressionRules, ALoadOutOfRangeGivesItsFillFromAFusedSourceToo) {
  const Value x = input(floats({2}, {0, 1})) + 5;
  const Value kept = suppress(
      graph, 4, [&](const Value& i, const Value& j) { return eq(load(x, {i}), load(x, {j})); });
  EXPECT_TRUE(holds(run(kept), {3}, {0, 1, 2}));
}

TEST_F(SuppressionRules, BadArgumentsAreNamed) {
  const Value x = input(iota({3}));
  const auto never = [](const Value&, const Value&) { return Value(false); };
  EXPECT_ERROR(suppress(graph, 3, [&](const Value& i, const Value&) { return x(i); }), DTypeError,
               "suppress: the predicate must give a bool, got float32");
  EXPECT_ERROR(suppress(graph, 3, never, x), DTypeError, "mask must be bool, got float32");
  EXPECT_ERROR(suppress(graph, 4, never, x > 0), ShapeError, "mask must broadcast to [4], got [3]");
  EXPECT_ERROR(suppress(graph, 3, never, true, -1), ShapeError, "limit must not be negative");
  EXPECT_ERROR(suppress(graph, int64_t{1} << 31, never), ShapeError, "n must be below 2^31");
  const auto nested = [&](const std::vector<Value>& at) {
    return sum(suppress(graph, 3, [&](const Value& i, const Value&) { return i < at[0]; }));
  };
  EXPECT_ERROR(compute(graph, {2}, nested), ArgumentError, "the index of an enclosing compute");
}

}  // namespace
}  // namespace detfuse::test
