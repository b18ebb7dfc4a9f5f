// Calls that take their memory from the application's allocator.

#include <map>
#include <mutex>
#include <thread>

#include "runtime/allocation.h"
#include "runtime/backends.h"
#include "runtime/deferred.h"
#include "tests/cpp/runtime/application.h"
#include "tests/cpp/runtime/pipelines.h"

namespace detfuse::test {
namespace {

/// Works as a framework's does: it gets memory from the driver, and reuses a freed block at once,
/// for the same stream and size. Blocks of a capture are reused only within it.
class Pool final : public Allocator {
 public:
  ~Pool() override {
    EXPECT_EQ(live, 0);
    if (!on_device_.empty()) as_application([] { return CUDOUBLE(cuCtxSynchronize)(); });
    for (const CUdeviceptr block : on_device_) {
      as_application([&] { return CUDOUBLE(cuMemFree)(block); });
    }
    for (void* block : on_host_) std::free(block);
  }

  std::shared_ptr<void> allocate(size_t bytes, Device device, Stream stream) override {
    const Key key{stream.handle, runtime::backend_for(device).is_capturing(stream), bytes};
    const std::lock_guard lock(mutex_);
    streams.push_back(stream);
    if (refusals > 0) {
      --refusals;
      throw OutOfMemoryError("the pool is empty");
    }
    const auto idle = idle_.extract(key);
    void* const block = idle ? idle.mapped() : acquire(bytes, device);
    if (block == nullptr) return nullptr;
    ++live;
    return {block, [this, key](void* freed) {
              const std::lock_guard guard(mutex_);
              idle_.emplace(key, freed);
              --live;
            }};
  }

  int live = 0;
  /// How many of the next requests fail.
  int refusals = 0;
  /// That of each request.
  std::vector<Stream> streams;

 private:
  using Key = std::tuple<void*, bool, size_t>;

  void* acquire(size_t bytes, Device device) {
    if (!device.is_cuda()) {
      return on_host_.emplace_back(
          std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment));
    }
    CUdeviceptr block = 0;
    as_application([&] {
      CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
      CUDOUBLE(cuThreadExchangeStreamCaptureMode)(&mode);
      if (CUDOUBLE(cuMemAlloc)(&block, bytes) == CUDA_SUCCESS) on_device_.push_back(block);
      return CUDOUBLE(cuThreadExchangeStreamCaptureMode)(&mode);
    });
    return reinterpret_cast<void*>(block);
  }

  std::mutex mutex_;
  std::multimap<Key, void*> idle_;
  std::vector<CUdeviceptr> on_device_;
  std::vector<void*> on_host_;
};

class OwnAllocator : public OnEachDevice {
 protected:
  Pool pool;
  const CallOptions pooled{.allocator = &pool};
};
DETFUSE_ON_EACH_DEVICE(OwnAllocator);

TEST_P(OwnAllocator, ServesResultsScratchReportsTablesAndCopies) {
  std::vector<int64_t> at(3000, 0);
  at[7] = 2;
  const std::vector<Argument> sparse = frame(at, device());
  const std::vector<Argument> items{uploaded({kTable.to(device()), kTable.to(device())})};
  const uint64_t allocations = memory_stats(device()).allocations;
  const std::vector<Array> found = positives()(sparse, pooled);
  const Array all = joined()(items, pooled)[0];
  EXPECT_EQ(pool.live, 3) << "only results outlast a call";
  const Padded padded = positives().run_padded(sparse, pooled);
  const Array copy = runtime::array_on(kTable, device(), {}, &pool);
  EXPECT_EQ(memory_stats(device()).allocations, allocations);

  EXPECT_TRUE(holds(host(found[1]), {1}, {20}));
  EXPECT_TRUE(holds(host(all), {8}, {-1, 10, 20, -3, -1, 10, 20, -3}));
  EXPECT_TRUE(same(host(copy), kTable));
  expect_found(padded, {2}, 3000);
}

TEST_P(OwnAllocator, IsNotAskedForAnEmptyResult) {
  const Array none = floats({0}, {}).to(device());
  EXPECT_EQ(joined()({std::vector{none}}, pooled)[0].numel(), 0);
  EXPECT_TRUE(pool.streams.empty());
}

TEST_P(OwnAllocator, IsAskedOnceMoreAfterTheCacheIsEmptied) {
  const std::vector<Argument> given = frame({2}, device());
  Array::empty(DType::UInt8, {1 << 16}, device());
  pool.refusals = 1;
  const Array result = look_up()(given, pooled)[0];
  EXPECT_EQ(memory_stats(device()).bytes_cached, 0);
  EXPECT_TRUE(holds(host(result), {1}, {20}));
}

TEST_P(OwnAllocator, ThatFailsTwiceIsQuotedWithTheSizes) {
  const std::vector<Argument> given = frame({2, 1, 1}, device());
  for (const char* words : {"look_up needs 12 bytes for results", "asked for ", "pool is empty"}) {
    pool.refusals = 2;
    EXPECT_ERROR(look_up()(given, pooled), OutOfMemoryError, words);
    EXPECT_EQ(pool.refusals + pool.live, 0);
  }
  EXPECT_TRUE(holds(host(look_up()(given, pooled)[0]), {3}, {20, 10, 10}));
}

TEST_P(OwnAllocator, ThatMisalignsMemoryIsRefusedBeforeAnyLaunch) {
  struct Shifted final : Allocator {
    std::shared_ptr<void> allocate(size_t bytes, Device device, Stream stream) override {
      const std::shared_ptr<void> block = pool.allocate(bytes + 8, device, stream);
      return {block, static_cast<char*>(block.get()) + 8};
    }
    Pool pool;
  } shifted;
  const uint64_t launches = stats().launches;
  EXPECT_ERROR(look_up()(frame({2}, device()), {.allocator = &shifted}), ArgumentError,
               "aligned to 64 bytes");
  EXPECT_EQ(stats().launches, launches);
}

class OwnAllocatorOnCuda : public Fixture {
 protected:
  Device device() const override { return Device::cuda(); }
  void TearDown() override {
    synchronize(device(), stream);
    destroy(stream);
    Fixture::TearDown();
  }

