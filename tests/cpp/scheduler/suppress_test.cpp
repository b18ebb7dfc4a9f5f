#include <gmock/gmock.h>

#include "scheduler/analysis/separation.h"
#include "tests/cpp/scheduler/scheduling.h"

namespace detfuse::test {
namespace {

using Conflict = std::function<Value(const Value& i, const Value& j)>;

class Separations : public Scheduling {
 protected:
  /// How many keys and extents are found.
  std::pair<size_t, size_t> found_in(const Conflict& conflict) {
    reset();
    x = input(random({9, 5}));
    const auto groups = schedule({suppress(graph, x.size(0), conflict)}, cpu).groups;
    const auto own = llvm::find_if(groups, [](const auto& group) { return group.stage; });
    const scheduler::Separation separation(own->values, own->axes);
    return {separation.keys.size(), separation.extents.size()};
  }
  Value field(const Value& item, int column) const { return load(x, {item, column}); }

  Value x = 0;
};

TEST_F(Separations, ComeFromEqualitiesOverlapsAndDistances) {
  const auto gap = [&](auto& i, auto& j, int column) {
    return field(i, column) - field(j, column);
  };
  const auto shared = [&](auto& i, auto& j, int axis) {
    return clamp(
        minimum(field(i, axis + 2), field(j, axis + 2)) - maximum(field(i, axis), field(j, axis)),
        0);
  };
  const std::vector<std::tuple<Conflict, size_t, size_t>> cases{
      {[&](auto& i, auto& j) { return field(j, 4) == field(i, 4); }, 1, 0},
      {[&](auto& i, auto& j) { return (i / 3 == j / 3) & (abs(gap(i, j, 0)) <= 1); }, 1, 1},
      {[&](auto& i, auto& j) { return sqrt(square(gap(i, j, 0)) + square(gap(j, i, 1))) < 1; }, 0,
       2},
      {[&](auto& i, auto& j) { return (field(i, 0) < field(j, 1)) & (field(j, 0) <= field(i, 1)); },
       0, 1},
      {[&](auto& i, auto& j) { return shared(i, j, 0) * shared(i, j, 1) / field(i, 4) > 0.5; }, 0,
       2},
      // In each of these, items that are far apart can conflict.
      {[&](auto& i, auto& j) { return field(i, 0) == field(j, 1); }, 0, 0},
      {[&](auto& i, auto& j) { return (gap(i, j, 1) > 0) | (field(i, 0) == field(j, 0)); }, 0, 0},
      {[&](auto& i, auto& j) { return field(i, 0) < field(j, 1); }, 0, 0},
      {[&](auto& i, auto& j) { return abs(gap(i, j, 0)) + gap(i, j, 1) < 1; }, 0, 0},
      {[&](auto& i, auto& j) { return abs(gap(i, j, 0)) < field(i, 1); }, 0, 0},
      {[&](auto& i, auto& j) { return field(i, 4) / shared(i, j, 0) > 0.5; }, 0, 0},
      {[&](auto& i, auto& j) { return shared(i, j, 0) < 0.5; }, 0, 0},
  };
  for (size_t n = 0; n < cases.size(); ++n) {
    const auto& [conflict, keys, extents] = cases[n];
    EXPECT_EQ(found_in(conflict), std::pair(keys, extents)) << "case " << n;
  }
}

TEST_F(Separations, WithKeysHaveTilesReadyForAVeryLongGroup) {
  x = input(random({9, 5}));
  const auto same = [&](const Value& i, const Value& j) { return field(i, 4) == field(j, 4); };
  std::vector<std::string> steps;
  for (const auto& kernel : schedule({suppress(graph, x.size(0), same)}, gpu).kernels) {
    if (kernel.schedule == "suppress by groups") steps.push_back(kernel.description);
  }
  EXPECT_THAT(steps, testing::Contains(testing::HasSubstr("a warp for each")));
  EXPECT_THAT(steps, testing::Contains(testing::HasSubstr("a block for each")));
}

class Suppression : public OnEachDevice {
 protected:
  /// Keeps the elements of `x` that are at least 1 from all kept before. The test is in a form that
  /// shows no Separation.
  Value opaque(const Value& x, int64_t limit) {
    const auto near = [&](const Value& i, const Value& j) {
      return floor(abs(load(x, {i}) - load(x, {j}))) == 0;
    };
    return suppress(graph, x.size(0), near, x > 0, integer(limit));
  }
  std::string schedule_of(const Value& kept) {
    for (const Plan::Kernel& kernel : explain({kept}).kernels) {
      if (kernel.schedule.starts_with("suppress")) return kernel.schedule;
    }
    return "";
  }
};
DETFUSE_ON_EACH_DEVICE(Suppression);

TEST_P(Suppression, TestsWithNoSeparationGoByTilesOnceThereAreManyPairs) {
  for (const auto& [count, limit] : {std::pair{300, 300}, {1100, 20}, {6500, 6500}, {6500, 350}}) {
    reset();
    // Each of the first conflicts with the one before, so that every decision waits for the last.
    std::vector<double> values = values_of(random({count}, count < 2000 ? -50 : -5000, 600));
    for (int i = 0; i < 290; ++i) values[i] = 1 + 0.75 * i;
    const Value kept = opaque(input(floats({count}, values)), limit);
    run(kept);
    const char* on_cuda = count < 2000 ? "a warp for each" : "a block for each";
    EXPECT_THAT(schedule_of(kept),
                testing::HasSubstr(device() == Device::cpu() ? "in tiles" : on_cuda));
  }
}

}  // namespace
}  // namespace detfuse::test
