// Checks that a call does not wait for, and how a call that waits reads its report.

#include "runtime/deferred.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "runtime/backends.h"
#include "tests/cpp/runtime/application.h"
#include "tests/cpp/runtime/pipelines.h"

namespace detfuse::test {
namespace {

using testing::HasSubstr;

template <typename Action>
std::string printed_by(Action action) {
  testing::internal::CaptureStderr();
  EXPECT_NO_THROW(action());
  return testing::internal::GetCapturedStderr();
}

template <typename Action>
CudoubleCounters counters_of(Action action) {
  CUDOUBLE(cudouble_reset_counters)();
  action();
  return cudouble::counters();
}

class Deferred : public Fixture {
 protected:
  Device device() const override { return Device::cuda(); }
  void TearDown() override {
    EXPECT_EQ(printed_by([&] { synchronize(device(), stream); }), "");
    destroy(stream);
    Fixture::TearDown();
  }
  std::vector<Argument> at(int64_t index) const { return frame({1, index}, device(), stream); }
  Array defer(int64_t index) const { return pipeline(at(index), deferring)[0]; }
  /// A wait that detfuse's checks know nothing of, as PyTorch's is.
  void let_finish() const { runtime::backend_for(device()).synchronize_device(); }
  void any_call() const { pipeline(frame({1}, Device::cpu())); }
  void replay(const CudaGraph& graph, const std::vector<Argument>& given, int64_t index) const {
    runtime::backend_for(device()).upload(std::get<Array>(given[1]).data(), &index, sizeof index,
                                          stream);
    graph.replay(stream);
  }

