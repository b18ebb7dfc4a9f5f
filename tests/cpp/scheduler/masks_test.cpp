#include <gmock/gmock.h>

#include <cmath>
#include <stdexcept>

#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

using testing::Contains;
using testing::Field;
using testing::HasSubstr;

using Index = std::vector<Value>;

/// A test that visited every index of a range this long would take hours.
constexpr int64_t kFar = int64_t{1} << 40;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

class MaskToBound : public OnEachDevice {
 protected:
  /// Without the interpreter, which does visit every index; and only if masks bound `loops` loops.
  Array run_bounded(const Value& y, int loops = 1) {
    const std::string plan = explain({y}).to_string();
    if (plan.find("bounds from data: " + std::to_string(loops)) == std::string::npos) {
      throw std::logic_error("the loops are not bounded in " + plan);
    }
    return graph.compile({y})(on_device(arguments))[0].to(Device::cpu());
  }

  /// [K, n, n]: i + j where i < rows[k] and j < columns[k], and 0 elsewhere.
  Value corner(const Value& rows, const Value& columns, const Value& n) {
    const Value i = reshape(arange(graph, n), {1, -1, 1});
    const Value j = reshape(arange(graph, n), {1, 1, -1});
    const auto below = [](const Value& index, const Value& ends) {
      return index < reshape(ends, {-1, 1, 1});
    };
    return where(below(j, columns), where(below(i, rows), i + j, 0), 0);
  }
};
DETFUSE_ON_EACH_DEVICE(MaskToBound);

TEST_P(MaskToBound, AComparisonOfFloatsKeepsTheSameIndices) {
  const Value edges =
      input(floats({10}, {-kInfinity, -1, -0.0, 0.5, 1, 7.25, 19, 20, kInfinity, NAN}));
  const auto masked = [&](auto test) {
    return compute(graph, edges.shape(), [&](const Index& at) {
      return reduce(graph, -3, 20,
                    [&](const Value& j) { return where(test(j, edges(at[0])), 1 << (j + 3), 0); });
    });
  };
  run_all({masked([](const Value& j, const Value& edge) { return j < edge; }),
           masked([](const Value& j, const Value& edge) { return (j + 0.5) * 2 >= edge; }),
           masked([](const Value& j, const Value& edge) { return logical_not(j <= edge); }),
           masked([](const Value& j, const Value& edge) { return logical_not(j > edge); }),
           masked([](const Value& j, const Value& edge) { return j * -1.0 < edge; })});
}

TEST_P(MaskToBound, AnIndexThatRoundsIsComparedAsItRounds) {
  const Value edges = input(floats({3}, {0x1p24, 0x1p26, 0x1p26 + 8}));
  const Value y = compute(graph, edges.shape(), [&](const Index& at) {
    return reduce(graph, 0, kFar, [&](const Value& j) {
      return to((j >= edges(at[0])) & (j <= edges(at[0])), DType::Int64);
    });
  });
  // Floats are 4 apart below 2^26 and 8 above, and a tie goes to the even one.
  EXPECT_TRUE(same(run_bounded(y), longs({3}, {2, 7, 7})));
}

TEST_P(MaskToBound, MasksAreFoundUnderOtherMasksSumsAndNegations) {
  const Value ends = input(longs({3}, {4, 0, -7}));
  const Value y = compute(graph, ends.shape(), [&](const Index& at) {
    return reduce(graph, 0, kFar, [&](const Value& j) {
      const Value end = ends(at[0]);
      return where(j % 2 == 1, where(j < end, j, 0), 0) + where((j >= end) | (j == 2), 0, 10);
    });
  });
  EXPECT_TRUE(same(run_bounded(y), longs({3}, {34, 0, 0})));
}

TEST_P(MaskToBound, AMaskThatLeavesSomethingElseBoundsNothing) {
  const Value ends = input(longs({2}, {3, 0}));
  const Value x = input(floats({6}, {1, 2, 3, 4, kInfinity, 6}));
  const Value kept = arange(graph, x.size(0)) < unsqueeze(ends, 1);
  const std::vector<Array> results =
      run_all({sum(x * kept, {1}), sum(where(kept, x, 1), {1}), amin(where(kept, x, 0), {1})});
  EXPECT_TRUE(holds(results[0], {2}, {NAN, NAN}));
  EXPECT_TRUE(holds(results[1], {2}, {9, 6}));
  EXPECT_TRUE(holds(results[2], {2}, {0, 0}));
}

TEST_P(MaskToBound, MasksThatLeaveNothingGiveTheIdentity) {
  const Value x = input(random({3, 20}));
  const Value j = arange(graph, 20);
  EXPECT_TRUE(holds(run(sum(where(j < 5, where(j > 9, x, 0), 0), {1})), {3}, {0, 0, 0}));
}

TEST_P(MaskToBound, AMaskInsideAnInnerLoopBoundsTheOuterOne) {
  const Value sides = input(longs({3}, {3, 0, 1}));
  const Value y = compute(graph, sides.shape(), [&](const Index& at) {
    return reduce(graph, 0, kFar, [&](const Value& i) {
      return reduce(graph, 0, kFar, [&](const Value& j) {
        return where((i < sides(at[0])) & (j <= i), i * 10 + j + 1, 0);
      });
    });
  });
  EXPECT_TRUE(same(run_bounded(y, 2), longs({3}, {90, 0, 1})));
}

TEST_P(MaskToBound, ASumOverTwoAxesIsBoundedOnEach) {
  const Value rows = input(floats({3}, {2, NAN, 1}));
  const Value columns = input(floats({3}, {2.5, 4, 5}));
  const Value y = sum(corner(rows, columns, 250'000), {1, 2});
  EXPECT_TRUE(same(run_bounded(y, 2), longs({3}, {9, 0, 10})));
}

TEST_P(MaskToBound, ACostlyMaskThatIsUsedManyTimesIsNotStored) {
  const Value end = exp(log(input(floats({1}, {2.75}))));
  const Value x = input(floats({2}, {1, -2}));
  const Value j = arange(graph, kFar >> 10);
  const Value kept = (j + 0.25) * 2 + 1 < end * 2 + 1;
  const Value y = sum(where(kept, unsqueeze(x, 1), 0), {1});
  ASSERT_LT(explain({y}).scratch_bytes, 1 << 20);
  EXPECT_TRUE(holds(run_bounded(y), {2}, {3, -6}));
}

TEST_P(MaskToBound, ABoundedLoopOverMemoryIsStillSharedAmongLanes) {
  const Value x = input(random({5, 300}));
  const Value ends = input(longs({5}, {0, 1, 77, 300, 999}));
  const Value y = sum(where(arange(graph, 300) < unsqueeze(ends, 1), x, 0), {1});
  EXPECT_THAT(explain({y}).kernels, Contains(Field(&Plan::Kernel::schedule, HasSubstr("rows"))));
  run(y);
}

TEST_P(MaskToBound, ASumThatRunsThroughATensorStaysOneLoop) {
  const Value x = input(random({3, 20, 30}));
  const Value ends = reshape(input(longs({3}, {0, 7, 99})), {-1, 1, 1});
  const Value y = sum(where(arange(graph, x.size(2)) < ends, x, 0), {1, 2});
  EXPECT_THAT(explain({y}).kernels, Contains(Field(&Plan::Kernel::schedule, HasSubstr("rows"))));
  run(y);
}

}  // namespace
}  // namespace detfuse::test
