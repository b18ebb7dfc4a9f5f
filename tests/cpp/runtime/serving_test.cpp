// Calls that do not wait: padded ones, prepared pipelines and CUDA graphs.

#include "runtime/backends.h"
#include "runtime/deferred.h"
#include "tests/cpp/runtime/application.h"
#include "tests/cpp/runtime/pipelines.h"

namespace detfuse::test {
namespace {

void expect_bad_index(const Padded& result) {
  EXPECT_ERROR(result.check(), BoundsError, "99");
  EXPECT_NE(values_of(host(result.status))[0], 0);
}

DETFUSE_DEVICE_SUITE(Serving);

TEST_P(Serving, APaddedCallFillsTailsAndLeavesLengthsOnTheDevice) {
  const Pipeline pipeline = positives();
  const Padded some = pipeline.run_padded(frame({2, 0, 1, 3, 2}, device()));
  EXPECT_EQ(some.status.device(), device());
  EXPECT_EQ(some.lengths.at(0).value.device(), device());
  expect_found(some, {2, 1, 2}, 5);
  expect_found(pipeline.run_padded(frame({1, 1}, device())), {1, 1}, 2);
  expect_found(pipeline.run_padded(frame({0, 3, 0}, device())), {}, 3);
  expect_found(pipeline.run_padded(frame({}, device())), {}, 0);
}

TEST_P(Serving, APaddedCallReportsAFailureOnlyWhenAsked) {
  const Padded result = positives().run_padded(frame({1, 99, 2}, device()));
  EXPECT_NO_THROW(synchronize(device()));
  expect_bad_index(result);
}

TEST_P(Serving, APreparedPipelineRunsOnTheCallersMemoryAtAnySmallerSize) {
  const std::vector<int64_t> most(5000, 1);
  const Prepared prepared = positives().prepare(frame(most, device()));
  const Room room(prepared, device());
  const auto serve = [&](const std::vector<int64_t>& at) {
    const std::vector<Argument> given = frame(at, device());
    const uint64_t allocations = memory_stats(device()).allocations;
    const uint64_t compilations = stats().compilations;
    Padded result = prepared.run(given, room.outputs, room.workspace);
    EXPECT_EQ(memory_stats(device()).allocations, allocations);
    EXPECT_EQ(stats().compilations, compilations);
    EXPECT_EQ(result.outputs.at(1).data(), room.outputs[1].data());
    return result;
  };
  expect_found(serve(most), std::vector<double>(5000, 1), 5000);
  expect_found(serve({2, 0, 1}), {2, 1}, 3);
  expect_bad_index(serve({1, 99}));
  expect_found(serve({2}), {2}, 1);
  expect_found(serve({}), {}, 0);
}

TEST_P(Serving, APreparedPipelineTakesFewerOfWhatLookedLikeChannels) {
  const auto masks = [&](int64_t count) { return random({count, 5, 6}, 0, 9, DType::UInt8); };
  const Value y = flip(input(masks(3)), {0});
  const Prepared prepared = graph.compile({y}).prepare(on_device(arguments));
  const Room room(prepared, device());
  for (const int64_t count : {3, 2, 0}) {
    arguments = {masks(count)};
    const Padded result = prepared.run(on_device(arguments), room.outputs, room.workspace);
    EXPECT_EQ(values_of(host(result.outputs[0])), values_of(run(y)));
  }
}

TEST_P(Serving, APreparedPipelineRefusesMemoryThatDoesNotFitBeforeAnyLaunch) {
  const std::vector<Argument> given = frame({2, 0, 1}, device());
  const Prepared prepared = positives().prepare(given);
  const Room room(prepared, device());
  const uint64_t launches = stats().launches;
  const auto with_output = [&](DType dtype, int64_t size) {
    prepared.run(given, std::vector{room.outputs[0], Array::empty(dtype, {size}, device())},
                 room.workspace);
  };
  EXPECT_ERROR(with_output(DType::Float32, 2), ArgumentError, "at least 3 elements");
  EXPECT_ERROR(with_output(DType::Float64, 3), ArgumentError, "float32");
  EXPECT_ERROR(prepared.run(given, {}, room.workspace), ArgumentError, "each output");
  EXPECT_ERROR(prepared.run(frame({1, 1, 1, 1}, device()), room.outputs, room.workspace),
               ArgumentError, "at least 4 elements");
  const auto with_workspace = [&](int64_t offset, int64_t bytes) {
    char* const start = static_cast<char*>(room.workspace.data()) + offset;
    prepared.run(given, room.outputs, Array(start, DType::UInt8, {bytes}, {}, device()));
  };
  EXPECT_ERROR(with_workspace(0, 256), ArgumentError, "workspace has 256 bytes");
  EXPECT_ERROR(with_workspace(8, prepared.workspace_bytes() - 8), ArgumentError, "aligned to 256");
  const std::vector<Argument> gapped{relaid(kTable, Layout::Gapped).to(device()), given[1]};
  EXPECT_ERROR(prepared.run(gapped, room.outputs, room.workspace), ArgumentError, "layouts");
  EXPECT_EQ(stats().launches, launches);
}

TEST_P(Serving, ACallNeverTakesTheSizesOrStridesOfAnEarlierOne) {
  const Pipeline pipeline = look_up();
  const Array table = kTable.to(device());
  const Array indices = longs({4}, {3, 2, 1, 0}).to(device());
  for (int round = 0; round < 2; ++round) {
    for (const int64_t stride : {0, 1, 2, 3}) {
      for (const int64_t size : {1, 2}) {
        const Array at(indices.data(), DType::Int64, {size}, {stride}, device());
        std::vector<double> expected{-3, values_of(kTable)[3 - stride]};
        expected.resize(size);
        EXPECT_TRUE(holds(host(pipeline({table, at})[0]), {size}, expected));
      }
    }
  }
}

using ServingOnTheCpu = Fixture;

TEST_F(ServingOnTheCpu, ChecksAreNeverDeferred) {
  EXPECT_ERROR(look_up()(frame({99}, device()), {.defer_checks = true}), BoundsError, "99");
}

class ServingOnCuda : public Fixture {
 protected:
  Device device() const override { return Device::cuda(); }
  void TearDown() override {
    synchronize(device(), stream);
    destroy(stream);
    EXPECT_TRUE(use_falls_to(0));
    Fixture::TearDown();
  }
  std::vector<Argument> frame_of(const std::vector<int64_t>& at) const {
    return frame(at, device(), stream);
  }
  void overwrite(const Array& array, const Array& values) const {
    runtime::backend_for(device()).upload(array.data(), values.data(),
                                          values.numel() * size_of(values.dtype()), stream);
  }
  /// `result` is that of `positives` on `given`, which has three entries, as captured in
  /// `captured`.
  void expect_replays(const CudaGraph& captured, const std::vector<Argument>& given,
                      const Padded& result) const {
    const auto replay = [&](const std::vector<int64_t>& at) -> const Padded& {
      overwrite(std::get<Array>(given[1]), longs({3}, at));
      captured.replay(stream);
      return result;
    };
    expect_found(replay({2, 1, 2}), {2, 1, 2}, 3);
    expect_found(replay({0, 0, 3}), {}, 3);
    expect_bad_index(replay({1, 99, 1}));
    expect_found(replay({3, 1, 0}), {1}, 3);
  }

