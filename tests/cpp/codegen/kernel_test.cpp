#include <gmock/gmock.h>

#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

using testing::HasSubstr;
using testing::Not;
using Indices = std::vector<Value>;

DETFUSE_DEVICE_SUITE(Kernels);

TEST_P(Kernels, NeighbouringLanesRunLoopsOfDifferentLengths) {
  const Value data = input(random({40}));
  const Value starts = input(random({37}, 0, 40, DType::Int64));
  const Value ends = input(random({37}, 0, 41, DType::Int64));
  const auto over_segments = [&](std::string_view combiner) {
    return compute(graph, starts.shape(), [&](const Indices& at) {
      return reduce(
          graph, starts(at[0]), ends(at[0]), [&](const Value& j) { return data(j); }, combiner);
    });
  };
  run_all({over_segments("sum"), over_segments("argmax"), over_segments("min")});
}

TEST_P(Kernels, AFoldCarriesItsLanesIntoInnerLoops) {
  const Value next = input(random({19}, 0, 19, DType::Int64));
  run(compute(graph, next.shape(), [&](const Indices& at) {
    return fold(graph, 0, at[0] % 4, {at[0], 0}, [&](const Value&, const Indices& state) {
      const Value below = reduce(graph, 0, state[0], [&](const Value& j) { return next(j); });
      return Indices{next(state[0]), state[1] + below};
    })[1];
  }));
}

TEST_P(Kernels, ALoadInAnEmptyLoopIsNeverMade) {
  const Value nothing = input(random({0}));
  const Value y = compute(graph, {20}, [&](const Indices&) {
    return reduce(graph, 0, nothing.size(0), [&](const Value&) { return load(nothing, {0}); });
  });
  EXPECT_TRUE(same(run(y), filled({20}, 0)));
}

TEST_P(Kernels, LanesPickDifferentItemsOfAList) {
  const List list = input_list({iota({3}), iota({1}), relaid(iota({5}), Layout::Reversed)});
  const Value y = compute(graph, {21}, [&](const Indices& at) {
    const Value item = at[0] % 3;
    return load(list, item, {at[0] % 5}, item == 2, -1);
  });
  EXPECT_EQ(values_of(run(y))[8], 3);
}

TEST_P(Kernels, IndicesWidenWhenSizesNeedIt) {
  const Value step = integer(1000);
  const Value y = arange(graph, 40) * step / 3;
  EXPECT_EQ(explain({y}).index_bits, 32);
  EXPECT_EQ(values_of(run(y)).back(), 13'000);
  arguments[0] = int64_t{1} << 30;
  EXPECT_EQ(explain({y}).index_bits, 64);
  EXPECT_EQ(values_of(run(y)).back(), 13.0 * (1 << 30));
}

TEST_P(Kernels, ArithmeticOnDataWrapsHoweverItIsBounded) {
  Value hash = to(input(random({20}, 0, 256, DType::UInt8)), DType::Int64);
  for (int i = 0; i < 5; ++i) hash = hash * 1'000'003 + 7;
  run_all({hash, hash % 10, hash < 0});
}

TEST_P(Kernels, TakeMoreArgumentsThanALaunchHolds) {
  std::vector<Value> terms{input(filled({5}, 0))};
  const Value x = terms[0];
  for (int i = 1; i <= 600; ++i) terms.push_back(x + real(i));
  for (size_t i = 0; i + 1 < terms.size(); i += 2) terms.push_back(terms[i] + terms[i + 1]);
  EXPECT_TRUE(same(run(terms.back()), filled({5}, 300 * 601)));
}

TEST_P(Kernels, UsersNamesNeverBecomeCode) {
  const Value y = compute(
      graph, {3}, [](const Indices& at) { return at[0]; }, "x(){}*/\n#error \"é");
  EXPECT_THAT(explain({y}).kernels[0].source, Not(HasSubstr("#error")));
  EXPECT_TRUE(holds(run(y), {3}, {0, 1, 2}));
}

TEST_P(Kernels, SourceDependsOnNeitherSizesNorAddresses) {
  const auto source_for = [&](int64_t rows, int64_t columns) {
    reset();
    return explain({softmax(input(random({rows, columns})), 1)}).kernels.back().source;
  };
  const std::string first = source_for(5, 20);
  EXPECT_EQ(source_for(1, 300), first);
  EXPECT_THAT(first, Not(HasSubstr("#include")));
}

}  // namespace
}  // namespace detfuse::test
