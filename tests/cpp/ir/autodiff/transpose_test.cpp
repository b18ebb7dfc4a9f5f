// How the gradient of a Load is found: by solving its indices, or by a Scatter.

#include "tests/cpp/ir/autodiff/differences.h"

namespace detfuse::test {
namespace {

using At = std::vector<Value>;

DETFUSE_GRADIENT_SUITE(Solved);
DETFUSE_GRADIENT_SUITE(Scattered);

TEST_P(Solved, ViewsComeBackInOneKernel) {
  const Value x = input(doubles({4, 6, 10}));
  const Value turned = flip(permute(x, {2, 0, 1}), {1})(Slice{1, 9, 3});
  const Plan plan = check(reshape(sin(turned), {-1, 9, 2}), {x});
  EXPECT_EQ(plan.kernels.size(), 1);
  EXPECT_EQ(plan.scratch_bytes, 0);
}

TEST_P(Solved, ABroadcastBecomesASum) {
  const Value bias = input(doubles({5, 1, 1}));
  const Value scale = input(doubles({}));
  const Value x = input(doubles({3, 5, 7, 9}));
  EXPECT_TRUE(only_gathers(check((x + bias) * scale, {bias, scale, x})));
}

TEST_P(Solved, ADiagonalLeavesZerosElsewhere) {
  const Value x = input(iota({3, 3}));
  const Value diagonal = compute(graph, {3}, [&](const At& i) { return x(i[0], i[0]) * 2; });
  EXPECT_TRUE(holds(run(grad({diagonal}, {x})[0]), {3, 3}, {2, 0, 0, 0, 2, 0, 0, 0, 2}));
}

TEST_P(Solved, AStridedDilatedWindowNeedsNoSort) {
  const Value x = input(doubles({2, 41}));
  const Value w = input(doubles({11}));
  const Value y = compute(graph, {2, 9}, [&](const At& at) {
    return reduce(graph, 0, w.size(0), [&](const Value& j) {
      const Value i = at[1] * 3 + j * 2 - 4;
      return load(x, {at[0], i}, (i >= 0) & (i < x.size(1))) * w(j);
    });
  });
  EXPECT_TRUE(only_gathers(check(y, {x, w})));
}

TEST_P(Solved, OverlappingWindowsCostNoMoreThanTheyRead) {
  // Neither size is known to be the short one. Visiting all windows would take 10^9 steps.
  const Value x = input(doubles({40000}));
  const Value width = integer(3);
  const Value y = compute(graph, {width, floor_divide(x.size(0) - width, 2)},
                          [&](const At& at) { return x(at[0] + at[1] * 2); });
  EXPECT_TRUE(only_gathers(check(y, {x})));
}

TEST_P(Solved, APoolingMaximumGoesToItsFirstBestElement) {
  const Value x = input(floats({6}, {1, 5, 5, 2, 2, 0}));
  const Value y = compute(graph, {2}, [&](const At& at) {
    return reduce(
        graph, 0, 3, [&](const Value& j) { return x(at[0] * 3 + j); }, "max");
  });
  EXPECT_TRUE(holds(run(grad({y}, {x})[0]), {6}, {0, 1, 0, 1, 0, 0}));
}

TEST_P(Solved, AResizeSearchesForTheOutputsThatReadEachInput) {
  const Value x = input(doubles({1, 2, 13, 40}));
  const Value up = interpolate(x, {.size = {31, 17}, .mode = "bilinear"});
  EXPECT_TRUE(only_gathers(check(interpolate(up, {.size = {12, 50}}), {x})));
}

TEST_P(Solved, ALoopWithMovingBoundsIsSearchedToo) {
  const Value x = input(doubles({1, 1, 50}));
  const Value y = compute(graph, {14}, [&](const At& at) {
    return reduce(graph, floor_divide(at[0] * 50, 14), floor_divide(at[0] * 50 + 63, 14),
                  [&](const Value& j) {
                    return load(x, {0, 0, j}, j < 50) * (j + at[0]);
                  });
  });
  EXPECT_TRUE(only_gathers(check(y, {x})));
}

TEST_P(Solved, AnIndexMayFallOrStandStillOrBeNan) {
  const Value x = input(doubles({4, 20}));
  const Value step = input(floats({4}, {-0.6, 0, 1.7, kNan}));
  const Value y = compute(graph, {4, 30}, [&](const At& at) {
    return x(at[0], clamp(to(at[1] * step(at[0]) + 15, DType::Int64), 0, x.size(1) - 1));
  });
  EXPECT_TRUE(only_gathers(check(y, {x})));
}

TEST_P(Solved, ALoopThatFeedsEveryElementRunsOnceForEachRow) {
  const Value x = input(doubles({6, 300}));
  const Value norm = compute(graph, {x.size(0)}, [&](const At& at) {
    return sqrt(reduce(graph, 0, x.size(1), [&](const Value& j) { return square(x(at[0], j)); }));
  });
  EXPECT_EQ(count(check(norm, {x}), "rows: each is reduced and then written"), 1);
}

TEST_P(Solved, ARunningSumRunsBackwards) {
  const Value x = input(doubles({3, 70}));
  check(cumsum(x * x, 1), {x});
}

TEST_P(Scattered, RepeatedIndicesAdd) {
  const Value x = input(iota({3, 2}));
  const Value rows = index_select(x, 0, input(longs({5}, {2, 0, 2, 2, 0})));
  EXPECT_TRUE(holds(run(grad({rows}, {x})[0]), {3, 2}, {2, 2, 0, 0, 3, 3}));
}

TEST_P(Scattered, AMaskOnTheValuesDoesNotSortEachChannel) {
  const Value x = input(doubles({9, 512}));
  const Value rows = input(random({200}, 0, 9, DType::Int64));
  const Value y = compute(graph, {rows.size(0), x.size(1)}, [&](const At& at) {
    const Value element = x(rows(at[0]), at[1]);
    return where(element > 0, element, 0.0);
  });
  EXPECT_LT(check(y, {x}).scratch_bytes, 200 * 512);
}

TEST_P(Scattered, TheStepsOfALoopOverATableAreItems) {
  const Value x = input(doubles({50, 3}));
  const Value bags = input(random({7, 6}, 0, 50, DType::Int64));
  const Value y = compute(graph, {bags.size(0), x.size(1)}, [&](const At& at) {
    return reduce(graph, 0, bags.size(1), [&](const Value& j) { return x(bags(at[0], j), at[1]); });
  });
  EXPECT_EQ(count(check(y, {x}), "scatter: a block owns"), 0);
}

TEST_P(Scattered, SoAreThoseOfRowsOfAnyLength) {
  const Value x = input(doubles({50, 3}));
  const Value weights = input(doubles({20}));
  const Value columns = input(random({20}, 0, 50, DType::Int64));
  const Value starts = input(longs({7}, {0, 0, 7, 8, 8, 20, 20}));
  const Value y = compute(graph, {starts.size(0) - 1, x.size(1)}, [&](const At& at) {
    return reduce(graph, starts(at[0]), starts(at[0] + 1),
                  [&](const Value& j) { return x(columns(j), at[1]) * weights(j); });
  });
  EXPECT_EQ(count(check(y, {x, weights}), "scatter: a block owns"), 1) << "only for the weights";
}

TEST_P(Scattered, RowsThatAreCutToTheirTableBoundTheirStepsEvenIfTheyEndFarBeforeIt) {
  const Value x = input(doubles({50}));
  const Value columns = input(random({20}, 0, 50, DType::Int64));
  const Value ends = input(longs({3, 2}, {2, 9, 5, INT64_MIN, -4, 30}));
  const Value y = compute(graph, {3}, [&](const At& at) {
    return reduce(graph, maximum(ends(at[0], 0), 0), minimum(ends(at[0], 1), columns.size(0)),
                  [&](const Value& j) { return x(columns(j)); });
  });
  const Plan plan = check(y, {x});
  ASSERT_EQ(plan.lengths.size(), 1);
  EXPECT_NE(plan.lengths[0].find("at most 60,"), std::string::npos) << plan.lengths[0];
}

TEST_P(Scattered, AnItemPickedFromAListGetsItsOwnShare) {
  const Value a = input(doubles({4}));
  const Value b = input(doubles({6}));
  const Value which = input(longs({5}, {0, 1, 1, 0, 1}));
  const Value y = compute(graph, {5}, [&](const At& at) {
    return load(List{a, b}, which(at[0]), {at[0]});
  });
  check(y, {a, b});
}

TEST_P(Scattered, AScatterSendsBackByAGather) {
  const Value base = input(doubles({5, 4}));
  const Value rows = input(doubles({9, 4}));
  const Value y = index_add(base, 0, input(random({9}, 0, 5, DType::Int64)), sin(rows));
  EXPECT_TRUE(only_gathers(check(y, {base, rows})));
}

}  // namespace
}  // namespace detfuse::test
