// Whole calls on a device that runs out of memory.

#include <algorithm>

#include "runtime/deferred.h"
#include "tests/cpp/runtime/application.h"
#include "tests/cpp/runtime/pipelines.h"

namespace detfuse::test {
namespace {

DETFUSE_DEVICE_SUITE(ImpossibleCall);

TEST_P(ImpossibleCall, IsRefusedBeforeItsSmallerResultIsAllocated) {
  const Value size = integer(1);
  const Pipeline pipeline = graph.compile({zeros(graph, {3}), zeros(graph, {size, size})});
  const auto call = [&](int64_t n) { return pipeline({n}, {.device = device()}); };
  const uint64_t allocations = memory_stats(device()).allocations;
  EXPECT_ERROR(call(1 << 21), OutOfMemoryError, "test needs 16.0 TiB for results");
  EXPECT_ERROR(call(1LL << 40), ShapeError, "overflow");
  EXPECT_EQ(memory_stats(device()).allocations, allocations);
  EXPECT_TRUE(holds(host(call(1)[1]), {1, 1}, {0}));
}

class OutOfMemory : public Fixture {
 protected:
  Device device() const override { return Device::cuda(); }
  void SetUp() override {
    Fixture::SetUp();
    if (!cudouble::double_loaded()) GTEST_SKIP() << "it needs the driver double's controls";
  }
  void TearDown() override {
    if (cudouble::double_loaded()) CUDOUBLE(cudouble_set_memory_limit)(0);
    set_out_of_memory_handler(nullptr);
    Fixture::TearDown();
  }

  static uint64_t reports() { return cudouble::counters().out_of_memory_reports; }

  /// What the driver holds once nothing is queued or cached.
  static std::vector<uint64_t> held() {
    EXPECT_STREQ(CUDOUBLE(cudouble_fault)(), "");
    empty_cache();
    const CudoubleCounters now = cudouble::counters();
    return {now.live_device_bytes, now.live_pinned_bytes, now.live_events, now.live_modules};
  }