  Pool pool;
  const Stream stream = make_stream();
  const CallOptions pooled{.stream = stream, .allocator = &pool};
};

TEST_F(OwnAllocatorOnCuda, MayReuseScratchInStreamOrderWhileItsKernelsAreQueued) {
  const Pipeline pipeline = positives();
  const Padded first = pipeline.run_padded(frame({2, 0, 1}, device(), stream), pooled);
  const Padded second = pipeline.run_padded(frame({0, 1, 3}, device(), stream), pooled);
  expect_found(first, {2, 1}, 3);
  expect_found(second, {1}, 3);
  EXPECT_EQ(pool.streams, std::vector(pool.streams.size(), stream));
}

TEST_F(OwnAllocatorOnCuda, LendsNothingToADeferredCheck) {
  const CallOptions deferring{.stream = stream, .defer_checks = true, .allocator = &pool};
  look_up()(frame({99}, device(), stream), deferring);
  EXPECT_EQ(pool.live, 0);
  EXPECT_ERROR(synchronize(device()), BoundsError, "99");
}

TEST_F(OwnAllocatorOnCuda, IsAskedOnceForAllButTheResults) {
  const auto requests_of = [&](const auto& call) {
    pool.streams.clear();
    call();
    return pool.streams.size();
  };
  const std::vector<Argument> few = frame({2, 0, 1}, device(), stream);
  const Pipeline pipeline = positives();
  EXPECT_EQ(requests_of([&] { pipeline(few, pooled); }), 2 + 1);
  EXPECT_EQ(requests_of([&] { pipeline.run_padded(few, pooled); }), 2 + 1);
  // The status would hold on to much scratch memory, and so gets a block of its own.
  const std::vector<Argument> many = frame(std::vector<int64_t>(5000, 1), device(), stream);
  EXPECT_EQ(requests_of([&] { pipeline.run_padded(many, pooled); }), 2 + 2);
}

TEST_F(OwnAllocatorOnCuda, ServesACaptureWhoseGraphHoldsNoneOfItsMemory) {
  const Pipeline pipeline = joined();
  const Array item = floats({2}, {1, 2}).to(device(), stream);
  const auto twice = [&](const Array& x) { return pipeline({uploaded({x, x})}, pooled)[0]; };
  twice(item);
  const uint64_t allocations = memory_stats(device()).allocations;
  Array result;
  // The second call's table takes the first's block.
  const CudaGraph captured(stream, [&] { result = twice(twice(item)); });
  EXPECT_EQ(memory_stats(device()).allocations, allocations);
  EXPECT_EQ(pool.live, 1);
  for (const double x : {5, 7}) {
    runtime::backend_for(device()).upload(item.data(), floats({1}, {x}).data(), 4, stream);
    captured.replay(stream);
    EXPECT_TRUE(holds(host(result), {8}, {x, 2, x, 2, x, 2, x, 2}));
  }
}

TEST_F(OwnAllocatorOnCuda, IsAskedOnlyOnceUnderACaptureWhichStaysValid) {
  const std::vector<Argument> given = frame({2, 0, 1}, device(), stream);
  const Pipeline pipeline = positives();
  pipeline.run_padded(given, pooled);
  Array::empty(DType::UInt8, {1 << 16}, device(), stream);
  Padded result;
  const CudaGraph captured(stream, [&] {
    pool.refusals = 1;
    EXPECT_ERROR(pipeline.run_padded(given, pooled), OutOfMemoryError, "pool is empty");
    result = pipeline.run_padded(given, pooled);
  });
  captured.replay(stream);
  expect_found(result, {2, 1}, 3);
}

TEST_F(OwnAllocatorOnCuda, GetsTheMemoryThatDetfuseHadCached) {
  if (!cudouble::double_loaded()) GTEST_SKIP() << "it needs the driver double's memory limit";
  const std::vector<Argument> given = frame({2}, device(), stream);
  const Pipeline pipeline = look_up();
  pipeline(given, {.stream = stream});
  CUDOUBLE(cudouble_set_memory_limit)(cudouble::counters().live_device_bytes);
  CUDOUBLE(cudouble_reset_counters)();
  Array result;
  EXPECT_NO_THROW(result = pipeline(given, pooled)[0]);
  CUDOUBLE(cudouble_set_memory_limit)(0);
  EXPECT_EQ(cudouble::counters().out_of_memory_reports, 1);
  EXPECT_TRUE(holds(host(result), {1}, {20}));
}

}  // namespace
}  // namespace detfuse::test