  const Stream stream = make_stream();
  const CallOptions on_stream{.stream = stream};
  const CallOptions deferring{.stream = stream, .defer_checks = true};
};

TEST_F(ServingOnCuda, APreparedCallFollowsTheStreamThatItsMemoryWasMadeOn) {
  const std::vector<Argument> given = frame_of({2, 0, 1});
  const Prepared prepared = positives().prepare(given, on_stream);
  const Room room(prepared, device());
  const Padded result = prepared.run(given, room.outputs, room.workspace, stream);
  synchronize(device(), stream);
  // Poison that was still queued on the default stream would land now.
  synchronize(device());
  expect_found(result, {2, 1}, 3);
}

TEST_F(ServingOnCuda, APreparedCallIsReplayedOnOtherData) {
  const std::vector<Argument> given = frame_of({1, 1, 1});
  const Prepared prepared = positives().prepare(given, on_stream);
  const Room room(prepared, device(), stream);
  Padded result;
  const CudaGraph captured(
      stream, [&] { result = prepared.run(given, room.outputs, room.workspace, stream); });
  expect_replays(captured, given, result);
}

TEST_F(ServingOnCuda, APaddedCallIsReplayedAfterItsPipelineAndTheCacheAreGone) {
  const std::vector<Argument> given = frame_of({1, 1, 1});
  std::optional<Pipeline> pipeline = positives();
  pipeline->run_padded(given, on_stream);
  Padded result;
  const CudaGraph captured(stream, [&] { result = pipeline->run_padded(given, on_stream); });
  pipeline.reset();
  empty_cache();
  expect_replays(captured, given, result);
}

TEST_F(ServingOnCuda, APlainCallWithNothingToWaitForIsReplayedWithItsList) {
  const Pipeline pipeline = joined();
  const Array first = floats({2}, {1, 2}).to(device(), stream);
  const Array second = floats({1}, {3}).to(device(), stream);
  pipeline({std::vector{first, second}}, on_stream);
  pipeline({uploaded({first, second})}, on_stream);
  Array result, of_long_list;
  const CudaGraph captured(stream, [&] {
    result = pipeline({std::vector{first, second}}, on_stream)[0];
    of_long_list = pipeline({uploaded({first, second})}, on_stream)[0];
  });
  pipeline({uploaded({second, first})}, on_stream);
  EXPECT_TRUE(holds(host(pipeline({std::vector{second, first}}, on_stream)[0]), {3}, {3, 1, 2}));
  overwrite(first, floats({2}, {7, 8}));
  captured.replay(stream);
  EXPECT_TRUE(holds(host(result), {3}, {7, 8, 3}));
  EXPECT_TRUE(holds(host(of_long_list), {3}, {7, 8, 3}));
}

TEST_F(ServingOnCuda, ACaptureRefusesToWaitOrCompileAndRecordsNothingOfSuchACall) {
  const std::vector<Argument> given = frame_of({1, 1, 1});
  const Pipeline sized = positives();
  sized(given, on_stream);
  sized.run_padded(given, on_stream);
  Padded result;
  const CudaGraph captured(stream, [&] {
    const uint64_t launches = stats().launches;
    EXPECT_ERROR(sized(given, on_stream), DeviceError, "padded");
    EXPECT_ERROR(positives().run_padded(given, on_stream), DeviceError, "load kernels");
    EXPECT_EQ(stats().launches, launches);
    result = sized.run_padded(given, on_stream);
    EXPECT_ERROR(result.check(), DeviceError, "captured into a CUDA graph");
  });
  expect_replays(captured, given, result);
}

TEST_F(ServingOnCuda, OnlyAPlainCallWaitsAndOnlyOnce) {
  if (!cudouble::double_loaded()) GTEST_SKIP() << "it needs the driver double's counters";
  const auto counts_of = [](auto call) {
    call();
    CUDOUBLE(cudouble_reset_counters)();
    call();
    return cudouble::counters();
  };
  const std::vector<Argument> given = frame_of({2, 0, 1});
  const Pipeline checked = look_up();
  const Pipeline sized = positives();
  EXPECT_EQ(counts_of([&] { checked(given, on_stream); }).host_waits, 1);
  EXPECT_EQ(counts_of([&] { sized(given, on_stream); }).host_waits, 1);
  EXPECT_EQ(counts_of([&] { sized.run_padded(given, on_stream); }).host_waits, 0);
  EXPECT_EQ(counts_of([&] { checked(given, deferring); }).host_waits, 0);

  const Prepared prepared = sized.prepare(given, on_stream);
  const Room room(prepared, device(), stream);
  CUDOUBLE(cudouble_reset_counters)();
  prepared.run(given, room.outputs, room.workspace, stream);
  const CudoubleCounters counts = cudouble::counters();
  EXPECT_GT(counts.launches, 0);
  EXPECT_EQ(counts.host_waits + counts.copies, 0);
  EXPECT_EQ(counts.device_allocations + counts.pinned_allocations + counts.module_loads, 0);
}

}  // namespace
}  // namespace detfuse::test