  /// `action` checks its own results. It must make at least `calls` driver calls.
  static void sweep(int calls, const std::function<void()>& action) {
    action();
    const std::vector<uint64_t> before = held();
    for (const uint64_t burst : {1, 2, 1000}) {
      const auto check = [&] {
        action();
        EXPECT_EQ(held(), before);
        CUcontext left = nullptr;
        CUDOUBLE(cuCtxGetCurrent)(&left);
        EXPECT_EQ(left, nullptr);
      };
      EXPECT_GE(fail_each_call(burst, action, check), calls);
    }
  }
};

TEST_F(OutOfMemory, AtAnyDriverCallOfACallWithACheckAndASizeIsHarmless) {
  const Pipeline pipeline = positives();
  std::vector<int64_t> at(700, 0);
  at[7] = 2;
  sweep(30, [&] {
    const std::vector<Array> found = pipeline(frame(at, device()));
    EXPECT_TRUE(holds(host(found[0]), {1}, {2}));
    EXPECT_TRUE(holds(host(found[1]), {1}, {20}));
    empty_cache();
  });
}

TEST_F(OutOfMemory, AtAnyDriverCallNeverLetsAnotherStreamsArgumentBeOverwritten) {
  const Pipeline pipeline = joined();
  const Stream owner = make_stream();
  const Stream reader = make_stream();
  sweep(30, [&] {
    const auto item = [&](double x) { return floats({1}, {x}).to(device(), owner); };
    const Array result = pipeline({uploaded({item(1), item(2)})}, {.stream = reader})[0];
    const Array successors[] = {item(8), item(9)};
    synchronize(device(), owner);
    EXPECT_TRUE(holds(host(result), {2}, {1, 2}));
  });
}

TEST_F(OutOfMemory, AtAnyDriverCallOfADeferredCheckRaisesOneErrorOrTheOther) {
  const Pipeline pipeline = look_up();
  sweep(20, [&] {
    try {
      pipeline(frame({99}, device()), {.defer_checks = true});
      raise_deferred();
      ADD_FAILURE() << "the failed check was lost";
    } catch (const BoundsError&) {
      // As it should.
    }
  });
}

TEST_F(OutOfMemory, AtAnyDriverCallLeavesACaptureValidAndItsGraphOwningAllThatIsLeft) {
  const Pipeline pipeline = joined();
  const Stream stream = make_stream();
  const Array item = floats({1}, {5}).to(device(), stream);
  const std::vector<Argument> items{uploaded({item, item})};
  pipeline(items, {.stream = stream});
  const std::vector<uint64_t> before = held();
  {
    Array result;
    const CudaGraph captured(stream, [&] {
      const auto call = [&] { result = pipeline(items, {.stream = stream})[0]; };
      const auto check = [] { EXPECT_EQ(cudouble::counters().host_waits, 0); };
      EXPECT_GE(fail_each_call(1, call, check), 15);
    });
    captured.replay(stream);
    EXPECT_TRUE(holds(host(result), {2}, {5, 5}));
  }
  EXPECT_EQ(held(), before);
}

TEST_F(OutOfMemory, NamesTheCallAndItsSizes) {
  const Pipeline pipeline = look_up();
  const std::vector<Argument> given = frame(std::vector<int64_t>(1024, 1), device());
  pipeline(given);
  empty_cache();
  CUDOUBLE(cudouble_set_memory_limit)(cudouble::counters().live_device_bytes + 1024);
  for (const char* words : {"look_up needs 4.0 KiB for results and ",
                            "out of memory on cuda:0: asked for 4.0 KiB with 8.0 KiB in use"}) {
    EXPECT_ERROR(pipeline(given), OutOfMemoryError, words);
  }
  CUDOUBLE(cudouble_fail)(kCudoubleLaunch, 0, 2);
  CUDOUBLE(cudouble_set_memory_limit)(0);
  EXPECT_ERROR(pipeline(given), OutOfMemoryError, "look_up needs 4.0 KiB for results");
}

TEST_F(OutOfMemory, AsksTheApplicationForMemoryAfterTheCacheIsEmpty) {
  static CUdeviceptr hoard = 0;
  static int calls = 0;
  calls = 0;
  set_out_of_memory_handler([](Device device) {
    ++calls;
    EXPECT_EQ(memory_stats(device).bytes_cached, 0);
    as_application([] { return CUDOUBLE(cuMemFree)(hoard); });
  });
  as_application([] { return CUDOUBLE(cuMemAlloc)(&hoard, 1 << 20); });
  Array::empty(DType::UInt8, {100}, device());
  empty_cache();
  Array::empty(DType::UInt8, {100}, device());
  EXPECT_EQ(calls, 0);
  CUDOUBLE(cudouble_set_memory_limit)(cudouble::counters().live_device_bytes);
  Array::empty(DType::UInt8, {1 << 19}, device());
  EXPECT_EQ(calls, 1);
}

/// A small test that runs out of memory only after a heavy one, whose blocks sit in the cache while
/// the driver needs memory of its own to load a module.
class AfterAHeavyTest : public OutOfMemory {
 protected:
  Array heavy_test() {
    constexpr int64_t kElements = 1 << 17;
    const Pipeline pipeline = graph.compile({zeros(graph, {integer(1)})});
    pipeline({int64_t{0}}, {.device = device()});
    CUDOUBLE(cudouble_set_memory_limit)(cudouble::counters().live_device_bytes + 4 * kElements);
    Array result = pipeline({kElements}, {.device = device()})[0];
    EXPECT_TRUE(same(host(result), filled({kElements}, 0)));
    reset();
    CUDOUBLE(cudouble_reset_counters)();
    return result;
  }

  /// Its kernel is new to the process, so it starts with a module load.
  void pad_test() {
    static double fill = 0;
    const Value padded = pad(full(graph, {99, 111}, 1.0), {1, 1}, "constant", --fill);
    const std::vector<double> values =
        values_of(host(graph.compile({padded})({}, {.device = device()})[0]));
    EXPECT_EQ(std::ranges::count(values, 1.0), 99 * 111);
    EXPECT_EQ(std::ranges::count(values, fill), 99 * 2);
    EXPECT_EQ(cudouble::counters().module_loads, 1);
  }
};

TEST_F(AfterAHeavyTest, APadTestFailsIfTheHeavyBlocksCannotBeFreed) {
  const Array kept = heavy_test();
  EXPECT_ERROR(pad_test(), OutOfMemoryError, "while loading");
}

TEST_F(AfterAHeavyTest, TheFixtureLeavesAPadTestRoom) {
  heavy_test();
  Fixture::TearDown();
  Fixture::SetUp();
  pad_test();
  EXPECT_EQ(reports(), 0);
}

TEST_F(AfterAHeavyTest, WithoutTheFixtureTheRetryMakesRoom) {
  heavy_test();
  pad_test();
  EXPECT_EQ(reports(), 1);
}

}  // namespace
}  // namespace detfuse::test