  const Pipeline pipeline = look_up();
  const Stream stream = make_stream();
  const CallOptions on_stream{.stream = stream};
  const CallOptions deferring{.stream = stream, .defer_checks = true};
};

TEST_F(Deferred, AFailureIsRaisedOnceByTheNextWaitOfAnyKind) {
  const Array good = defer(2);
  defer(99);
  EXPECT_ERROR(host(good), DeferredBoundsError, "99");
  EXPECT_TRUE(holds(host(good), {2}, {10, 20}));
  defer(88);
  EXPECT_ERROR(synchronize(device()), DeferredBoundsError, "88");
  defer(66);
  EXPECT_ERROR(pipeline(at(55), on_stream), DeferredBoundsError, "66");
}

TEST_F(Deferred, AnyCallRaisesAFailureThatHasArrived) {
  for (const int64_t index : {int64_t{-5}, int64_t{1} << 40, INT64_MIN}) {
    defer(index);
    let_finish();
    EXPECT_ERROR(any_call(), BoundsError, "is " + std::to_string(index) + ",");
    EXPECT_NO_THROW(any_call());
  }
}

TEST_F(Deferred, AFailureOutlivesItsStream) {
  const Stream brief = make_stream();
  pipeline(frame({99}, device(), brief), {.stream = brief, .defer_checks = true});
  destroy(brief);
  EXPECT_ERROR(raise_deferred(), BoundsError, "99");
}

TEST_F(Deferred, AFailureBelongsToItsThreadAndProcess) {
  defer(99);
  let_finish();
  std::thread([&] { EXPECT_NO_THROW((any_call(), raise_deferred())); }).join();
  const pid_t child = fork();
  if (child == 0) _exit(throws<Error>(raise_deferred, "") ? 1 : 0);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_ERROR(raise_deferred(), BoundsError, "99");
}

TEST_F(Deferred, WhatAThreadLeavesIsPrinted) {
  const auto leave = [&] {
    std::thread([&] { defer(99); }).join();
    let_finish();
    any_call();
  };
  EXPECT_THAT(printed_by(leave), HasSubstr("is 99"));
}

TEST_F(Deferred, WhatTheProcessLeavesIsPrinted) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT((defer(99), std::exit(0)), testing::ExitedWithCode(0), "deferred check.*is 99");
}

TEST_F(Deferred, AScopeAnswersForGuestsThatHaveNone) {
  CheckScope scope;
  std::thread([&] {
    const ScopeGuest guest;
    defer(99);
  }).join();
  EXPECT_ERROR(scope.finish(), BoundsError, "99");

  CheckScope outer;
  std::thread([&] {
    const ScopeGuest guest;
    CheckScope own;
    defer(88);
    std::thread([&] { EXPECT_NO_THROW(outer.finish()); }).join();
    EXPECT_ERROR(own.finish(), BoundsError, "88");
  }).join();
}

TEST_F(Deferred, AnAbandonedScopeLeavesItsFailuresToAnOuterOneOrPrintsThem) {
  CheckScope outer;
  CheckScope inner;
  defer(99);
  inner.abandon();
  EXPECT_ERROR(outer.finish(), BoundsError, "99");

  CheckScope alone;
  defer(88);
  EXPECT_THAT(printed_by([&] { alone.abandon(), synchronize(device(), stream); }),
              HasSubstr("is 88"));
}

TEST_F(Deferred, EachReplayIsCheckedAndItsFirstFailureStays) {
  const std::vector<Argument> given = at(2);
  pipeline(given, on_stream);
  Array result;
  std::optional<CudaGraph> graph;
  graph.emplace(stream, [&] { result = pipeline(given, on_stream)[0]; });
  replay(*graph, given, 3);
  EXPECT_TRUE(holds(host(result), {2}, {-3, 20}));

  replay(*graph, given, 99);
  replay(*graph, given, 77);
  replay(*graph, given, 1);
  EXPECT_ERROR(synchronize(device(), stream), DeferredBoundsError, "is 99");
  replay(*graph, given, 1);
  EXPECT_TRUE(holds(host(result), {2}, {10, 20}));

  replay(*graph, given, 88);
  graph.reset();
  let_finish();
  empty_cache();
  std::thread([&] { EXPECT_ERROR(any_call(), BoundsError, "is 88"); }).join();
}

TEST_F(Deferred, AReplayRaisesTheFirstOfItsCallsChecksThatFail) {
  Graph graph("two_look_ups");
  const Value table = graph.input("table", DType::Float32, {kAny});
  const Value first = table(graph.input("first", DType::Int64, {kAny}));
  const Value second = table(graph.input("second", DType::Int64, {kAny}));
  const Pipeline both = graph.compile({first, second});
  const std::vector<Argument> given = at(2);
  const Array other = longs({1}, {0}).to(device(), stream);
  const std::vector<Argument> all{given[0], given[1], other};
  both(all, on_stream);
  const CudaGraph captured(stream, [&] { both(all, on_stream); });
  const int64_t bad = 77;
  runtime::backend_for(device()).upload(other.data(), &bad, sizeof bad, stream);
  for (const auto& [index, text] : {std::pair(1, "is 77"), std::pair(99, "is 99")}) {
    replay(captured, given, index);
    EXPECT_ERROR(synchronize(device(), stream), BoundsError, text);
  }
}

TEST_F(Deferred, AScopeMayEndInsideACapture) {
  const std::vector<Argument> given = at(88);
  CheckScope scope;
  defer(2);
  const CudaGraph graph(stream, [&] {
    pipeline(given, deferring);
    scope.finish();
  });
  graph.replay(stream);
  EXPECT_ERROR(synchronize(device(), stream), BoundsError, "88");
}

/// On the double, work runs only when something waits for it.
class DeferredOnTheDouble : public Deferred {
  void SetUp() override {
    Deferred::SetUp();
    if (!cudouble::double_loaded()) GTEST_SKIP() << "it needs the driver double's counters";
  }
};

TEST_F(DeferredOnTheDouble, FailuresAfterTheFirstArePrinted) {
  defer(99);
  defer(77);
  const std::string printed = printed_by([] { EXPECT_ERROR(raise_deferred(), BoundsError, "99"); });
  EXPECT_THAT(printed, testing::AllOf(HasSubstr("is 77"), testing::Not(HasSubstr("is 99"))));
}

TEST_F(DeferredOnTheDouble, OnlyUnfinishedChecksCountTowardsTheLimit) {
  const std::vector<Argument> given = at(2);
  const auto waits_of = [&](int calls) {
    return counters_of([&] {
             for (int i = 0; i < calls; ++i) pipeline(given, deferring);
           })
        .host_waits;
  };
  EXPECT_EQ(waits_of(1024), 0);
  EXPECT_EQ(waits_of(1), 1);
  let_finish();
  EXPECT_EQ(waits_of(5), 0);
}

TEST_F(DeferredOnTheDouble, AReportCostsNoCopyAndNoLaunch) {
  const std::vector<Argument> given = at(2);
  for (const Pipeline& each : {pipeline, positives()}) {
    for (const bool early : {false, true}) {
      each(given, on_stream);
      const auto counts =
          counters_of([&] { each(given, {.stream = stream, .return_early = early}); });
      EXPECT_EQ(counts.launches, each.explain(given).kernels.size());
      EXPECT_EQ(counts.host_waits, 1);
      EXPECT_EQ(counts.copies + counts.pinned_allocations, 0);
    }
  }
}

TEST_F(DeferredOnTheDouble, ACallMayReturnBeforeItsLastKernelsHaveRun) {
  const std::vector<Argument> given = at(2);
  Graph graph("ranked");
  const Value table = graph.input("table", DType::Float32, {kAny});
  const Value picked = table(graph.input("at", DType::Int64, {kAny}));
  // A sort cannot share the launch that counts.
  const Value kept = picked(picked > 0);
  const Pipeline sized = graph.compile({kept, kept(argsort(kept, 0))});
  sized(given, on_stream);
  for (const bool early : {false, true}) {
    CUDOUBLE(cudouble_reset_counters)();
    const Array values = sized(given, {.stream = stream, .return_early = early})[1];
    const uint64_t emulated = cudouble::counters().emulation_nanoseconds;
    EXPECT_TRUE(holds(host(values), {2}, {10, 20}));
    EXPECT_EQ(cudouble::counters().emulation_nanoseconds > emulated, early);
  }
}

TEST_F(DeferredOnTheDouble, AFurtherLaunchIsOneDriverCall) {
  const std::vector<Argument> given = at(2);
  const auto others_of = [&](const Pipeline& each) {
    const Prepared prepared = each.prepare(given, on_stream);
    std::vector<Array> outputs;
    for (const auto& [dtype, shape] : prepared.outputs())
      outputs.push_back(Array::empty(dtype, shape, device(), stream));
    const Array room = Array::empty(DType::UInt8, {prepared.workspace_bytes()}, device(), stream);
    const auto counts = counters_of([&] { prepared.run(given, outputs, room, stream); });
    return counts.driver_calls - counts.launches;
  };
  EXPECT_EQ(others_of(positives()), others_of(pipeline));
}

TEST_F(DeferredOnTheDouble, AFaultEndsAWaitForTheReport) {
  const std::vector<Argument> given = at(2);
  const Array nowhere(reinterpret_cast<void*>(4096), DType::Int64, {2}, {}, device(), {}, stream);
  EXPECT_ERROR(pipeline({given[0], nowhere}, {.stream = stream, .return_early = true}), DeviceError,
               "ILLEGAL_ADDRESS");
  CUDOUBLE(cudouble_clear_fault)();
  pipeline({given[0], nowhere}, deferring);
  EXPECT_ERROR(raise_deferred(), DeviceError, "ILLEGAL_ADDRESS");
  CUDOUBLE(cudouble_clear_fault)();
}

}  // namespace
}  // namespace detfuse::test
