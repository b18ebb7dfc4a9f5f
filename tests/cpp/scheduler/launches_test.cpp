#include <gmock/gmock.h>

#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::SizeIs;
using testing::StartsWith;

/// Which kernels share a launch on CUDA, and which way a sort takes.
class Launches : public Fixture {
 protected:
  Device device() const override { return Device::cuda(); }

  /// The schedule of each launch, after a test of the results.
  std::vector<std::string> launches(const std::vector<Value>& outputs) {
    run_all(outputs);
    std::vector<std::string> schedules;
    for (const Plan::Kernel& kernel : explain(outputs).kernels)
      schedules.push_back(kernel.schedule);
    return schedules;
  }

  static Array whole_numbers(const std::vector<int64_t>& shape) {
    return random(shape, -99, 99, DType::Int32);
  }
};

TEST_F(Launches, AShortSortTakesOneWithItsKeysAndTheMapsThatFollowIt) {
  const Value x = input(random({3, 700}));
  const auto [values, indices] = topk(x, integer(150));
  const std::vector<Value> outputs{values * 2, indices};
  EXPECT_THAT(launches(outputs), ElementsAre(StartsWith("sort: by counting")));

  arguments[0] = random({600, 20});
  arguments[1] = int64_t{5};
  EXPECT_THAT(launches(outputs), ElementsAre(StartsWith("elementwise"), HasSubstr("all pairs"),
                                             StartsWith("elementwise")));

  arguments[0] = random({1, 40'000});
  EXPECT_THAT(launches(outputs),
              ElementsAre(HasSubstr("; and fill"), HasSubstr("finds the last key"),
                          HasSubstr("takes the keys"), StartsWith("sort: by counting")));
}

TEST_F(Launches, AMapThatReadsOtherElementsOfASortComesAfterIt) {
  const Value order = argsort(input(random({300})));
  EXPECT_THAT(launches({order, flip(order, {0}) + order}), SizeIs(2));
}

TEST_F(Launches, LightKernelsThatDoNotDependOnEachOtherShareOne) {
  const Value x = input(random({40, 50}));
  const Value y = input(random({700}));
  EXPECT_THAT(launches({x * 2, y + 1}), ElementsAre(HasSubstr("; and elementwise")));
  arguments[0] = random({0, 50});
  EXPECT_THAT(launches({x * 2, y + 1}), ElementsAre(Not(HasSubstr("; and "))));
}

TEST_F(Launches, TablesAreChainedWhileTheyHaveFewBlocks) {
  const Value order = argsort(input(random({200})));
  const Value x = input(whole_numbers({3000}));
  // Each step needs all of the one before.
  const Value first = sum(flip(order, {0}) * order);
  const Value second = amax(x * first);
  const Value third = x - second;
  EXPECT_THAT(
      launches({first, second, third}),
      ElementsAre(AllOf(StartsWith("sort"), HasSubstr("; and fill")), HasSubstr("; then ")));

  arguments[1] = whole_numbers({500'000});
  const std::vector<std::string> large = launches({first, second, third});
  EXPECT_GT(large.size(), 2);
  EXPECT_THAT(large.back(), Not(HasSubstr("; then ")));
}

TEST_F(Launches, LevelsThatNoCallJoinsAreNotChained) {
  // Only the radix passes, which are too heavy to share a launch, depend on the sort's tables.
  const auto [values, indices] = topk(input(random({3, 4})), 2);
  const std::vector<Value> outputs{values, indices};
  EXPECT_THAT(launches(outputs), ElementsAre(StartsWith("sort: by counting")));
  arguments[0] = random({600, 4});
  EXPECT_THAT(launches(outputs), ElementsAre(StartsWith("elementwise"), HasSubstr("all pairs"),
                                             StartsWith("elementwise")));
}

TEST_F(Launches, ASearchThatAlwaysWorksOutItsKeysDoesNotReadStoredOnes) {
  // The second sort is so short that its search shares a level with the kernel that stores keys.
  const auto [values, indices] = topk(input(random({3, 40})), 2);
  const Value doubled = values * 2;
  const std::vector<Value> outputs{doubled, argsort(doubled)};
  run_all(outputs);
  arguments[0] = random({600, 40});
  run_all(outputs);
}

}  // namespace
}  // namespace detfuse::test
